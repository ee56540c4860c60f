"""Markdown tables of inspection.json. Each part has its runs by preset and seed."""

import itertools
from collections.abc import Iterable

import numpy as np

from experiments import verdicts
from experiments.tables import Results, markdown

_BANKS = {"bank_maximum": "by the maximum", "bank_pooled": "pooled as ours"}


def mean_percent(shares: Iterable[float]) -> str:
    """In percent, with its 95% t-interval if there are several."""
    values = 100 * np.array(list(shares))
    noise = f" ± {verdicts.half_interval(values):.1f}" if len(values) > 1 else ""
    return f"{values.mean():.1f}{noise}"


def _means(part: Results, columns: dict[str, str]) -> str:
    rows = [
        [f"`{name}`", str(len(runs))]
        + [mean_percent(run[key] for run in runs.values()) for key in columns]
        for name, runs in part.items()
    ]
    return markdown(["", "Seeds", *columns.values()], rows)


def _leak(part: Results) -> str:
    titles = "`--nogroup_duplicates`", "By default", "With tiles as groups"
    return _means(
        part, dict(zip(("plain", "corrected", "by_tile"), titles, strict=True))
    )


def _normal(part: Results) -> str:
    columns = {
        "auc": "AUC",
        "average_precision": "AP",
        "recall": "Recall",
        "false_alarms": "False alarms",
        **{key: f"Bank's AUC, {title}" for key, title in _BANKS.items()},
    }
    return f"{_means(part, columns)}\n\n{_normal_gains(part)}"


def _normal_gains(part: Results) -> str:
    """Each preset's AUC against its banks', and against each earlier preset's."""
    pairs = [
        (f"`{name}` with novelty beats its bank, {title}", name, name, key)
        for name in part
        for key, title in _BANKS.items()
    ]
    pairs += [
        (f"`{name}` beats `{other}`", name, other, "auc")
        for other, name in itertools.combinations(part, 2)
    ]
    rows = []
    for text, name, other, key in pairs:
        seeds = sorted(part[name].keys() & part[other].keys())
        gains = [part[name][seed]["auc"] - part[other][seed][key] for seed in seeds]
        rows.append([text, *verdicts.judge(100 * np.array(gains))])
    return markdown(["In AUC", "Seeds", "Difference", "Verdict"], rows)


def _threshold(part: Results) -> str:
    rows = [
        [
            f"`{name}`",
            seed,
            "{} ({} to {})".format(
                *(
                    mean_percent([x])
                    for x in (stated["recall"], *stated["recall_interval"])
                )
            ),
            mean_percent([unseen["recall"]]),
            mean_percent([stated["false_alarms"]]),
            mean_percent([unseen["false_alarms"]]),
        ]
        for name, runs in part.items()
        for seed, run in runs.items()
        for stated, unseen in [(run["stated"], run["unseen"])]
    ]
    unseen = "On unseen tiles"
    header = ["", "Seed", "Stated recall", unseen, "Stated false alarms", unseen]
    return markdown(header, rows)


def _novelty(part: Results) -> str:
    rows, sets = [], list[str]()
    for name, runs in part.items():
        sets = list(next(iter(runs.values())))
        for known in sets:
            own = [run[known] for run in runs.values()]
            areas = [
                "" if other == known else mean_percent(x["auc"][other] for x in own)
                for other in sets
            ]
            rates = [
                mean_percent(x[key] for x in own) for key in ("false_alarms", "junk")
            ]
            rows.append([f"`{name}` on {known}", str(len(runs)), *areas, *rates])
    header = ["", "Seeds", *sets, "False alarms", "Blank and noise: unknown"]
    return markdown(header, rows)


TABLES = {
    "leak": _leak,
    "normal": _normal,
    "threshold": _threshold,
    "novelty": _novelty,
}
