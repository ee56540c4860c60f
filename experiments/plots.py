"""Plots of the results."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments.configs.llc_figures import BASE, FIGURES
from experiments.tables import CONTESTS, Results, scores_by_size


def benchmark(results: Results, path: Path) -> None:
    """Each speed-up, with its range over the runs and its target."""
    names = [name for name in CONTESTS if results.get(name, {}).get("target")]
    figure = Figure((7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for row, name in enumerate(names):
        ours, peer = (results[name]["seconds"][side] for side in ("ours", "peer"))
        axes.barh(row, results[name]["speedup"] - 1, left=1, color="#6ba3dd")
        axes.hlines(row, min(peer) / max(ours), max(peer) / min(ours), "#1c2430", lw=1)
    targets = [results[name]["target"] for name in names]
    axes.plot(
        targets, range(len(names)), "|", color="#d0402e", ms=16, mew=2.5, label="Target"
    )
    axes.set_xscale("log")
    ticks = [1, 2, 3, 5, 10]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(names)), [CONTESTS[name] for name in names])
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up over the peer: median, and range")
    axes.legend()
    figure.savefig(path, dpi=100)


def llc_figures(results: Results, path: Path) -> None:
    """LLC's Figures 5 to 8: accuracy against training images."""
    figure = Figure((10, 7), layout="constrained")
    for axes, (title, names) in zip(
        figure.subplots(2, 2).flat, FIGURES.items(), strict=True
    ):
        for name in [BASE, *names]:
            scores = scores_by_size(results["methods"][name])
            means = [np.mean(values) for values in scores.values()]
            axes.plot(list(map(int, scores)), means, "o-", ms=3, lw=1, label=name)
        axes.set(title=title, xlabel="Training images per class", ylabel="Accuracy, %")
        axes.legend(fontsize=8)
    figure.savefig(path, dpi=90)
