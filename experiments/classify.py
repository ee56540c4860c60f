"""Runs a table or figure of the papers, and resumes it if it was interrupted.

    python -m experiments.classify --config=experiments/configs/bvwc_table1.py \\
        --data=PATH --workdir=DIR [--config.splits=1] [--config.codebook.size=1024]

Writes DIR/results.json and DIR/predictions after every cell, and prints the table. A
cell is computed again if its code, data or settings change. For a labelled folder of
your own, add --config.dataset=own and --config.train_sizes=N.
"""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from ml_collections import ConfigDict
from tqdm import tqdm

import bvwc_jax
from bvwc_jax import Encoder, InputError, get_config, mains
from bvwc_jax.mains import suggestion, write_json
from experiments import machine, settings, tables, timing
from experiments.datasets import Benchmark
from experiments.papers import results_file
from experiments.papers.classifiers import classifier_for

FLAGS = flags.FlagValues()
_CONFIG = flags.DEFINE_string("config", None, "A file of experiments/configs.", FLAGS)
_DATA = flags.DEFINE_string("data", None, "The data set's folder or manifest.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For results and caches.", FLAGS)
_METHODS = flags.DEFINE_multi_string(
    "method", None, "Run only this method. Can be repeated.", FLAGS
)
_ROWS = flags.DEFINE_multi_string(
    "row", None, "Change one method, as BVWC:coding.theta=5. Can be repeated.", FLAGS
)
_DOWNLOAD = flags.DEFINE_bool("download", False, "Fetch the data into --data.", FLAGS)
_MEMORY = flags.DEFINE_float(
    "memory_gb",
    2.0,
    "Room for features. It is short for --config.runtime.memory_gb.",
    flag_values=FLAGS,
)
_TIME = flags.DEFINE_bool(
    "time_encoding",
    False,
    "Only time each method's encoder, on an idle machine. Replaces all earlier times.",
    FLAGS,
)

_TIMED_IMAGES = 100
_TIMED_RUNS = 7
# An encoder that has had this long needs no more runs.
_TIMED_SECONDS = 12


def main(arguments: mains.Arguments) -> None:
    """Computes the cells that the work folder lacks."""
    config_path, data, workdir = mains.require(_CONFIG, _DATA, _WORKDIR)
    room = {"runtime.memory_gb": _MEMORY.value} if FLAGS["memory_gb"].present else {}
    config, pipelines = settings.load_experiment(
        config_path, room | arguments.overrides, _ROWS.value or ()
    )
    wanted = _METHODS.value or [
        x.name for x in config.methods if x.splits or _TIME.value
    ]
    if unknown := [name for name in wanted if name not in pipelines]:
        raise InputError(
            f"Unknown method {unknown[0]}. {suggestion(unknown[0], pipelines)}"
        )
    if _DOWNLOAD.value:
        bvwc_jax.download_benchmark(config.dataset, data)
    table = _Table(
        Benchmark.read(config, data), config, pipelines, Path(workdir).expanduser()
    )
    table.restore()
    if _TIME.value:
        table.time_encoders(wanted)
    else:
        table.fill(wanted)
    print(tables.accuracy_table(table.results))


