"""Expands a grid of settings into configs, and tabulates and plots their scores."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.core.errors import plural, require, some
from bvwc_jax.evaluation.metrics import percent
from bvwc_jax.evaluation.runs import side_by_side
from bvwc_jax.host.files import PathLike, replacing

CREATOR, TRAIN_SIZE = "bvwc crossval", "train_size"
FIGURES = ["score", "standard_deviation", "train_seconds", "predict_ms_per_image"]

_MOST_POINTS, _MOST_NAMED = 1000, 20


class Point(NamedTuple):
    """A `base` config with some `values` of a grid, as text."""

    base: str
    values: dict[str, str]
    config: ConfigDict

    @property
    def name(self) -> str:
        """As in "bvwc coding.theta=5"."""
        return _named(self.base, self.values)


def parse_grid(flags: Sequence[str]) -> dict[str, list[str]]:
    """Reads flags such as KEY=V1,V2 into lists of values by key."""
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
    return grid


def points_of(
    configs: str | Sequence[str] | Mapping[str, ConfigLike],
    grid: Mapping[str, Sequence[Any]],
    fixed: Mapping[str, Any],
) -> list[Point]:
    """Each config with every combination of the grid. The last key runs fastest."""
    names = [configs] if isinstance(configs, str) else list(configs)
    require(names, "No preset is named.")
    require(
        all(isinstance(name, str) for name in names),
        "Give configs as names of presets or files, or as a dict of configs by name.",
    )
    both = some(grid.keys() & fixed.keys())
    require(not both, f"{both} is in the grid, so it cannot be set by a flag too.")
    for key, values in grid.items():
        listed = isinstance(values, Sized) and not isinstance(values, str)
        require(listed and len(values), f"The grid's {key} must be a list of values.")
    count = math.prod(map(len, grid.values()))
    require(count <= _MOST_POINTS, f"A grid has up to 1,000 points, not {count:,}.")
    points = [
        dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values())
    ]
    bases = (
        configs
        if isinstance(configs, Mapping)
        else dict(zip(names, names, strict=True))
    )
    return [
        Point(
            name,
            {key: str(value) for key, value in point.items()},
            get_config(base, {**fixed, **point}),
        )
        for name, base in side_by_side(bases).items()
        for point in points
    ]


def checked_sizes(sizes: Sequence[Any]) -> list[int | None]:
    """Rising training sizes. None stands for all images."""
    require(
        all(str(size).strip().isdigit() and int(size) for size in sizes),
        f"The training sizes must be whole numbers above 0, not {some(sizes, 10)}.",
    )
    return [*sorted(set(map(int, sizes)))] or [None]


def sized_name(name: str, size: int | None) -> str:
    """As in "bvwc train_size=5"."""
    return _named(name, {TRAIN_SIZE: str(size)} if size else {})


def _named(base: str, values: Mapping[str, str]) -> str:
    return " ".join([base, *(f"{key}={value}" for key, value in values.items())])


def _unsized(row: Mapping[str, Any]) -> str:
    """The name of a row's config. Its training size is not a setting to recommend."""
    values = {key: value for key, value in row["point"].items() if key != TRAIN_SIZE}
    return _named(row["base"], values)


def table(results: Mapping[str, Any]) -> Iterator[list[str]]:
    """The rows of sweep.csv, from the content of crossval.json."""
    rows = list(results["configs"].values())
    yield ["config", *rows[0]["point"], *FIGURES]
    for row in rows:
        yield [
            row["base"],
            *row["point"].values(),
            *(f"{row[figure]:.6f}" for figure in FIGURES),
        ]


def plot(results: Mapping[str, Any]) -> Any:
    """The score along the last key, with a line for each value of the others."""
    from matplotlib.figure import Figure  # Slow to import.

    figure = Figure((7, 4), layout="constrained")
    axes, lines = figure.subplots(), dict[str, Any]()
    for row in results["configs"].values():
        point = row["point"] or {"config": row["base"]}
        *others, (key, value) = point.items()
        name = _named(row["base"], dict(others)) if row["point"] else ""
        # Dollar signs would be read as mathematics.
        place = int(value) if key == TRAIN_SIZE else value.replace("$", r"\$")
        figures = 100 * row["score"], 100 * row["standard_deviation"]
        lines.setdefault(name.replace("$", r"\$"), []).append((place, *figures))
    for name, line in lines.items():
        places, scores, deviations = zip(*line, strict=True)
        axes.errorbar(places, scores, deviations, fmt="o-", capsize=3, label=name)
    metric = results["metric"].replace("_", " ")
    axes.set_xlabel("Training images of each class" if key == TRAIN_SIZE else key)
    axes.set_ylabel(f"Held-out {metric}, % ± s.d. of splits")
    if key == TRAIN_SIZE:
        axes.set_xticks(places)
    axes.set_ylim(top=min(axes.get_ylim()[1], 100.5))
    axes.grid(alpha=0.3)
    if any(lines) and len(lines) <= _MOST_NAMED:
        figure.legend(loc="outside right upper", fontsize="small")
    return figure


def save_plot(results: Mapping[str, Any], path: PathLike) -> None:
    """Writes `plot` as a PNG."""
    with replacing(path) as file:
        plot(results).savefig(
            file, format="png", dpi=150, metadata={"Software": CREATOR}
        )


def summary(results: Mapping[str, Any]) -> str:
    """The content of crossval.json as a table of text."""
    metric = results["metric"].replace("_class", " per-class").replace("_", " ")
    metric = metric.replace("average precision", "11-point average precision")
    rows = results["configs"]
    leaked = any(
        row["score_without_near_duplicates"] is not None for row in rows.values()
    )
    lines = [
        f"{metric.capitalize()} of "
        f"{plural(results['images'], 'image')} over {len(results['held_out'])} "
        f"{'grouped' if results['grouped'] else 'stratified'} splits",
        f" Score  Spread  {'Without the leak  ' * leaked}Training  Per image  Config",
    ]
    for name, row in rows.items():
        corrected = f"{percent(row['score_without_near_duplicates']):>16}  " * leaked
        lines.append(
            f"{percent(row['score']):>6}  ± {100 * row['standard_deviation']:4.1f}  "
            f"{corrected}{row['train_seconds']:6.1f} s  "
            f"{row['predict_ms_per_image']:6.1f} ms  {name}"
        )
    if compared := {
        key: row["difference"] for key, row in rows.items() if row["difference"]
    }:
        first = next(iter(rows.values()))
        lines.append(f"Paired difference from {_unsized(first)}, in points:")
        for name, difference in compared.items():
            low, high = (f"{100 * end:+.1f}" for end in difference["interval"])
            mean = 100 * difference["mean"]
            lines.append(f"{mean:+6.1f}  (95% interval {low} to {high})  {name}")
        best, chosen = (_unsized(rows[results[x]]) for x in ("best", "recommended"))
        reason = f"it is faster than {best}, and within a standard error of it"
        reason = "none scores better" if best == chosen else reason
        lines.append(f"Use {chosen}: {reason}.")
        lines.append(
            "Later configs may reuse stages, so their training times can be too low."
        )
    if any(row["point"].keys() - {TRAIN_SIZE} for row in rows.values()):
        lines.append(
            "The best of several scores is slightly optimistic. Confirm it on new "
            "images."
        )
    return "\n".join(lines)
