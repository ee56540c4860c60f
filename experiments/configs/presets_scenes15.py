"""The presets on 15-Scenes. Results: docs/measurements/presets.md.

python -m experiments.classify --config=experiments/configs/presets_scenes15.py \\
    --data=PATH --workdir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs.presets_methods import METHODS
from experiments.settings import experiment


def get_config() -> ConfigDict:
    """The papers' protocol, at its largest training size."""
    return experiment("scenes15", METHODS, train_sizes=(100,))
