"""BVWC with few training images, on caltech101 or scenes15.

Results: docs/measurements/papers.md.

python -m experiments.classify --config=experiments/configs/bvwc_few.py:caltech101 \\
    --data=PATH --workdir=DIR
"""

from ml_collections import ConfigDict

from experiments.settings import experiment, paper_method


def get_config(dataset: str = "caltech101") -> ConfigDict:
    """Three images a class are the fewest that fill the folds which choose C."""
    methods = [paper_method("1km-LSAC", "lsac"), paper_method("BVWC", "bvwc")]
    most = 20 if dataset == "caltech101" else 100
    return experiment(
        dataset, methods, train_sizes=(3, 6), codebook_train_size=3, max_test=most
    )
