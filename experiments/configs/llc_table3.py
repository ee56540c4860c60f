"""LLC's Table 3: PASCAL VOC 2007. NOT RUN: tested on a small tree only.

The paper gives no codebook size or pyramid. These are our choice.

python -m experiments.classify --config=experiments/configs/llc_table3.py \\
    --data=PATH --workdir=DIR [--download]
"""

from ml_collections import ConfigDict

from experiments.settings import Method, experiment


def get_config() -> ConfigDict:
    """Trains on trainval, and scores the test list by 11-point AP."""
    overrides = {
        "image.max_side": 500,
        "codebook.size": 16384,
        "codebook.samples": 1_000_000,
        "pooling.grids": (1, 2, (3, 1)),
    }
    return experiment("voc2007", [Method("LLC", "llc", overrides, 1, {5011: 59.3})])
