"""Stores each split's scores and model under a hash of its data, settings and code."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.definitions import class_digest
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.splits import Split
from bvwc_jax.evaluation.provenance import image_hashes
from bvwc_jax.host.files import PathLike, write_json
from bvwc_jax.host.progress import log, quietly
from bvwc_jax.model.model import Model, model_from_bytes, model_to_bytes
from bvwc_jax.runtime.cache import Arrays, Cache, fingerprint

# What the log calls each part of a key.
_CHANGED = {"data": "images, labels or split", "settings": "settings", "code": "code"}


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
        self._logged: set[str] = set()

    def key(self, name: str, config: ConfigDict, split: Split) -> ResultKey:
        """Identifies the result of the config of this name on a split."""
        dataset, groups = self._dataset, self._dataset.groups
        parts = [
            [self._image_hashes[rows].tolist(), dataset.targets[rows]]
            + ([[str(groups[row]) for row in rows]] if groups else [])
            for rows in (split.train, split.test, split.encoder)
            if rows is not None
        ]
        # The runtime is left out, so a run can be resumed with other runtime settings.
        values = {
            key: value
            for key, value in flatten(config).items()
            if "runtime." not in key
        }
        # Code is hashed only once, since running it may change its variables.
        if name not in self._code_hashes:
            classifier = self._classifiers.get(name)
            code = self._cache.code, classifier and class_digest(classifier)
            recipe = Recipe.of(config)._replace(runtime=Runtime())
            self._code_hashes[name] = fingerprint(code, recipe)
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

    def note_use(self, name: str, split: Split, key: ResultKey, reused: bool) -> None:
        """Logs that a result is reused, or why it is computed again.

        The reason comes from the key that this config last had on a split of this name.
        That key is kept in a file, which this call renews.
        """
        if not (folder := self._cache.folder):
            return
        path = folder / f"latest-{fingerprint(name, split.name)}.json"
        before = now = key._asdict()
        with contextlib.suppress(OSError, ValueError):  # It has not run before.
            before = json.loads(path.read_bytes())
        changed = [_CHANGED[part] for part in now if before.get(part) != now[part]]
        if reused:
            self._log_once(f"Reusing finished results from {folder.parent}")
        elif changed:
            self._log_once(f"{name} is computed again: its {changed[0]} changed.")
        write_json(path, now)

    def _log_once(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            log.info("%s", message)
