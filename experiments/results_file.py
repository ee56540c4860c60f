"""An experiment's results.json, which is also what lets it resume."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from bvwc_jax.configs.loading import flatten, get_config
from bvwc_jax.data.dataset import Dataset
from bvwc_jax.errors import InputError
from bvwc_jax.files import check_writable
from bvwc_jax.pipeline.stages import fingerprint

Results = dict[str, Any]


def open_results(
    path: Path,
    config: ConfigDict,
    pipelines: Mapping[str, ConfigDict],
    dataset: Dataset,
) -> Results:
    """The results so far. Fails if they came from other settings or other data."""
    check_writable(path)
    protocol = {k: v for k, v in config.items() if k not in ("methods", "splits")}
    sizes = [Path(str(image)).stat().st_size for image in dataset.images]
    protocol["data"] = fingerprint(dataset.classes, dataset.targets, sizes)
    protocol = json.loads(json.dumps(protocol))
    results = (
        read_results(path) if path.exists() else {"protocol": protocol, "methods": {}}
    )
    _require_same(path, results["protocol"], protocol)
    for method in config.methods:
        pipeline = pipelines[method.name]
        entry = results["methods"].setdefault(method.name, {"splits": {}})
        if entry["splits"]:
            _require_same(path, flatten(get_config(entry["config"])), flatten(pipeline))
        entry["config"] = pipeline.to_dict()
        entry["paper"] = {str(size): score for size, score in method.paper.items()}
    return results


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
