"""Heads, which turn a feature into a decision: classifiers, detectors and novelty."""
