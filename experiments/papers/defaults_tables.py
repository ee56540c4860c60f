"""Markdown tables of defaults.json. Each part has its runs by seed."""

import numpy as np

from experiments.inspection.inspection_tables import mean_percent
from experiments.tables import Results, markdown


def _by_config(part: Results) -> str:
    runs = list(part.values())
    names = [name.partition(",") for name in runs[0]]
    header = [f"`{preset}`{comma}{rest}" for preset, comma, rest in names]
    means = [mean_percent(run[name] for run in runs) for name in runs[0]]
    return markdown(["Seeds", *header], [[str(len(runs)), *means]])


def _threshold(part: Results) -> str:
    runs, rows = list(part.values()), []
    for goal in runs[0]:
        asked, stated, fresh = np.transpose([[*run[goal].values()] for run in runs])
        met = np.sum(fresh <= asked if goal == "false_alarms" else fresh >= asked)
        rates = map(mean_percent, (stated, fresh))
        rows.append([f"`{goal}={asked[0]:g}`", f"{met} of {len(runs)}", *rates])
    return markdown(["Asked", "Met on fresh images", "Stated", "On fresh images"], rows)


TABLES = dict.fromkeys(["small", "rare", "color"], _by_config) | {
    "threshold": _threshold
}
