"""What an experiment's config holds."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax import InputError, get_config
from bvwc_jax.mains import convert_setting, run_config_file, suggestion

Peer = Callable[[np.ndarray, np.ndarray, float], Callable[[np.ndarray], np.ndarray]]

_UNIT_GRID = (1.0, 10.0, 100.0, 1000.0)  # Suits features of length 1.


def choosing_c(grid: tuple[float, ...] = _UNIT_GRID) -> dict[str, Any]:
    """The settings that choose C on the training images."""
    return {"classifier.c_grid": grid, "classifier.folds": 3}


@dataclasses.dataclass(frozen=True)
class Method:
    """One row of a table.

    Attributes:
      name: As the table prints it.
      preset: The pipeline's preset.
      overrides: Departures from it, by dotted key.
      splits: How many splits to run. With none, it is only timed, unless --method
        names it.
      paper: The published score for each training size, in percent.
      c_grid: The values of C to choose from on the training images, in three folds,
        unless the experiment is run with `classifier.c` set.
      peer: Trains in place of our classifier, from features, labels and C, and gives
        the function that scores features.
    """

    name: str
    preset: str
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    splits: int = 5
    paper: Mapping[int, float] = dataclasses.field(default_factory=dict)
    c_grid: tuple[float, ...] = ()
    peer: Peer | None = None

    def pipeline(self, shared: Mapping[str, Any]) -> ConfigDict:
        """Its config, with the overrides that are for every method."""
        choice = choosing_c(self.c_grid)
        chooses = self.c_grid and "classifier.c" not in shared
        return get_config(
            self.preset, {**(choice if chooses else {}), **self.overrides, **shared}
        )


# A row of the papers' tables.
paper_method = functools.partial(Method, c_grid=_UNIT_GRID)


def experiment(dataset: str, methods: list[Method], **settings: Any) -> ConfigDict:
    """An experiment's config. The keys below can be set, here or by flags."""
    config = ConfigDict(
        {
            # caltech101, caltech256, scenes15, voc2007, or "own" for any labelled
            # folder or manifest.
            "dataset": dataset,
            "methods": tuple(methods),
            # Training images per class. VOC has fixed lists, and ignores this.
            "train_sizes": (30,),
            # If not 0, larger training sizes share the encoder that is learned from
            # this many images per class, as where a paper has one codebook.
            "codebook_train_size": 0,
            # Most test images per class; 0 is all the rest.
            "max_test": 0,
            # If not 0, score on the rest of this many training images per class,
            # and leave the test images alone.
            "validate_within": 0,
            # Report from seed 0; develop from seed 100.
            "first_seed": 0,
            # If not 0, replaces every method's number of splits.
            "splits": 0,
            "clutter": False,
        }
    ).lock()
    config.update(settings)
    return config


def load_experiment(
    path: str, overrides: Mapping[str, Any], rows: Sequence[str] = ()
) -> tuple[ConfigDict, dict[str, ConfigDict]]:
    """The experiment, and each method's pipeline config by name.

    An override with a dot in its key, such as codebook.size, is for every method. Each
    of `rows` is for one, as in BVWC:codebook.size=1024.
    """
    config = run_config_file(path)
    if not isinstance(config, ConfigDict) or "methods" not in config:
        raise InputError(f"{path} is not an experiment; see experiments/configs.")
    shared = {key: value for key, value in overrides.items() if "." in key}
    known = [key for key in config if key != "methods"]
    for key in overrides.keys() - shared.keys():
        if key not in known:
            raise InputError(f"Unknown config key {key}. {suggestion(key, known)}")
        config[key] = convert_setting(key, overrides[key], type(config[key]))
    sizes = config.train_sizes
    if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise InputError(f"train_sizes must be whole numbers above 0, not {sizes}.")
    if min(config.max_test, config.first_seed, config.splits) < 0:
        raise InputError("max_test, first_seed and splits cannot be negative.")
    if config.validate_within and config.validate_within <= max(sizes):
        raise InputError(
            f"validate_within ({config.validate_within}) must be above every one of "
            f"train_sizes {sizes}: lower --config.train_sizes."
        )
    own = {method.name: dict(shared) for method in config.methods}
    for row in rows:
        if not (parts := re.fullmatch(r"(.+):\s*(\w+\.[\w.]+)=(.*)", row)):
            raise InputError(f"--row must be like BVWC:coding.theta=5, not {row}.")
        name, key, value = parts.groups()
        if name not in own:
            raise InputError(f"Unknown method {name}. {suggestion(name, own)}")
        own[name][key] = value
    pipelines = {x.name: x.pipeline(own[x.name]) for x in config.methods}
    return config, pipelines
