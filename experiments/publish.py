"""Remakes the docs' tables and plots from experiments/results.

Usage: python -m experiments.publish
"""

import json
import re
from pathlib import Path
from typing import Any

from absl import flags

from bvwc_jax import mains
from bvwc_jax.mains import write_text
from experiments import plots, tables, verdicts
from experiments.inspection import inspection_tables
from experiments.papers import claims, defaults_tables

ROOT = Path(__file__).parent.parent

_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MAKERS = {
    "benchmark": tables.benchmark_table,
    "network_speed": tables.network_table,
    "holidays": tables.holidays_table,
    "copies": tables.copies_table,
    "copies_verdicts": tables.copies_verdicts_table,
    "pure_training": tables.pure_training_table,
    "default_times": tables.default_times_table,
    "index_scale": tables.index_table,
}
# These read several files.
_JOINED = {
    "loss_scores": tables.losses_table,
    "pretrained": tables.pretrained_table,
    "token_coding": tables.token_coding_table,
}
_IN_PARTS = {
    "inspection": inspection_tables.TABLES,
    "defects": inspection_tables.DEFECT_TABLES,
    "defaults": defaults_tables.TABLES,
}


def read_all() -> dict[str, Any]:
    """Every committed result, by the name of its file."""
    paths = (ROOT / "experiments" / "results").glob("*.json")
    return {path.stem: json.loads(path.read_text("utf-8")) for path in paths}


def refreshed(page: str, results: dict[str, Any]) -> str:
    """A page with each marked table made anew."""

    def table(name: str) -> str:
        if judged := claims.TABLES.get(name):
            return verdicts.table(judged.claims, results, judged.title, judged.sides)
        if name in _JOINED:
            return _JOINED[name](results)
        file, _, part = name.partition("_")
        if file in _IN_PARTS:
            return _IN_PARTS[file][part](results[file][part])
        if name not in results:
            return "Not run."
        return _MAKERS.get(name, tables.accuracy_table)(results[name])

    return _BLOCK.sub(
        lambda block: f"{block[1]}\n{table(block[2])}\n\n{block[3]}", page
    )


def draw(results: dict[str, Any], folder: Path) -> None:
    """Writes each plot that has its results."""
    for name, plot in (
        ("benchmark", plots.benchmark),
        ("approximate", plots.approximate),
        ("llc_figures", plots.llc_figures),
    ):
        if name in results:
            plot(results[name], folder / f"{name}.png")
    if results.keys() >= set(plots.PRESET_RESULTS):
        plots.presets(results, folder / "presets.png")


def main(_: mains.Arguments) -> None:
    """Rewrites the pages and the plots."""
    results, docs = read_all(), ROOT / "docs"
    for path in docs.rglob("*.md"):
        write_text(path, refreshed(path.read_text("utf-8"), results))
    draw(results, docs / "measurements")


if __name__ == "__main__":
    mains.run(main, flags.FlagValues(), __doc__)
