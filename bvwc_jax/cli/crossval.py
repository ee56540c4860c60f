"""Estimates accuracy on held-out folds, and compares presets on the same ones.

Usage: bvwc crossval --data=PATH [--config=bvwc,llc] [--folds=K] [--workdir=DIR]

Folds are stratified. A manifest's groups, and copies of an image, stay in one fold.
"""

import dataclasses
import re
from pathlib import Path
from typing import Any

from absl import flags

from bvwc_jax.cli import common
from bvwc_jax.cli.data_flags import DataFlags
from bvwc_jax.cli.outputs import check_output, json_with
from bvwc_jax.configs.loading import get_config
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.folders import split_folder, split_named
from bvwc_jax.errors import InputError
from bvwc_jax.evaluation.crossval import cross_validate
from bvwc_jax.evaluation.metrics import percent
from bvwc_jax.files import as_path, write_json
from bvwc_jax.progress import plural

FLAGS = flags.FlagValues()
_DATA = DataFlags(FLAGS)
_CONFIGS = flags.DEFINE_multi_string(
    "config", "bvwc", "Presets or FILE.py, separated by commas or repeated.", FLAGS
)
_FOLDS = flags.DEFINE_integer(
    "folds", 4, "Splits in each repeat.", 2, flag_values=FLAGS
)
_REPEATS = flags.DEFINE_integer(
    "repeats", 1, "Times to reshuffle.", 1, flag_values=FLAGS
)
_BY_FOLDER = flags.DEFINE_bool(
    "group_by_folder",
    False,
    "An image's group is the folder below its class, as in CLASS/SLIDE/1.png.",
    FLAGS,
)
_SEED = flags.DEFINE_integer(
    "seed", 0, "Fixes the splits and the result.", flag_values=FLAGS
)
_WORKDIR = flags.DEFINE_string("workdir", None, "For crossval.json.", FLAGS)
_SKIP = common.skip_flag(FLAGS)


def main(arguments: common.Arguments) -> None:
    """Cross-validates."""
    (data,) = common.require(_DATA.path)
    # A file's argument may hold commas, so it runs to the end of its flag.
    names = [
        n.strip() for x in _CONFIGS.value for n in re.findall(r"[^,]*\.py:.*|[^,]+", x)
    ]
    configs = {name: get_config(name, arguments.overrides) for name in names if name}
    if not configs:
        raise InputError("--config names no preset.")
    path = as_path(_WORKDIR.value) / "crossval.json" if _WORKDIR.value else None
    if path:
        check_output(path, "from bvwc", json_with("held_out", "configs"))
    dataset = _DATA.read()
    if _BY_FOLDER.value:
        dataset = _grouped_by_folder(dataset, as_path(data))
    results = cross_validate(
        dataset,
        configs,
        folds=_FOLDS.value,
        repeats=_REPEATS.value,
        seed=_SEED.value,
        skip_unreadable=_SKIP.value,
    )
    print(_summary(results))
    if path:
        write_json(path, results)
        print(f"Wrote {path}")


def _grouped_by_folder(dataset: Dataset, root: Path) -> Dataset:
    if not root.is_dir():
        raise InputError(
            "--group_by_folder is for folders. A manifest has a group column."
        )
    groups, root = [], split_folder(root, "train", exclude=_DATA.exclude.value)
    for image in dataset.images:
        folders = Path(str(image)).relative_to(root).parts[1:-1]
        below = [name for name in folders if not split_named(name)]
        if not below:
            raise InputError(f"--group_by_folder needs CLASS/GROUP/IMAGE, not {image}.")
        groups.append(below[0])
    return dataclasses.replace(dataset, groups=tuple(groups))


def _summary(results: dict[str, Any]) -> str:
    metric = results["metric"].replace("_class", " per-class").replace("_", " ")
    metric = metric.replace("average precision", "11-point average precision")
    lines = [
        f"{metric.capitalize()} of "
        f"{plural(results['images'], 'image')} over {len(results['held_out'])} "
        f"{'grouped' if results['grouped'] else 'stratified'} splits",
        " Score  Spread  Training  Per image  Config",
    ]
    for name, row in results["configs"].items():
        lines.append(
            f"{percent(row['score']):>6}  ± {100 * row['standard_deviation']:4.1f}  "
            f"{row['train_seconds']:6.1f} s  {row['predict_ms_per_image']:6.1f} ms"
            f"  {name}"
        )
    if results["skipped"]:
        lines.append(f"Skipped: {plural(len(results['skipped']), 'unreadable image')}")
    return "\n".join(lines)
