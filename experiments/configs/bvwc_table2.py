"""BVWC's Table 2: 15-Scenes. Results: docs/results.md.

python -m experiments.classify --config=experiments/configs/bvwc_table2.py \\
    --data=PATH --workdir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs.bvwc_controls import CONTROLS
from experiments.settings import Method, experiment


def get_config() -> ConfigDict:
    """The rows that the authors ran, and the controls."""
    methods = [
        Method("VQ", "vq", paper={50: 74.48, 100: 78.36}),
        Method("SC", "scspm", splits=1, paper={50: 76.34, 100: 79.42}),
        Method("LLC", "llc", paper={50: 77.35, 100: 79.69}),
        Method("1km-LSAC", "lsac", paper={50: 77.53, 100: 81.07}),
        Method("2km-LSAC", "lsac_bilevel", paper={50: 78.17, 100: 81.76}),
        Method("BVWC", "bvwc", splits=10, paper={50: 79.03, 100: 82.53}),
        *CONTROLS,
    ]
    return experiment("scenes15", methods, train_sizes=(50, 100))
