"""The JAX definitions that each kernel has been tested against, by their digests.

`python -m tests.native.record` writes this file, if the kernels' tests pass.
"""

TESTED: dict[str, tuple[str, ...]] = {
    "color": ("2a31b3a1c8ec",),
    "curvature": ("e94117ca2cd9",),
    "hog": ("5eba35c8f8d4",),
    "llc": ("9ebb172b838e",),
    "moments": ("39cc80050f95",),
    "nearest_words": ("ba8a30d225f8", "fcebbba92491"),
    "passive_aggressive": ("4dd699d95ef3",),
    "pool_max": ("ef1da92af8ab",),
    "pool_sum": ("95e72278a206",),
    "posteriors": ("d81c8472f080",),
    "project": ("3fa068f392e1",),
    "root_sift": ("8d3a66bb497b",),
    "soft_assignment": ("30adecb8f43c",),
    "sparse_code": ("b6554c50a7f5",),
    "sum_by_owner": ("b102b7deeed9",),
}
