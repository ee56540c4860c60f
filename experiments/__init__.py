"""The papers' experiments and the benchmarks. Run them from the checkout."""

import logging

log = logging.getLogger("bvwc_jax.experiments")
