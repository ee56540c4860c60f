"""BVWC's Table 2: 15-Scenes. Results: docs/measurements/papers.md.

python -m experiments.classify --config=experiments/configs/bvwc_table2.py \\
    --data=PATH --workdir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs.bvwc_controls import CONTROLS
from experiments.settings import experiment, paper_method


def get_config() -> ConfigDict:
    """The rows that the authors ran, and the controls."""
    methods = [
        paper_method("VQ", "vq", paper={50: 74.48, 100: 78.36}),
        paper_method("SC", "scspm", paper={50: 76.34, 100: 79.42}),
        paper_method("LLC", "llc", paper={50: 77.35, 100: 79.69}),
        paper_method("1km-LSAC", "lsac", paper={50: 77.53, 100: 81.07}),
        paper_method("2km-LSAC", "lsac_bilevel", paper={50: 78.17, 100: 81.76}),
        paper_method("BVWC", "bvwc", paper={50: 79.03, 100: 82.53}),
        *CONTROLS,
    ]
    return experiment(
        "scenes15", methods, train_sizes=(50, 100), codebook_train_size=50
    )
