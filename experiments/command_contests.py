"""The benchmark's contests of whole commands, each in a process of its own."""

import csv
import functools
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import bvwc_jax
from bvwc_jax import native
from experiments import machine
from experiments.contests import Contests
from experiments.timing import Contest
from third_party import peer_pipeline

_ROOT = Path(__file__).parent.parent
_RELEASE = "559d679"
_FILES = 3000


class CommandContests:
    """Builds each contest, and what it needs, when it is asked for."""

    def __init__(self, stages: Contests, workdir: str) -> None:
        self._stages, self._workdir = stages, Path(workdir).expanduser().resolve()
        order = np.random.default_rng(0).permutation(len(stages.dataset))
        self._files = [Path(str(stages.dataset.images[row])).resolve() for row in order]

    def by_name(self) -> dict[str, Callable[[], Contest]]:
        """Every contest."""
        return {
            "predict_bvwc": functools.partial(self._predict, "bvwc"),
            "predict_llc": functools.partial(self._predict, "llc"),
            "train": self._train,
            "accurate": self._accurate,
        }

    @functools.cached_property
    def _release(self) -> Path:
        """The earlier release, out of this repository's history."""
        archive = subprocess.check_output(["git", "archive", _RELEASE], cwd=_ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder := self._workdir / _RELEASE, filter="data")
        return folder

    def _run(
        self, root: Path, *arguments: object, cold: bool = False
    ) -> tuple[str, float]:
        """A command's output, and its peak memory. `root` holds the package."""
        with tempfile.TemporaryDirectory() as empty:
            cache = empty if cold else str(self._workdir / "compiled")
            variables = {
                "JAX_COMPILATION_CACHE_DIR": cache,
                "BVWC_KERNELS": native.path(),
            }
            command = [sys.executable, "-m", "bvwc_jax", *map(str, arguments)]
            return machine.run_measured(command, cwd=root, env=os.environ | variables)

    def _folder(self, name: str, classes: int, per_class: int) -> Path:
        """Copies of training images of a few classes."""
        train, folder = self._stages.train, self._workdir / name
        for label in np.random.default_rng(0).permutation(len(train.classes))[:classes]:
            (folder / str(label)).mkdir(parents=True, exist_ok=True)
            for row in np.flatnonzero(train.labels == label)[:per_class]:
                copy = folder / str(label) / f"{row}.jpg"
                copy.write_bytes(Path(str(train.images[row])).read_bytes())
        return folder

    def _predict(self, preset: str) -> Contest:
        path, files = self._workdir / f"{preset}.npz", self._files[:_FILES]
        if not path.exists():
            few = self._stages.train.select(np.arange(0, len(self._stages.train), 6))
            bvwc_jax.fit(few, encoder=self._stages.encoder(preset)).save(path)
        model = bvwc_jax.load(path)

        def ours(some: list[Path]) -> tuple[str, float]:
            return self._run(_ROOT, "predict", f"--model={path}", *some)

        def peer() -> str:
            (words, projection), head = model.vocabulary[:2], model.head
            scores = peer_pipeline.scores(
                files, words, projection, head.weights, head.bias
            )
            rows = zip(files, scores.argmax(1), scores.max(1), strict=True)
            csv.writer(text := io.StringIO()).writerows(rows)
            return text.getvalue()

        return Contest(
            lambda: ours(files),
            peer,
            long=True,
            every_path=False,
            warm_up=lambda: ours(files[:1]),
            quality=lambda *_: {
                f"peak_gb_of_{count}": ours(self._files[:count])[1]
                for count in ((900, 9000) if preset == "bvwc" else ())
            },
        )

    def _train(self) -> Contest:
        data = self._folder("300_images", 10, 30)

        def train(root: Path) -> None:
            model = self._workdir / f"trained_by_{root.name}.npz"
            self._run(root, "train", f"--data={data}", f"--model={model}", cold=True)

        return Contest(
            lambda: train(_ROOT),
            lambda: train(self._release),
            long=True,
            warm_up=lambda: [
                self._run(x, "train", "--help") for x in (_ROOT, self._release)
            ],
        )

    def _accurate(self) -> Contest:
        model = self._workdir / "accurate.npz"
        if not model.exists():
            # With nothing chosen, it keeps all seven channels.
            fixed = ["pooling.views=all", "transform.position=1", "choose.weights="]
            fixed.append("classifier.c=10")
            self._run(
                self._release,
                "train",
                f"--data={self._folder('12_images', 4, 3)}",
                f"--model={model}",
                "--config=accurate",
                *(f"--config.{each}" for each in fixed),
            )

        def predict(root: Path) -> list[list[str]]:
            text, _ = self._run(root, "predict", f"--model={model}", *self._files[:50])
            return list(csv.reader(text.splitlines()))[1:]

        def agreement(ours: list[Any], peer: list[Any]) -> dict[str, Any]:
            pairs = list(zip(ours, peer, strict=True))
            return {
                "same_labels": float(np.mean([a[1] == b[1] for a, b in pairs])),
                "largest_score_difference": max(
                    abs(float(a[2]) - float(b[2])) for a, b in pairs
                ),
            }

        def warm_up() -> None:
            predict(self._release)
            for path in native.available():
                with native.using(path):
                    some = self._files[: 50 if path == native.JAX else 1]
                    self._run(_ROOT, "predict", f"--model={model}", *some)

        return Contest(
            lambda: predict(_ROOT),
            lambda: predict(self._release),
            long=True,
            warm_up=warm_up,
            quality=agreement,
        )
