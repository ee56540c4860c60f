"""Metrics, cross-validation, sweeps, explanations, and the self-test."""
