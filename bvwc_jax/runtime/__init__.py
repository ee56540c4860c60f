"""Threads, devices and hosts; batches; the cache of stages; features on disk."""
