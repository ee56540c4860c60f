"""The JAX definitions that each kernel has been tested against, by their digests.

`python -m tests.native.record` writes this file, if the kernels' tests pass.
"""

TESTED: dict[str, tuple[str, ...]] = {
    "color": ("7265825137f9",),
    "curvature": ("ff8f20b51118",),
    "hog": ("cc9f26b8e96d",),
    "llc": ("9ebb172b838e",),
    "moments": ("984efcb6afee",),
    "nearest_words": ("9324c21ea452", "bffc2321df66"),
    "passive_aggressive": ("11f5c91d2bdf",),
    "pool_max": ("4563e8af7f36",),
    "pool_sum": ("f6cca343d6dc",),
    "posteriors": ("8ddf84d6ab07",),
    "project": ("7ee88f1fa22a",),
    "root_sift": ("8d3a66bb497b",),
    "soft_assignment": ("a71c59f5f52a",),
    "sparse_code": ("b6554c50a7f5",),
    "sum_by_owner": ("b102b7deeed9",),
}
