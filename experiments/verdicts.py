"""Judges a claim by the differences between two methods on the same splits."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from experiments.tables import Results, markdown


class Claim(NamedTuple):
    """That in an experiment, one method scores above another."""

    text: str
    experiment: str
    better: str
    worse: str
    only: str = ""  # One training size or scenario, in place of the mean over all.
    worse_in: str = ""  # The second method's experiment, if another of the same splits.


def paired_scores(claim: Claim, results: Results) -> np.ndarray:
    """[splits, 2] the two methods' scores, wherever both were run."""
    pair = [
        results.get(experiment, {}).get("methods", {}).get(name, {}).get("splits", {})
        for experiment, name in [
            (claim.experiment, claim.better),
            (claim.worse_in or claim.experiment, claim.worse),
        ]
    ]
    means = [
        scores[claim.only] if claim.only else np.mean(list(scores.values()))
        for seed in sorted(pair[0].keys() & pair[1].keys())
        for scores in (own[seed]["scores"] for own in pair)
    ]
    return np.reshape(means, (-1, 2))


def half_interval(values: np.ndarray) -> float:
    """Half the width of the 95% t-interval of their mean."""
    return scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values)


def judge(differences: np.ndarray) -> list[str]:
    """The splits, the mean difference with its 95% t-interval, and the verdict."""
    if (count := len(differences)) < 2:
        return [str(count), "".join(f"{x:+.2f}" for x in differences), "too few splits"]
    mean, noise = differences.mean(), half_interval(differences)
    verdict = (
        "within noise" if abs(mean) <= noise else "held" if mean > 0 else "did not hold"
    )
    return [str(count), f"{mean:+.2f} ± {noise:.2f}", verdict]


def table(
    claims: Iterable[Claim], results: Results, title: str, sides: Sequence[str]
) -> str:
    """With two `sides` for headings, it has the methods' own means too."""
    rows = []
    for claim in claims:
        scores = paired_scores(claim, results)
        means = [f"{x.mean():.2f}" if x.size else "" for x in scores.T[: len(sides)]]
        rows.append([claim.text, *means, *judge(scores[:, 0] - scores[:, 1])])
    return markdown([title, *sides, "Splits", "Difference", "Verdict"], rows)
