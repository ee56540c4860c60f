"""Coders: descriptors and words in, sparse codes out."""

from collections.abc import Callable

from bvwc_jax.coding import codes, llc, llc_exact, soft, sparse, vq

# The pipeline passes each coder the keys of `config.coding` that it has arguments
# for, and a shared search if it has the argument `indices`.
CODERS: dict[str, Callable[..., codes.Codes]] = {
    "llc": llc.llc,
    "llc_exact": llc_exact.llc_exact,
    "soft": soft.soft_assignment,
    "sparse": sparse.sparse_code,
    "vq": vq.vq,
}
