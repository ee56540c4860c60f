"""What BVWC's open settings are worth on 15-Scenes, without any test image.

Each development split trains on 50 of its 100 training images per class, and
scores on the other 50. Results: docs/measurements/papers.md.

python -m experiments.classify --config=experiments/configs/bvwc_tuning.py \\
    --data=PATH --workdir=DIR
"""

from typing import Any

from ml_collections import ConfigDict

from experiments.settings import experiment, paper_method

_HARD = {"projection.hard_negatives": 20, "projection.average": True}
TRIALS: dict[str, dict[str, Any]] = {
    "Default": {},
    "Averaged": {"projection.average": True},
    "Hard negatives, averaged": _HARD,
    "η = 0.5": {"projection.margin": 0.5},
    "α = 0.001": {"projection.aggressiveness": 0.001},
    "Rows of unit norm": {"codebook.scaling": "rows"},
    "θ = 3 (as scaling by 0.55)": {"coding.theta": 3.0},
    "Contrast threshold 0.25": {"descriptor.contrast_threshold": 0.25},
}


def get_config() -> ConfigDict:
    """One change at a time."""
    methods = [paper_method(name, "bvwc", changes) for name, changes in TRIALS.items()]
    return experiment(
        "scenes15", methods, train_sizes=(50,), validate_within=100, first_seed=100
    )
