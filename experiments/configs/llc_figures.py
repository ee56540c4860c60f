"""LLC's Figures 5 to 8: Caltech-101. Results: docs/measurements/papers.md.

python -m experiments.classify --config=experiments/configs/llc_figures.py \\
    --data=PATH --workdir=DIR --memory_gb=8
"""

from typing import Any

from ml_collections import ConfigDict

from experiments.configs.llc_table1 import OPTIMIZED
from experiments.settings import experiment, paper_method

BASE = "Base: k-means, 2,048 words"

# Each figure's departures from the base: 5 neighbours, shift-invariant, max, L2.
FIGURES: dict[str, dict[str, dict[str, Any]]] = {
    "Figure 5: codebook": {
        "Algorithm 4.1, 2,048 words": OPTIMIZED,
        "k-means, 1,024 words": {"codebook.size": 1024},
        "Algorithm 4.1, 1,024 words": {"codebook.size": 1024, **OPTIMIZED},
    },
    "Figure 6: neighbours": {
        f"{k} neighbours": {"coding.neighbors": k} for k in (2, 10, 20, 40)
    },
    "Figure 7: constraint": {
        "Unconstrained": {"coding.constraint": "none"},
        "Non-negative": {"coding.constraint": "nonnegative"},
        "Non-negative, shift-invariant": {
            "coding.constraint": "nonnegative_shift_invariant"
        },
    },
    "Figure 8: pooling": {
        "Max pooling, sum norm": {"pooling.normalization": "sum"},
        "Sum pooling, L2 norm": {"pooling.method": "sum"},
        "Sum pooling, sum norm": {
            "pooling.method": "sum",
            "pooling.normalization": "sum",
        },
    },
}


def get_config() -> ConfigDict:
    """All four figures, so that they share codebooks and searches."""
    methods = [paper_method(BASE, "llc")] + [
        paper_method(name, "llc", changes)
        for figure in FIGURES.values()
        for name, changes in figure.items()
    ]
    return experiment(
        "caltech101",
        methods,
        train_sizes=(5, 15, 30),
        codebook_train_size=5,
        max_test=50,
    )
