"""Markdown tables of inspection.json and defects.json."""

from collections.abc import Iterable

import numpy as np

from experiments import verdicts
from experiments.tables import Results, markdown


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


def _defect_scores(part: Results) -> str:
    columns = {
        "auc": "Image AUC",
        "pixel_auc": "Pixel AUC",
        "aupro": "AUPRO",
        "recall": "Recall",
        "false_alarms": "False alarms",
    }
    rows = [
        [f"`{config}`", name, str(len(runs))]
        + [mean_percent(run[key] for run in runs.values()) for key in columns]
        for config, sets in part.items()
        for name, runs in sets.items()
    ]
    return markdown(["", "Set", "Seeds", *columns.values()], rows)


def _defect_speed(part: Results) -> str:
    rows = []
    for name, own in (("`normal`", part["ours"]), ("PatchCore", part["patchcore"])):
        seconds = f"{own['training_seconds']:.0f}"
        if (share := own.get("coreset_share", 1)) < 1:
            whole = own["training_seconds"] + own["coreset_seconds"] * (1 / share - 1)
            seconds += f" for {share:.0%} of the coreset, so about {whole:,.0f}"
        figures = f"{own['milliseconds']:.0f}", f"{own['bytes'] / 1e6:.1f}"
        rows.append([name, seconds, *figures])
    return markdown(["", "Training, s", "File to map, ms", "Model, MB"], rows)


def _defect_conditions(part: Results) -> str:
    sets, rates = part["normal"], {"false_alarms": "false alarms", "recall": "recall"}
    conditions = next(iter(next(iter(sets.values())).values()))
    rows = [
        [condition]
        + [
            f"{100 * np.mean([run[condition][rate] for run in runs.values()]):.1f}"
            for runs in sets.values()
            for rate in rates
        ]
        for condition in conditions
    ]
    titles = (
        f"{name.capitalize()} ({len(sets[name])}), {x}"
        for name in sets
        for x in rates.values()
    )
    return markdown(["", *titles], rows)


DEFECT_TABLES = {
    "scores": _defect_scores,
    "conditions": _defect_conditions,
    "speed": _defect_speed,
}
TABLES = {
    "leak": _leak,
    "threshold": _threshold,
    "novelty": _novelty,
}
