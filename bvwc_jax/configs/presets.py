"""The default settings, and each preset's departures from them."""

from typing import Any

# docs/configuration.md explains every key.
DEFAULTS: dict[str, dict[str, Any]] = {
    "image": {"max_side": 300, "min_side": 0, "range": ()},
    "descriptor": {"patch_sizes": (16, 25, 31), "stride": 8, "contrast_threshold": 1.0},
    "codebook": {
        "method": "bilevel_spectral",
        "size": 2048,
        "samples": 200_000,
        "iterations": 12,
        "words_per_class": 500,
        "samples_per_word": 20,
        "embedding_dim": 32,
        "scaling": "mean_square",
        "pca_dim": 0,
        "subspaces": 1,
        "optimize": False,
        "optimize_steps": 30_000,
        "optimize_batch": 1,
        "dictionary_steps": 50,
    },
    "projection": {
        "method": "passive_aggressive",
        "steps": 2_000_000,
        "margin": 0.1,
        "aggressiveness": 0.01,
        "hard_negatives": 0,
        "average": False,
    },
    "coding": {
        "method": "soft",
        "neighbors": 5,
        "theta": 10.0,
        "squared": True,
        "ridge": 1e-4,
        "constraint": "shift_invariant",
        "locality": 500.0,
        "sigma": 0.0,
        "support": 18,
        "threshold": 0.01,
        "sparsity": 0.15,
        "max_words": 64,
    },
    "pooling": {"grids": (1, 2, 4), "method": "max", "normalization": "l2"},
    "classifier": {
        "kernel": "linear",
        "c": 10.0,
        "c_grid": (),
        "calibrate": False,
        "folds": 5,
        "solver": "auto",
        "tolerance": 1e-4,
        "max_iterations": 2000,
    },
    "runtime": {"batch_size": 0, "threads": 0, "memory_gb": 2.0},
}

_KMEANS = {"codebook.method": "kmeans"}

PRESETS: dict[str, dict[str, Any]] = {
    "bvwc": {},
    "lsac": _KMEANS,
    "lsac_bilevel": {"codebook.method": "bilevel_kmeans"},
    "llc": {**_KMEANS, "coding.method": "llc"},
    "llc2010": {
        **_KMEANS,
        "coding.method": "llc",
        "codebook.size": 1024,
        "descriptor.patch_sizes": (16,),
        "descriptor.stride": 6,
    },
    "vq": {**_KMEANS, "coding.method": "vq"},
    "scspm": {
        "codebook.method": "dictionary",
        "coding.method": "sparse",
        "coding.max_words": 24,
    },
    "spm_kernel": {
        **_KMEANS,
        "codebook.size": 400,
        "coding.method": "vq",
        "pooling.method": "sum",
        "pooling.normalization": "sum",
        "classifier.kernel": "intersection",
    },
}
