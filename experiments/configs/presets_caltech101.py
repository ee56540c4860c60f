"""The presets on Caltech-101. Results: docs/measurements/presets.md.

python -m experiments.classify --config=experiments/configs/presets_caltech101.py \\
    --data=PATH --workdir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs.presets_methods import METHODS
from experiments.settings import experiment


def get_config() -> ConfigDict:
    """The papers' protocol, at its largest training size."""
    return experiment("caltech101", METHODS, train_sizes=(30,), max_test=50)
