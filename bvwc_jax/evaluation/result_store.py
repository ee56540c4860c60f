"""Keeps each split's scores and model, for as long as nothing behind them changes."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.definitions import class_digest
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.splits import Split
from bvwc_jax.evaluation.provenance import image_hashes
from bvwc_jax.host.files import PathLike, write_json
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.model.model import Model, model_from_bytes, model_to_bytes
from bvwc_jax.runtime.cache import Arrays, Cache, fingerprint


class ResultKey(NamedTuple):
    """Hashes of all that a result depends on. The log names the first that changed."""

    data: str
    settings: str
    code: str


class ResultStore:
    """The results of configs on splits, in a work folder or else in memory."""

    def __init__(
        self,
        dataset: Dataset,
        reading_settings: object,
        workdir: PathLike | None,
        classifiers: Mapping[str, Callable[..., object]],
    ) -> None:
        """Hashes the images.

        Args:
          dataset: All images.
          reading_settings: What decides how the images are read, besides a config.
          workdir: The work folder, if there is one.
          classifiers: By a config's name, the function that replaces its classifier.
        """
        self._dataset, self._reading_settings = dataset, reading_settings
        self._classifiers, self._cache = classifiers, Cache(workdir)
        self._image_hashes = np.array(image_hashes(dataset.images))
        self._code_hashes: dict[str, str] = {}
        self._logged_changes: set[tuple[str, str]] = set()

    def key(self, name: str, config: ConfigDict, split: Split) -> ResultKey:
        """Identifies the result of the config of this name on a split."""
        dataset, groups = self._dataset, self._dataset.groups
        parts = [
            [self._image_hashes[rows].tolist(), dataset.targets[rows]]
            + ([[str(groups[row]) for row in rows]] if groups else [])
            for rows in (split.train, split.test, split.encoder)
            if rows is not None
        ]
        # The runtime is left out, so a run that ran out of memory can go on with less.
        values = {
            key: value
            for key, value in flatten(config).items()
            if "runtime." not in key
        }
        # Code is hashed only once, since running it may change its variables.
        if name not in self._code_hashes:
            classifier = self._classifiers.get(name)
            code = self._cache.code, classifier and class_digest(classifier)
            self._code_hashes[name] = fingerprint(code, Recipe.of(config)[:-1])
        return ResultKey(
            data=fingerprint(list(map(repr, dataset.classes)), parts),
            settings=fingerprint(values, split.seed, self._reading_settings),
            code=self._code_hashes[name],
        )

    def result(self, key: ResultKey, with_model: bool) -> Arrays:
        """The stored arrays. They are empty if they or a wanted model are missing."""
        if with_model and not self._cache.stored("model", key):
            return {}
        return self._cache.stored("trial", key)

    def model(self, key: ResultKey, runtime: ConfigDict) -> Model:
        """Loads a stored model, and gives it these runtime settings."""
        content = self._cache.stored("model", key)["model"]
        with quietly():
            model = model_from_bytes(content.tobytes())
        changes: Any = {"config": {"runtime": runtime}}
        return dataclasses.replace(model, **changes)

    def add(self, key: ResultKey, result: Arrays, model: Model | None) -> None:
        """Stores a result, and its model if one is given."""
        if model is not None:
            content = np.frombuffer(model_to_bytes(model), np.uint8)
            self._cache.store("model", key, {"model": content})
        self._cache.store("trial", key, result)

    def log_change(self, name: str, split: Split, key: ResultKey) -> None:
        """Logs what has changed since this config last ran on a split of this name."""
        if not self._cache.folder:
            return
        path = self._cache.folder / f"latest-{fingerprint(name, split.name)}.json"
        with contextlib.suppress(OSError, ValueError):  # It has not run before.
            before = json.loads(path.read_bytes())
            changed = [
                part
                for part, digest in key._asdict().items()
                if before.get(part) != digest
            ]
            if changed and (name, changed[0]) not in self._logged_changes:
                self._logged_changes.add((name, changed[0]))
                log.info("%s is computed again: its %s changed.", name, changed[0])
        write_json(path, key._asdict())
