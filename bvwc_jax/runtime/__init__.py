"""Runs the pure functions over many images: batching, threads, devices and caching."""
