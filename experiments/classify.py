"""Runs a table or figure of the papers, and resumes it if it was interrupted.

    python -m experiments.classify --config=experiments/configs/bvwc_table1.py \\
        --data=PATH --workdir=DIR [--config.splits=1] [--config.codebook.size=1024]

Writes DIR/results.json after every step, and prints the table. For a labelled folder
of your own, add --config.dataset=own and --config.train_sizes=N.
"""

import collections
import functools
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from ml_collections import ConfigDict
from tqdm import tqdm

import bvwc_jax
from bvwc_jax import Encoder, InputError, get_config, mains
from bvwc_jax.mains import suggestion, write_json
from experiments import log, machine, protocol, results_file, settings, tables, timing
from experiments.datasets import Benchmark

FLAGS = flags.FlagValues()
_CONFIG = flags.DEFINE_string("config", None, "A file of experiments/configs.", FLAGS)
_DATA = flags.DEFINE_string("data", None, "The data set's folder or manifest.", FLAGS)
_WORKDIR = flags.DEFINE_string("workdir", None, "For results and caches.", FLAGS)
_METHODS = flags.DEFINE_multi_string(
    "method", None, "Run only this method. Can be repeated.", FLAGS
)
_DOWNLOAD = flags.DEFINE_bool("download", False, "Fetch the data into --data.", FLAGS)
_MEMORY = flags.DEFINE_float(
    "memory_gb",
    2.0,
    "Room for features. More lets more methods share a pass.",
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
    """Runs the splits that results.json lacks."""
    config_path, data, workdir = mains.require(_CONFIG, _DATA, _WORKDIR)
    config, pipelines = settings.load_experiment(config_path, arguments.overrides)
    wanted = _METHODS.value or list(pipelines)
    if unknown := [name for name in wanted if name not in pipelines]:
        raise InputError(
            f"Unknown method {unknown[0]}. {suggestion(unknown[0], pipelines)}"
        )
    if _DOWNLOAD.value:
        bvwc_jax.download_benchmark(config.dataset, data)
    benchmark = Benchmark.read(config, data)
    path = Path(workdir).expanduser() / "results.json"
    results = results_file.open_results(
        path, config, pipelines, benchmark.dataset, benchmark.is_papers
    )
    chosen = {name: pipelines[name] for name in wanted}
    if _TIME.value:
        _time_encoders(benchmark, config, chosen, results, path)
    else:
        for method in config.methods:
            if not (method.splits or _METHODS.value):
                del chosen[method.name]
        _run_splits(benchmark, config, chosen, results, path)
    print(tables.accuracy_table(results))


def _run_splits(
    benchmark: Benchmark,
    config: ConfigDict,
    pipelines: dict[str, ConfigDict],
    results: dict[str, Any],
    path: Path,
) -> None:
    counts = {x.name: config.splits or x.splits or 1 for x in config.methods}
    peers = {method.name: method.peer for method in config.methods}
    unchecked = benchmark.dataset.images
    for index in range(max(counts.values())):
        seed, started = config.first_seed + index, time.perf_counter()
        pending = {
            name: pipeline
            for name, pipeline in pipelines.items()
            if index < counts[name]
            and str(seed) not in results["methods"][name]["splits"]
        }
        if not pending:
            continue
        split = benchmark.split(config, seed)
        if unchecked:
            # An unreadable test image should not surface after an hour's training.
            for image in tqdm(unchecked, "Checking images", leave=False, delay=2):
                bvwc_jax.read_image(image)
            unchecked = []
        for finished in protocol.run_split(
            benchmark.dataset, split, pending, seed, path.parent, _MEMORY.value, peers
        ):
            for name, result in finished.items():
                log.info("Split %d, %s: %s", seed, name, result["scores"])
                results["methods"][name]["splits"][str(seed)] = result
            results["machine"] = machine.describe()
            write_json(path, results)
        log.info(
            "Split %d took %.0f s; peak memory %.1f GB",
            seed,
            time.perf_counter() - started,
            machine.peak_gigabytes(),
        )


def _time_encoders(
    benchmark: Benchmark,
    config: ConfigDict,
    pipelines: dict[str, ConfigDict],
    results: dict[str, Any],
    path: Path,
) -> None:
    seed, images = config.first_seed, benchmark.dataset.images
    for name, pipeline in pipelines.items():  # With the first split's choices.
        first = results["methods"][name]["splits"].get(str(seed), {})
        chosen = first.get("diagnostics", {}).get("chosen")
        pipelines[name] = get_config(pipeline, chosen)
    encoders = protocol.learn_encoders(
        benchmark.dataset,
        benchmark.split(config, seed),
        pipelines,
        seed,
        path.parent,
    )
    sample = images[:: -(-len(images) // _TIMED_IMAGES)]
    for entry in results["methods"].values():  # Another run's are not comparable.
        entry.pop("encoding_ms", None)
    for name, milliseconds in _milliseconds(sample, encoders).items():
        results["methods"][name]["encoding_ms"] = milliseconds
    results["encoding_machine"] = machine.describe()
    write_json(path, results)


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
