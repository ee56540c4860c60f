"""The papers' experiments and the benchmarks. Run them from the checkout."""
