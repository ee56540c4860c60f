"""The JAX definitions that each kernel has been tested against, by their digests.

`python -m tests.native.record` writes this file, if the kernels' tests pass.
"""

TESTED: dict[str, tuple[str, ...]] = {
    "color": ("7901d2a192f3",),
    "curvature": ("bc1c698268e9",),
    "hog": ("6025f0185524",),
    "llc": ("9ebb172b838e",),
    "moments": ("39cc80050f95",),
    "nearest_words": ("f1cd9a8f6f87", "fcebbba92491"),
    "passive_aggressive": ("4dd699d95ef3",),
    "pool_max": ("ef1da92af8ab",),
    "pool_sum": ("f54e3680aa94",),
    "posteriors": ("d81c8472f080",),
    "project": ("3fa068f392e1",),
    "root_sift": ("8d3a66bb497b",),
    "soft_assignment": ("30adecb8f43c",),
    "sparse_code": ("b6554c50a7f5",),
    "sum_by_owner": ("b102b7deeed9",),
}
