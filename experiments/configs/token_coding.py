"""Does coding DINOv2's patch tokens beat its class token?

Results: docs/measurements/pretrained.md.

python -m experiments.classify \\
    --config=experiments/configs/token_coding.py:caltech101 \\
    --config.train_sizes=5 --data=PATH --workdir=DIR

Each size is a run of its own, so that its codebook learns from all of its images.
One image a class cannot choose C: add --config.classifier.c=10 there.
"""

from typing import Any

from ml_collections import ConfigDict

from experiments.configs.token_tuning import FAMILIES
from experiments.settings import experiment, paper_method

_MEAN = {
    "descriptor.kind": "dinov2",
    "codebook.method": "origin",
    "pooling.method": "vlad",
    "pooling.grids": (1,),
}
# The best of token_tuning.py, by the mean over both data sets.
_CHOSEN: dict[str, dict[str, Any]] = {
    "LLC": {"codebook.size": 1024, "pooling.grids": (1, 2, 4)},
    "BVWC": {
        "codebook.size": 1024,
        "pooling.grids": (1, 2, 4),
        "codebook.embedding_dim": 128,
    },
    "VLAD": {"codebook.size": 8, "pooling.power": 0.5, "pooling.block_power": 0.5},
    "Fisher": {"codebook.size": 8, "transform.whiten_dim": 128},
}


def get_config(dataset: str = "caltech101") -> ConfigDict:
    """The papers' protocol, with fewer test images."""
    methods = [
        paper_method("Class token", "vq", {**_MEAN, "descriptor.class_token": True}),
        paper_method("Mean of patches", "vq", _MEAN),
        *(
            paper_method(name, preset, fixed | _CHOSEN[name])
            for name, (preset, fixed, _) in FAMILIES.items()
        ),
    ]
    return experiment(dataset, methods, max_test=20 if dataset == "caltech101" else 50)
