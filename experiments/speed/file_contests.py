"""The benchmark's contests that start from files."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import bvwc_jax
from bvwc_jax import Model
from experiments import machine
from experiments.speed.contests import Contests
from experiments.timing import Contest
from third_party import peer_pipeline, resnet

_FILES, _PHOTOS, _SMALL = 1500, 12, 6000
_FIRST_CLASSES, _FIRST_IMAGES = 10, 30
_CAMERA, _MOSAIC = (4000, 3000), 10


class FileContests:
    """Builds each contest, and what it needs, when it is asked for."""

    def __init__(self, stages: Contests, workdir: str) -> None:
        self._stages, self._workdir = stages, Path(workdir).expanduser().resolve()
        order = np.random.default_rng(0).permutation(len(stages.dataset))
        self._files = [Path(str(stages.dataset.images[row])).resolve() for row in order]
        self._few = stages.train.select(np.arange(0, len(stages.train), 6))

    def by_name(self) -> dict[str, Callable[[], Contest]]:
        """Every contest."""
        return {
            "scores": self._scores,
            "camera": self._camera,
            "small": self._small,
            "auto": self._auto,
            "first_model": self._first_model,
        }

    @functools.cached_property
    def _model(self) -> Model:
        return bvwc_jax.fit(self._few, encoder=self._stages.encoder("bvwc"))

    def _written(self, name: str, count: int, draw: Callable[[int], Any]) -> list[Path]:
        """Files that are made once. `name` has a place for their number."""
        paths = [self._workdir / name.format(number) for number in range(count)]
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for number, path in enumerate(paths):
            if not path.exists():
                draw(number).save(path, quality=92)
        return paths

    def _resized(self, number: int, size: tuple[int, int]) -> Image.Image:
        return Image.open(self._files[number]).convert("RGB").resize(size)

    def _scores(self) -> Contest:
        def peaks(*_: Any) -> dict[str, float]:
            self._model.save(path := self._workdir / "bvwc.npz")
            command = [sys.executable, "-m", "bvwc_jax", "predict", f"--model={path}"]
            return {
                f"peak_gb_of_{count}": machine.run_measured(
                    [*command, *map(str, self._files[:count])]
                )[1]
                for count in (900, 900, 9000)  # The first compiles.
            }

        return _contest(self._model, self._files[:_FILES])._replace(quality=peaks)

    def _camera(self) -> Contest:
        def mosaic(number: int) -> Image.Image:
            photo = Image.new("RGB", _CAMERA)
            width, height = (side // _MOSAIC for side in _CAMERA)
            for row, column in np.ndindex(_MOSAIC, _MOSAIC):
                part = (number * _MOSAIC + row) * _MOSAIC + column
                corner = column * width, row * height
                photo.paste(self._resized(part, (width, height)), corner)
            return photo

        return _contest(
            self._model, 8 * self._written("camera/{}.jpg", _PHOTOS, mosaic)
        )

    def _small(self) -> Contest:
        draw = functools.partial(self._resized, size=(32, 32))
        files = self._written("small/{}.png", _SMALL, draw)
        config = bvwc_jax.get_config("bvwc", {"codebook.size": 256})
        model = bvwc_jax.fit(files[:600], np.arange(600) % 10, config=config)
        return _contest(model, files)

    def _auto(self) -> Contest:
        """With every channel kept, of which the peer computes two."""
        config = bvwc_jax.get_config("auto", {"choose.weights": ()})
        model = bvwc_jax.fit(self._few, config=config, workdir=self._workdir)
        mixture = (model.vocabulary.channels or {})["texture"]
        return _contest(model, self._files[: _FILES // 2], mixture)

    def _first_model(self) -> Contest:
        """From the start of a process, and for us with an empty compile cache."""
        dataset, root = self._stages.dataset, self._workdir / "first_model"
        large = np.flatnonzero(np.bincount(dataset.labels) >= 2 * _FIRST_IMAGES)
        rng = np.random.default_rng(0)
        for label in rng.choice(large, _FIRST_CLASSES, replace=False):
            rows = rng.permutation(np.flatnonzero(dataset.labels == label))
            for place, row in enumerate(rows[: 2 * _FIRST_IMAGES]):
                part = "train" if place < _FIRST_IMAGES else "test"
                folder = root / part / str(dataset.classes[label])
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(str(dataset.images[row]), folder)
        train, test, model, peers = (
            root / name for name in ("train", "test", "ours.npz", "peer.npz")
        )

        def ours() -> None:
            with tempfile.TemporaryDirectory() as cache:
                words = "train", f"--data={train}", f"--model={model}"
                _python("-m", "bvwc_jax", *words, JAX_COMPILATION_CACHE_DIR=cache)

        def peer() -> None:
            _python(resnet.__file__, train, peers, HF_HUB_OFFLINE="1")

        def accuracies(*_: Any) -> dict[str, float]:
            tested = bvwc_jax.read_dataset(test)
            scores = bvwc_jax.load(model).scores(tested.images)
            metrics = bvwc_jax.compute_metrics(scores, tested)
            return {
                "accuracy": 100 * metrics["mean_class_accuracy"],
                "peer_accuracy": float(_python(resnet.__file__, test, peers, "--test")),
            }

        return Contest(
            ours,
            peer,
            long=True,
            quality=accuracies,
            every_path=False,
            warm_up=lambda: _python(resnet.__file__, train, peers),  # Downloads.
        )


def _python(*words: Any, **environment: str) -> str:
    command = [sys.executable, *map(str, words)]
    return subprocess.check_output(command, text=True, env=os.environ | environment)


def _contest(model: Model, files: Sequence[Path], mixture: Any = None) -> Contest:
    (words, projection), (main, *others) = model.vocabulary[:2], model.encoder.widths
    weights = model.head.weights
    if mixture:  # Its channel comes last.
        weights = np.vstack([weights[:main], weights[-others[-1] :]])
    arrays = words, projection, weights, model.head.bias, mixture
    return Contest(
        lambda: model.scores(files),
        lambda: peer_pipeline.scores(files, *arrays),
        long=True,
        every_path=False,
    )