class _Table:
    """An experiment's results, as far as the work folder has them."""

    def __init__(
        self,
        benchmark: Benchmark,
        config: ConfigDict,
        pipelines: dict[str, ConfigDict],
        folder: Path,
    ) -> None:
        self._benchmark, self._config, self._pipelines = benchmark, config, pipelines
        self._dataset, self._folder = benchmark.dataset, folder
        self._path = folder / results_file.RESULTS
        mains.check_writable(self._path)
        papers: dict[str, Any] = {
            x.name: x.paper if benchmark.is_papers else {} for x in config.methods
        }
        self.results: dict[str, Any] = {
            "protocol": {
                k: x for k, x in config.items() if k not in ("methods", "splits")
            },
            "provenance": bvwc_jax.provenance(self._dataset, pipelines.values()),
            "machine": machine.describe(),
            "methods": {
                name: {
                    "splits": {},
                    "config": pipeline.to_dict(),
                    "paper": {str(size): x for size, x in papers[name].items()},
                }
                for name, pipeline in pipelines.items()
            },
        }

    def _splits(self, seed: int) -> dict[int, bvwc_jax.Split]:
        splits, shared = {}, self._config.codebook_train_size
        for size, (train, test) in self._benchmark.split(self._config, seed).items():
            encoder = None
            if shared and shared < size:
                few = ConfigDict({**self._config, "train_sizes": (shared,)})
                encoder = self._benchmark.split(few, seed).get(shared, [None])[0]
            name = f"{size} images, split {seed}"
            splits[size] = bvwc_jax.Split(name, seed, train, test, encoder)
        return splits

    def _run(self, names: Iterable[str], seed: int, **options: Any) -> Iterator[Any]:
        """Yields each training size with a result."""
        configs = {name: self._pipelines[name] for name in names}
        peers = {method.name: method.peer for method in self._config.methods}
        special = {k: classifier_for(x, peers[k]) for k, x in configs.items()}
        sizes = {split.name: size for size, split in self._splits(seed).items()}
        for result in bvwc_jax.run_splits(
            self._dataset,
            configs,
            self._splits(seed).values(),
            workdir=self._folder,
            classifiers={name: x for name, x in special.items() if x},
            **options,
        ):
            results_file.add(
                self.results, self._dataset, sizes[result.split.name], result
            )
            yield sizes[result.split.name], result

    def restore(self) -> None:
        """Takes over the cells that still hold. If any does not, the file moves."""
        if not self._path.exists():
            return
        before = results_file.read_results(self._path)
        cells = results_file.cells(before)
        restored = [
            found
            for seed in sorted({seed for _, seed, _ in cells})
            for found in self._run(self._pipelines, seed, finished_only=True)
        ]
        if cells.items() <= results_file.cells(self.results).items():
            for name, method in before["methods"].items():
                if "encoding_ms" in method and method["splits"]:
                    self.results["methods"][name]["encoding_ms"] = method["encoding_ms"]
                    self.results["encoding_machine"] = before["encoding_machine"]
            return
        results_file.set_apart(self._folder)
        for found in restored:
            results_file.write_predictions(self._folder, self._dataset, *found)
        write_json(self._path, self.results)

    def fill(self, names: Sequence[str]) -> None:
        """Runs these methods' splits."""
        config = self._config
        counts = {x.name: config.splits or x.splits or 1 for x in config.methods}
        self._splits(config.first_seed)  # Fails now if a class is too small.
        # An unreadable test image should not surface after an hour's training.
        for image in tqdm(
            self._dataset.images, "Checking images", leave=False, delay=2
        ):
            bvwc_jax.read_image(image)
        for index in range(max((counts[name] for name in names), default=0)):
            due = [name for name in names if index < counts[name]]
            for found in self._run(due, config.first_seed + index):
                results_file.write_predictions(self._folder, self._dataset, *found)
                write_json(self._path, self.results)

    def time_encoders(self, names: Sequence[str]) -> None:
        """Each is learned on the first split's smallest size, with its choices."""
        seed, images, encoders = self._config.first_seed, self._dataset.images, {}
        size, split = min(self._splits(seed).items())
        for name in names:
            first = self.results["methods"][name]["splits"].get(str(seed), {})
            chosen = first.get("training", {}).get(str(size), {}).get("chosen")
            encoders[name] = bvwc_jax.fit_encoder(
                self._dataset.select(split.train),
                config=get_config(self._pipelines[name], chosen),
                seed=seed,
                workdir=self._folder,
            )
        sample = images[:: -(-len(images) // _TIMED_IMAGES)]
        for entry in self.results["methods"].values():  # Another run's do not compare.
            entry.pop("encoding_ms", None)
        for name, milliseconds in _milliseconds(sample, encoders).items():
            self.results["methods"][name]["encoding_ms"] = milliseconds
        self.results["encoding_machine"] = machine.describe()
        write_json(self._path, self.results)


def _milliseconds(images: Any, encoders: dict[str, Encoder]) -> dict[str, float]:
    """Per image, from decoded pixels to feature.

    The encoders take turns, so that a slow spell of the machine falls on all alike.
    """
    pictures = {name: _decoded(images, each) for name, each in encoders.items()}
    times: dict[str, list[float]] = {name: [] for name in encoders}
    for _ in range(1 + _TIMED_RUNS):  # The first run compiles.
        for name, encoder in encoders.items():
            if sum(times[name][1:]) < _TIMED_SECONDS:
                features = bvwc_jax.stream_features(pictures[name], [encoder])
                drain: Any = functools.partial(collections.deque, features, maxlen=0)
                times[name].append(timing.timed(drain)[0])
    return {
        name: round(1000 * float(np.median(seconds[1:])) / len(images), 2)
        for name, seconds in times.items()
    }


def _decoded(images: Any, encoder: Encoder) -> list[np.ndarray]:
    size = encoder.config.image
    return [
        bvwc_jax.read_image(
            x, max_side=size.max_side, min_side=size.min_side, color=encoder.needs_color
        )
        for x in images
    ]


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
