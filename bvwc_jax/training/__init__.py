"""Trains an encoder and a classifier from files, with folds, caching and logging."""
