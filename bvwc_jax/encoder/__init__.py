"""Puts channels together into an encoder, which turns pixels into a feature."""
