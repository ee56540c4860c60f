"""An experiment's results.json and predictions. They never mix two runs."""

import csv
import io
import itertools
import json
import re
from pathlib import Path
from typing import Any

import bvwc_jax
from bvwc_jax import Dataset, InputError
from bvwc_jax.mains import spreadsheet_text, write_text
from experiments import log

Results = dict[str, Any]

RESULTS, _PREDICTIONS, _EARLIER = "results.json", "predictions", "earlier"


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


def cells(results: Results) -> dict[tuple[str, int, int], float]:
    """Each score, by its method, seed and training size."""
    return {
        (name, int(seed), int(size)): score
        for name, method in results["methods"].items()
        for seed, split in method["splits"].items()
        for size, score in split["scores"].items()
    }


def add(results: Results, dataset: Dataset, size: int, result: Any) -> None:
    """Enters one of the results of `run_splits`."""
    splits = results["methods"][result.config]["splits"]
    entry = splits.setdefault(str(result.split.seed), {"scores": {}, "training": {}})
    entry["scores"][str(size)] = round(100 * result.score, 4)
    entry["scores"] = dict(sorted(entry["scores"].items(), key=lambda x: int(x[0])))
    seconds = round(result.training_seconds + result.scoring_seconds)
    entry["training"][str(size)] = result.diagnostics | {"seconds": seconds}
    if dataset.multilabel:
        tested = dataset.select(result.split.test)
        rows = bvwc_jax.compute_metrics(result.scores, tested)["per_class"]
        entry["average_precision"] = {
            row["class"]: 100 * row["average_precision"]
            for row in rows
            if row["images"]
        }


def write_predictions(folder: Path, dataset: Dataset, size: int, result: Any) -> None:
    """A table of each test image's true classes, and its best class with the score."""
    tested, classes = dataset.select(result.split.test), list(map(str, dataset.classes))
    (table := csv.writer(text := io.StringIO())).writerow(
        ["path", "truth", "label", "score"]
    )
    for image, targets, scores in zip(
        tested.images, tested.targets, result.scores, strict=True
    ):
        truth = ", ".join(itertools.compress(classes, targets > 0))
        names = str(Path(str(image)).absolute()), truth, classes[scores.argmax()]
        table.writerow([*map(spreadsheet_text, names), f"{scores.max():.6f}"])
    method = re.sub(r"[^\w .,=()-]", lambda x: f"%{ord(x[0]):02X}", result.config)
    name = f"{method}_{size}_images_split_{result.split.seed}.csv"
    write_text(folder / _PREDICTIONS / name, text.getvalue(), "surrogateescape")


def set_apart(folder: Path) -> None:
    """Moves the results of another run to a numbered folder of their own."""
    places = (folder / _EARLIER / str(number) for number in itertools.count(1))
    (place := next(x for x in places if not x.exists())).mkdir(parents=True)
    for name in (RESULTS, _PREDICTIONS):
        if (folder / name).exists():
            (folder / name).rename(place / name)
    log.info("The results of other code, data or settings have moved to %s", place)
