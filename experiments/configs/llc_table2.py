"""LLC's Table 2: Caltech-256. NOT RUN: tested on a small tree only.

Its features and Gram matrix come to about 10 GB.

python -m experiments.classify --config=experiments/configs/llc_table2.py \\
    --data=PATH --workdir=DIR [--download]
"""

from ml_collections import ConfigDict

from experiments.configs.llc_table1 import OPTIMIZED
from experiments.settings import Method, experiment


def get_config() -> ConfigDict:
    """4,096 words, without the clutter class."""
    paper = {15: 34.36, 30: 41.19, 45: 45.31, 60: 47.68}
    methods = [Method("LLC", "llc", {"codebook.size": 4096, **OPTIMIZED}, paper=paper)]
    return experiment(
        "caltech256", methods, train_sizes=tuple(paper), codebook_train_size=min(paper)
    )
