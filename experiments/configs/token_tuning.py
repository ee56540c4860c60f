"""Each coder's settings on DINOv2's tokens, on training images of a development split.

python -m experiments.classify \\
    --config=experiments/configs/token_tuning.py:caltech101 \\
    --data=PATH --workdir=DIR
"""

import itertools
from typing import Any

from ml_collections import ConfigDict

from experiments.settings import Method, experiment

_TOKENS = {"descriptor.kind": "dinov2", "codebook.samples": 16_384}
_RESIDUALS = {"codebook.method": "kmeans", "pooling.grids": (1,)}
_LOCAL = {"codebook.size": (256, 1024), "pooling.grids": ((1,), (1, 2, 4))}
# For each coder: its preset, its fixed settings, and those to try.
FAMILIES: dict[str, tuple[str, dict[str, Any], dict[str, tuple[Any, ...]]]] = {
    "LLC": ("llc", {**_TOKENS, "codebook.samples": 50_000}, _LOCAL),
    "BVWC": ("bvwc", _TOKENS, _LOCAL | {"codebook.embedding_dim": (32, 128)}),
    "VLAD": (
        "vq",
        {
            **_TOKENS,
            **_RESIDUALS,
            "pooling.method": "vlad",
            "codebook.samples_per_image": 64,
        },
        {
            "codebook.size": (8, 32, 64),
            "pooling.power": (0.5, 1.0),
            "pooling.block_power": (0.5, 1.0),
        },
    ),
    "Fisher": (
        "fisher",
        {**_TOKENS, "transform.root": False, "transform.position": 0.0},
        {"codebook.size": (8, 32), "transform.whiten_dim": (0, 128)},
    ),
}


def get_config(dataset: str = "caltech101") -> ConfigDict:
    """Trains on 15 images a class, and scores on the rest of the first 30."""
    methods = [
        Method(
            f"{name} {', '.join(map(str, values))}",
            preset,
            fixed | dict(zip(tried, values, strict=True)),
            splits=1,
        )
        for name, (preset, fixed, tried) in FAMILIES.items()
        for values in itertools.product(*tried.values())
    ]
    return experiment(
        dataset, methods, train_sizes=(15,), validate_within=30, first_seed=100
    )
