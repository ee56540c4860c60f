"""BVWC against soft assignment under other readings of its paper, on Caltech-101.

The LIBSVM rows need scikit-learn. Results: docs/measurements/papers.md.

python -m experiments.classify --config=experiments/configs/bvwc_readings.py \\
    --data=PATH --workdir=DIR
"""

from typing import Any

from ml_collections import ConfigDict

from experiments.settings import Method, experiment, paper_method
from third_party import libsvm

_PLAIN = {"coding.squared": False}
# Each reading's changes to BVWC, and to 1km-LSAC.
_SETTINGS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "Ours": ({}, {}),
    "Eq. 18 with plain distances": (_PLAIN, _PLAIN),
    "Eqs. 4 and 18 both as printed": ({**_PLAIN, "codebook.scaling": "none"}, _PLAIN),
    "Embedded rows of length 1": ({"codebook.scaling": "rows"}, {}),
    **{
        f"{width} dimensions, against PCA": (
            {"codebook.embedding_dim": width},
            {"codebook.pca_dim": width},
        )
        for width in (16, 8)
    },
}
_CLASSIFIERS = {
    "C = 1 for both": (1.0, None),
    "LIBSVM at its default, C = 1": (1.0, libsvm.fit),
    "LIBSVM at C = 100": (100.0, libsvm.fit),
}


def _pairs() -> dict[str, tuple[Method, Method]]:
    pairs, baselines = {}, dict[str, Method]()
    for name, (own, other) in _SETTINGS.items():
        baseline = paper_method(f"1km-LSAC: {name}", "lsac", other)
        pairs[name] = (
            paper_method(f"BVWC: {name}", "bvwc", own),
            baselines.setdefault(str(other), baseline),
        )
    for name, (c, peer) in _CLASSIFIERS.items():
        pairs[name] = (
            Method(f"BVWC: {name}", "bvwc", {"classifier.c": c}, peer=peer),
            Method(f"1km-LSAC: {name}", "lsac", {"classifier.c": c}, peer=peer),
        )
    return pairs


READINGS = _pairs()


def get_config() -> ConfigDict:
    """The smaller training size of the paper's Table 1, with fewer test images."""
    methods = {each.name: each for pair in READINGS.values() for each in pair}
    return experiment(
        "caltech101", list(methods.values()), train_sizes=(15,), max_test=20
    )
