"""Runs a table or figure of the papers, and resumes it if it was interrupted.

    python -m experiments.classify --config=experiments/configs/bvwc_table1.py \\
        --data=PATH --workdir=DIR [--config.splits=1] [--config.codebook.size=1024]

Writes DIR/results.json after every step, and prints the table.
"""

import collections
import functools
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from ml_collections import ConfigDict

from bvwc_jax.cli import common
from bvwc_jax.configs.loading import get_config
from bvwc_jax.data import benchmarks
from bvwc_jax.errors import InputError, suggestion
from bvwc_jax.files import as_path, write_json
from bvwc_jax.pipeline.encode import Encoder, encode
from bvwc_jax.pipeline.scan import scan
from bvwc_jax.pipeline.stages import Stages
from bvwc_jax.progress import log
from experiments import machine, protocol, results_file, settings, tables, timing

FLAGS = flags.FlagValues()
_CONFIG = flags.DEFINE_string("config", None, "A file of experiments/configs.", FLAGS)
_DATA = flags.DEFINE_string("data", None, "The data set's folder.", FLAGS)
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
    "Only time each method's encoder, on an idle machine.",
    FLAGS,
)

_TIMED_IMAGES = 100
_TIMED_RUNS = 7
# An encoder that has had this long needs no more runs.
_TIMED_SECONDS = 12


def main(arguments: common.Arguments) -> None:
    """Runs the splits that results.json lacks."""
    config_path, data, workdir = common.require(_CONFIG, _DATA, _WORKDIR)
    config, pipelines = settings.load_experiment(config_path, arguments.overrides)
    wanted = _METHODS.value or list(pipelines)
    if unknown := [name for name in wanted if name not in pipelines]:
        raise InputError(
            f"Unknown method {unknown[0]}. {suggestion(unknown[0], pipelines)}"
        )
    if _DOWNLOAD.value:
        benchmarks.download(config.dataset, data)
    benchmark = protocol.Benchmark.read(config, data)
    path = as_path(workdir) / "results.json"
    results = results_file.open_results(path, config, pipelines, benchmark.dataset)
    chosen = {name: pipelines[name] for name in wanted}
    if _TIME.value:
        _time_encoders(benchmark, config, chosen, results, path)
    else:
        _run_splits(benchmark, config, chosen, results, path)
    print(tables.accuracy_table(results))


def _run_splits(
    benchmark: protocol.Benchmark,
    config: ConfigDict,
    pipelines: dict[str, ConfigDict],
    results: dict[str, Any],
    path: Path,
) -> None:
    counts = {method.name: config.splits or method.splits for method in config.methods}
    checked = False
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
        if not checked:
            scan(benchmark.dataset.images, next(iter(pending.values())))
            checked = True
        split, stages = benchmark.split(config, seed), Stages(path.parent)
        for finished in protocol.run_split(
            benchmark.dataset, split, pending, seed, stages, _MEMORY.value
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
    benchmark: protocol.Benchmark,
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
    learned = protocol.learn_encoders(
        benchmark.dataset,
        benchmark.split(config, seed),
        pipelines,
        seed,
        Stages(path.parent),
    )
    sample = images[:: -(-len(images) // _TIMED_IMAGES)]
    encoders = {name: encoder for name, (encoder, _) in learned.items()}
    for name, milliseconds in _milliseconds(sample, encoders).items():
        results["methods"][name]["encoding_ms"] = milliseconds
    results["encoding_machine"] = machine.describe()
    write_json(path, results)


def _milliseconds(images: Any, encoders: dict[str, Encoder]) -> dict[str, float]:
    """Per image, from decoded pixels to feature.

    The encoders take turns, so that a slow spell of the machine falls on all alike.
    """
    pictures = {name: scan(images, e.config).images for name, e in encoders.items()}
    times: dict[str, list[float]] = {name: [] for name in encoders}
    for _ in range(1 + _TIMED_RUNS):  # The first run compiles.
        for name, encoder in encoders.items():
            if sum(times[name][1:]) < _TIMED_SECONDS:
                features = encode(pictures[name], encoder)
                drain: Any = functools.partial(collections.deque, features, maxlen=0)
                times[name].append(timing.timed(drain)[0])
    return {
        name: round(1000 * float(np.median(seconds[1:])) / len(images), 2)
        for name, seconds in times.items()
    }


if __name__ == "__main__":
    common.run(main, FLAGS, __doc__)
