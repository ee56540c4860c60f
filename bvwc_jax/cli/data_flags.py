"""The flags that say which images a command reads."""

from collections.abc import Collection
from typing import Any

from absl import flags

from bvwc_jax.data.dataset import Dataset
from bvwc_jax.data.sources import read_dataset
from bvwc_jax.settings import require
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

    @property
    def labelled(self) -> bool:
        """Whether the flags say where labels are, other than in folders' names."""
        return bool(self._pattern.value) or is_manifest(str(self.path.value))

    def read(self, split: str = "train", classes: Collection[Any] = ()) -> Dataset:
        """The data set that the flags name."""
        pairs = [x.partition("=") for x in (self._columns.value or "").split(",") if x]
        require(
            all(name for _, _, name in pairs),
            "--columns must be like path=image,label=choice.",
        )
        return read_dataset(
            str(self.path.value),
            split,
            exclude=self.exclude.value,
            pattern=self._pattern.value,
            columns={role.strip(): name for role, _, name in pairs},
            root=self._root.value,
            separator=self._separator.value,
            classes=classes,
        )
