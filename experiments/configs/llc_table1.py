"""LLC's Table 1: Caltech-101, with the codebook of Algorithm 4.1.

Results: docs/measurements/papers.md.

python -m experiments.classify --config=experiments/configs/llc_table1.py \\
    --data=PATH --workdir=DIR
"""

from ml_collections import ConfigDict

from experiments.settings import experiment, paper_method

PAPER = {5: 51.15, 10: 59.77, 15: 65.43, 20: 67.74, 25: 70.16, 30: 73.44}
OPTIMIZED = {"codebook.optimize": True}


def get_config() -> ConfigDict:
    """The paper's own row."""
    methods = [paper_method("LLC", "llc", OPTIMIZED, paper=PAPER)]
    return experiment(
        "caltech101",
        methods,
        train_sizes=tuple(PAPER),
        codebook_train_size=5,
        max_test=50,
    )
