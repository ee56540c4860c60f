"""The flags that say which images a command reads."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

from absl.flags import FlagValues

from bvwc_jax.cli.options import keywords
from bvwc_jax.core.errors import require
from bvwc_jax.datasets.dataset import Dataset, Label
from bvwc_jax.datasets.folders import split_folder, split_named
from bvwc_jax.datasets.reading import read_dataset
from bvwc_jax.host.files import as_path

DATA = {
    "data": (str, "A folder of class folders, or a manifest: CSV or JSON Lines."),
    "pattern": (str, r"Labels or groups in names, as '(?P<label>.+)_(?P<group>\d+)'."),
    "columns": (str, "A manifest's names for its columns: path=image,label=choice."),
    "root": (str, "The folder of a manifest's files, if not its own."),
    "separator": (str, "The separator between the labels in one cell, such as ' '."),
    "group_by_folder": (False, "Take groups from folders, as in CLASS/SLIDE/1.png."),
}


def read_data(
    flags: FlagValues, split: str = "train", classes: Collection[Label] = ()
) -> Dataset:
    """The data set that the flags name."""
    pairs = [part.partition("=") for part in (flags.columns or "").split(",") if part]
    require(
        all(pair[2] for pair in pairs),
        "--columns must be like path=image,label=choice.",
    )
    columns = {role.strip(): name for role, _, name in pairs}
    same = keywords(flags, "exclude include_masks pattern root separator")
    dataset = read_dataset(flags.data, split, columns=columns, classes=classes, **same)
    if not flags.group_by_folder:
        return dataset
    require(
        (root := as_path(flags.data)).is_dir(),
        "--group_by_folder is for folders. A manifest has a group column.",
    )
    groups, root = [], split_folder(root, split, exclude=flags.exclude)
    for image in dataset.images:
        folders = Path(str(image)).relative_to(root).parts[1:-1]
        below = [name for name in folders if not split_named(name)]
        require(below, f"--group_by_folder needs CLASS/GROUP/IMAGE, not {image}.")
        groups.append(below[0])
    return dataclasses.replace(dataset, groups=tuple(groups))
