"""Turns many files into images and labels: folders, manifests, masks and splits."""
