"""BVWC's Table 1: Caltech-101. Results: docs/measurements/papers.md.

python -m experiments.classify --config=experiments/configs/bvwc_table1.py \\
    --data=PATH --workdir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs.bvwc_controls import CONTROLS
from experiments.settings import experiment, paper_method


def get_config() -> ConfigDict:
    """The rows that the authors ran, and the controls."""
    methods = [
        paper_method("LLC", "llc", paper={15: 64.11, 30: 71.13}),
        paper_method("1km-LSAC", "lsac", paper={15: 64.32, 30: 70.13}),
        paper_method("2km-LSAC", "lsac_bilevel", paper={15: 65.11, 30: 70.81}),
        paper_method("BVWC", "bvwc", paper={15: 67.51, 30: 74.43}),
        *CONTROLS,
    ]
    return experiment(
        "caltech101", methods, train_sizes=(15, 30), codebook_train_size=15, max_test=50
    )
