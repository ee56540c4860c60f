"""An experiment's results.json, which is also what lets it resume."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from bvwc_jax import Dataset, InputError, get_config
from bvwc_jax.mains import check_writable, flatten_config

Results = dict[str, Any]


def open_results(
    path: Path,
    config: ConfigDict,
    pipelines: Mapping[str, ConfigDict],
    dataset: Dataset,
    papers_data: bool,
) -> Results:
    """The results so far. Fails if they came from other settings or other data."""
    check_writable(path)
    protocol = {k: v for k, v in config.items() if k not in ("methods", "splits")}
    sizes = [Path(str(image)).stat().st_size for image in dataset.images]
    protocol["data"] = data_hash(dataset, sizes)
    protocol = json.loads(json.dumps(protocol))
    results = (
        read_results(path) if path.exists() else {"protocol": protocol, "methods": {}}
    )
    _require_same(path, results["protocol"], protocol)
    for method in config.methods:
        pipeline = pipelines[method.name]
        entry = results["methods"].setdefault(method.name, {"splits": {}})
        if entry["splits"]:
            _require_same(
                path,
                flatten_config(get_config(entry["config"])),
                flatten_config(pipeline),
            )
        entry["config"] = pipeline.to_dict()
        paper = method.paper if papers_data else {}
        entry["paper"] = {str(size): score for size, score in paper.items()}
    return results


def data_hash(dataset: Dataset, sizes: list[int]) -> str:
    """Tells data sets apart. Results files store it, so it must never change."""
    targets = np.ascontiguousarray(dataset.targets)
    labels = [targets.shape, hashlib.sha256(targets.data).hexdigest()]
    parts = [
        dataset.classes,
        labels,
        sizes,
        *([dataset.groups] if dataset.groups else []),
    ]
    return hashlib.sha256(json.dumps([1, parts]).encode()).hexdigest()[:24]


def read_results(path: Path) -> Results:
    """Reads a results file."""
    try:
        results = json.loads(path.read_text("utf-8"))
        return {
            **results,
            "protocol": results["protocol"],
            "methods": results["methods"],
        }
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged, or not an experiment's results."
        ) from None


def _require_same(path: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    for key, value in new.items():
        if old.get(key) != value and not key.startswith("runtime."):
            raise InputError(
                f"{path} holds results for {key}={old.get(key)}, not {value}. Use "
                "another --workdir."
            )
