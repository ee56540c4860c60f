"""Plots of the results."""

import itertools
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from experiments.configs.llc_figures import BASE, FIGURES
from experiments.tables import CONTESTS, Results, scores_by_size

# For each panel: the presets' own results, and the papers' table that has the rest.
_PANELS = {
    "Caltech-101, 30 images a class": ("presets_caltech101", "bvwc_table1"),
    "15-Scenes, 100 images a class": ("presets_scenes15", "bvwc_table2"),
}
_PAPER_ROWS = {
    "1km-LSAC": "lsac",
    "2km-LSAC": "lsac_bilevel",
    "LLC": "llc",
    "VQ": "vq",
    "SC": "scspm",
}
PRESETS = (
    "bvwc",
    "lsac",
    "lsac_bilevel",
    "llc",
    "llc2010",
    "vq",
    "scspm",
    "spm_kernel",
    "vlad",
    "fisher",
    "fast",
    "auto",
    "accurate",
)
PRESET_RESULTS = [name for names in _PANELS.values() for name in names]


def benchmark(results: Results, path: Path) -> None:
    """Each speed-up, with its range over the runs."""
    names = [name for name in CONTESTS if name in results]
    figure = Figure((7.5, 4), layout="constrained")
    axes = figure.subplots()
    for row, name in enumerate(names):
        ours, peer = (results[name]["seconds"][side] for side in ("ours", "peer"))
        axes.barh(row, results[name]["speedup"] - 1, left=1, color="#6ba3dd")
        axes.hlines(row, min(peer) / max(ours), max(peer) / min(ours), "#1c2430", lw=1)
    axes.set_xscale("log")
    ticks = [1, 2, 3, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(
        range(len(names)), [CONTESTS[name].replace("`", "") for name in names]
    )
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up over the peer: median, and range")
    figure.savefig(path, dpi=100)


def approximate(results: Results, path: Path) -> None:
    """Recall and accuracy against time, with a column for each size of codebook."""
    figure = Figure((10, 6.4), layout="constrained")
    grid = figure.subplots(2, len(results), sharex="col", squeeze=False)
    labels = {"recall": "Recall of the 5 nearest", "accuracy": "Accuracy, %"}
    for column, size in zip(grid.T, sorted(results, key=int), strict=True):
        for axes, (key, label) in zip(column, labels.items(), strict=True):
            searches = itertools.groupby(
                results[size]["searches"], lambda x: x["method"]
            )
            for (method, rows), marker in zip(searches, "*osD", strict=False):
                times, values = zip(
                    *((x["microseconds"], x[key]) for x in rows), strict=True
                )
                axes.plot(
                    times,
                    values,
                    f"{marker}-",
                    label=method,
                    ms=12 if marker == "*" else 5,
                )
            axes.set(xscale="log", ylabel=label)
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
            axes.grid(alpha=0.3)
        column[0].set_title(f"{int(size):,} words")
        column[1].set_xlabel("Microseconds per descriptor, on two cores")
    grid[0, 0].legend()
    figure.savefig(path, dpi=100)


def llc_figures(results: Results, path: Path) -> None:
    """LLC's Figures 5 to 8: accuracy against training images."""
    figure = Figure((10, 8), layout="constrained")
    for axes, (title, names) in zip(
        figure.subplots(2, 2).flat, FIGURES.items(), strict=True
    ):
        for name in [BASE, *names]:
            scores = scores_by_size(results["methods"][name])
            means = [np.mean(values) for values in scores.values()]
            axes.plot(list(map(int, scores)), means, "o-", ms=3, lw=1, label=name)
        axes.set(title=title, xlabel="Training images per class", ylabel="Accuracy, %")
        axes.legend(fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    figure.savefig(path, dpi=90)


def preset_points(own: Results, paper: Results) -> dict[str, tuple[float, float]]:
    """Each scored preset's milliseconds per image, all of one run, and its accuracy."""
    rows = {_PAPER_ROWS.get(name): entry for name, entry in paper["methods"].items()}
    rows |= {name: entry for name, entry in own["methods"].items() if entry["splits"]}
    return {
        name: (
            own["methods"][name]["encoding_ms"],
            [*scores_by_size(entry).values()][-1].mean(),
        )
        for name in PRESETS
        if (entry := rows.get(name))
        and entry["splits"]
        and "encoding_ms" in own["methods"].get(name, ())
    }


def presets(results: Results, path: Path) -> None:
    """Accuracy against time per image. `results` holds all of `PRESET_RESULTS`."""
    figure = Figure((10, 4.4), layout="constrained")
    colors = dict(zip(PRESETS, colormaps["tab20"](range(len(PRESETS))), strict=True))
    markers = dict(zip(PRESETS, itertools.cycle("osD^v")))
    for axes, (title, names) in zip(
        figure.subplots(1, 2), _PANELS.items(), strict=True
    ):
        for name, point in preset_points(*(results[name] for name in names)).items():
            axes.plot(*point, markers[name], color=colors[name], mec="k", label=name)
        axes.set(title=title, xscale="log", xlabel="Milliseconds per image")
        axes.set_ylabel("Accuracy, %")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=100)
