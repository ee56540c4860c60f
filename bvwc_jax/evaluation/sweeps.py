"""A grid of settings, and the table and the picture of its scores."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bvwc_jax.core.errors import require
from bvwc_jax.host.files import PathLike, replacing

CREATOR = "bvwc crossval"
FIGURES = ["score", "standard_deviation", "train_seconds", "predict_ms_per_image"]

_MOST_POINTS, _MOST_NAMED = 1000, 20


def grid_points(flags: Sequence[str]) -> list[dict[str, str]]:
    """Every combination of the values of each KEY=V1,V2. The last runs fastest."""
    grid: dict[str, list[str]] = {}
    for flag in flags:
        key, _, text = flag.partition("=")
        key = key.strip().removeprefix("config.")
        # A value that is a list has brackets round it.
        values = re.findall(r"(?:[(\[][^)\]]*[)\]]|[^,])+", text)
        values = list(dict.fromkeys(filter(None, map(str.strip, values))))
        require(values, f"--grid must be like coding.theta=5,10,20, not {flag}.")
        require(key not in grid, f"--grid has {key} twice. Give its values at once.")
        grid[key] = values
    count = math.prod(map(len, grid.values()))
    require(count <= _MOST_POINTS, f"A grid has up to 1,000 points, not {count:,}.")
    return [dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values())]


def point_name(config: str, point: Mapping[str, str]) -> str:
    """As in "bvwc coding.theta=5"."""
    return " ".join([config, *(f"{key}={value}" for key, value in point.items())])


def table(results: Mapping[str, Any]) -> Iterator[list[str]]:
    """The rows of sweep.csv, from the content of crossval.json."""
    rows = list(results["configs"].values())
    yield ["config", *rows[0]["point"], *FIGURES]
    for row in rows:
        yield [row["base"], *row["point"].values(), *(f"{row[x]:.6f}" for x in FIGURES)]


def save_plot(results: Mapping[str, Any], path: PathLike) -> None:
    """The score along the last key, with a line for each value of the others."""
    from matplotlib.figure import Figure  # Slow to import.

    figure = Figure((7, 4), layout="constrained")
    axes, lines = figure.subplots(), dict[str, Any]()
    for row in results["configs"].values():
        *others, (key, value) = row["point"].items()
        line = lines.setdefault(point_name(row["base"], dict(others)), {})
        line[value] = 100 * row["score"]
    for name, line in lines.items():
        # Dollar signs would be read as mathematics.
        ticks, label = [x.replace("$", r"\$") for x in line], name.replace("$", r"\$")
        axes.plot(ticks, list(line.values()), "o-", label=label)
    axes.set(xlabel=key, ylabel=f"Held-out {results['metric'].replace('_', ' ')}, %")
    axes.grid(alpha=0.3)
    if len(lines) <= _MOST_NAMED:
        figure.legend(loc="outside right upper", fontsize="small")
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=150, metadata={"Software": CREATOR})
