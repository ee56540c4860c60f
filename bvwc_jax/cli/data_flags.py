"""The flags that say which images a command reads."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from absl import flags

from bvwc_jax.core.errors import require
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.folders import split_folder, split_named
from bvwc_jax.data.sources import read_dataset
from bvwc_jax.host.files import as_path
from bvwc_jax.training.inputs import is_manifest


def exclude_flag(values: flags.FlagValues) -> flags.FlagHolder[Any]:
    """Defines --exclude."""
    return flags.DEFINE_multi_string(
        "exclude",
        [],
        "Leave out files and folders, as by '*.png' or masks. It can be repeated.",
        values,
    )


class DataFlags:
    """--data, and how to read it."""

    def __init__(self, values: flags.FlagValues) -> None:
        def text(name: str, description: str) -> flags.FlagHolder[str | None]:
            return flags.DEFINE_string(name, None, description, values)

        self.path = text("data", "A folder of class folders, or a CSV manifest.")
        self.exclude = exclude_flag(values)
        self._pattern = text(
            "pattern",
            "Take labels or groups from file names, by a regular expression such as "
            r"'(?P<label>.+)_(?P<group>\d+)'.",
        )
        self._columns = text(
            "columns",
            "A manifest's names for its columns, as in path=image,label=choice.",
        )
        self._root = text("root", "The folder of a manifest's files, if not its own.")
        self._separator = text(
            "separator", "What parts several labels in a manifest's cell, such as ' '."
        )
        self._by_folder = flags.DEFINE_bool(
            "group_by_folder",
            False,
            "An image's group is the folder below its class, as in CLASS/SLIDE/1.png.",
            values,
        )

    @property
    def labelled(self) -> bool:
        """Whether the flags say where labels or groups are."""
        stated = self._pattern.value or self._by_folder.value
        return bool(stated) or is_manifest(str(self.path.value))

    def read(self, split: str = "train", classes: Collection[Any] = ()) -> Dataset:
        """The data set that the flags name."""
        pairs = [x.partition("=") for x in (self._columns.value or "").split(",") if x]
        require(
            all(name for _, _, name in pairs),
            "--columns must be like path=image,label=choice.",
        )
        dataset = read_dataset(
            str(self.path.value),
            split,
            exclude=self.exclude.value,
            pattern=self._pattern.value,
            columns={role.strip(): name for role, _, name in pairs},
            root=self._root.value,
            separator=self._separator.value,
            classes=classes,
        )
        return self._grouped(dataset, split) if self._by_folder.value else dataset

    def _grouped(self, dataset: Dataset, split: str) -> Dataset:
        require(
            (root := as_path(str(self.path.value))).is_dir(),
            "--group_by_folder is for folders. A manifest has a group column.",
        )
        groups, root = [], split_folder(root, split, exclude=self.exclude.value)
        for image in dataset.images:
            folders = Path(str(image)).relative_to(root).parts[1:-1]
            below = [name for name in folders if not split_named(name)]
            require(below, f"--group_by_folder needs CLASS/GROUP/IMAGE, not {image}.")
            groups.append(below[0])
        return dataclasses.replace(dataset, groups=tuple(groups))
