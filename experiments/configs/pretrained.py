"""The presets on DINOv2, for caltech101 or scenes15.

Results: docs/measurements/pretrained.md.

python -m experiments.classify --config=experiments/configs/pretrained.py:caltech101 \\
    --data=PATH --workdir=DIR
"""

from ml_collections import ConfigDict

from experiments.settings import Method, experiment

_METHODS = [Method(name, name) for name in ("pretrained", "pretrained_accurate")]


def get_config(dataset: str = "caltech101") -> ConfigDict:
    """The papers' protocol, at its largest training size."""
    if dataset == "caltech101":
        return experiment(dataset, _METHODS, train_sizes=(30,), max_test=50)
    return experiment(dataset, _METHODS, train_sizes=(100,))
