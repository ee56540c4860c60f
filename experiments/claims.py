"""The papers' claims, each as a difference between two methods on the same splits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from experiments.configs.llc_figures import BASE
from experiments.tables import PRESET_SETS

# One split has no spread of its own. Splits differ by about this many points.
_SINGLE_SPLIT_NOISE = 1.0


class Claim(NamedTuple):
    """That in an experiment, one method scores above another."""

    text: str
    experiment: str
    better: str
    worse: str
    only: str = ""  # One training size or scenario, in place of the mean over all.


_BVWC = [
    ("Two levels beat one", "2km-LSAC", "1km-LSAC"),
    ("Spectral clustering beats k-means", "BVWC", "2km-LSAC"),
    ("BVWC beats soft assignment", "BVWC", "1km-LSAC"),
    ("BVWC beats LLC", "BVWC", "LLC"),
    ("Learning the projection helps", "BVWC", "BVWC, regression only"),
]
_SCENES_ONLY = [
    ("BVWC beats VQ", "BVWC", "VQ"),
    ("BVWC beats sparse coding", "BVWC", "SC"),
]
_LLC = [
    ("Algorithm 4.1 beats k-means, 2,048 words", "Algorithm 4.1, 2,048 words", BASE),
    ("The same, 1,024 words", "Algorithm 4.1, 1,024 words", "k-means, 1,024 words"),
    ("5 neighbours beat 40", BASE, "40 neighbours"),
    ("5 neighbours beat 2", BASE, "2 neighbours"),
    ("Shift-invariant beats unconstrained", BASE, "Unconstrained"),
    ("Non-negative codes do much worse", BASE, "Non-negative"),
    ("The same, also shift-invariant", BASE, "Non-negative, shift-invariant"),
    ("Max pooling beats sum pooling", BASE, "Sum pooling, L2 norm"),
    ("The L2 norm beats the sum norm", BASE, "Max pooling, sum norm"),
]

CLAIMS = [
    *(Claim(f"{text}, Caltech-101", "bvwc_table1", *pair) for text, *pair in _BVWC),
    *(
        Claim(f"{text}, 15-Scenes", "bvwc_table2", *pair)
        for text, *pair in _BVWC + _SCENES_ONLY
    ),
    *(Claim(f"LLC: {text}", "llc_figures", *pair) for text, *pair in _LLC),
]
FINETUNING = [
    Claim(f"Fine-tuning helps BVWC, {title}", name, "bvwc, fine-tuned", "bvwc")
    for title, name in PRESET_SETS.items()
]
_LOSSES = [
    ("Least squares beats the SVM", "Least squares", "SVM", "even"),
    ("The same on uneven classes", "Least squares", "SVM", "uneven"),
    ("Balancing helps it there", "Least squares, balanced", "Least squares", "uneven"),
    (
        "It then beats the balanced SVM",
        "Least squares, balanced",
        "SVM, balanced",
        "uneven",
    ),
]
LOSSES = [
    Claim(f"{text}, {title}", name.replace("presets", "losses"), *rest)
    for title, name in PRESET_SETS.items()
    for text, *rest in _LOSSES
]


def judge(claim: Claim, results: Mapping[str, Any]) -> list[str]:
    """The claim, its splits, its mean difference in points, and the verdict."""
    methods = results.get(claim.experiment, {}).get("methods", {})
    better, worse = (methods.get(name, {}).get("splits", {}) for name in claim[2:4])
    differences = [
        np.mean(
            [
                better[seed]["scores"][n] - score
                for n, score in split["scores"].items()
                if claim.only in ("", n)
            ]
        )
        for seed, split in worse.items()
        if seed in better
    ]
    if not differences:
        return [claim.text, "0", "", "not run"]
    count, mean = len(differences), float(np.mean(differences))
    noise, text = _SINGLE_SPLIT_NOISE, f"{mean:+.2f}"
    if count > 1:
        noise = scipy.stats.t.ppf(0.975, count - 1) * scipy.stats.sem(differences)
        text += f" ± {noise:.2f}"
    verdict = (
        "within noise" if abs(mean) <= noise else "held" if mean > 0 else "did not hold"
    )
    return [claim.text, str(count), text, verdict]
