"""Coders: descriptors and words in, sparse codes out."""
