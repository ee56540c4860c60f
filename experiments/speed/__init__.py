"""The contests of `experiments.benchmark`, and other timings."""
