"""Coders: descriptors and words in, sparse codes out."""

from collections.abc import Callable

from bvwc_jax.coding import codes, llc, llc_exact, posterior, soft, sparse, vq

# The pipeline passes each coder the keys of `config.coding` that it has arguments
# for, likewise a mixture's `variances` and `priors`, and a shared search as `indices`.
CODERS: dict[str, Callable[..., codes.Codes]] = {
    "llc": llc.llc,
    "llc_exact": llc_exact.llc_exact,
    "posterior": posterior.posteriors,
    "soft": soft.soft_assignment,
    "sparse": sparse.sparse_code,
    "vq": vq.vq,
}
