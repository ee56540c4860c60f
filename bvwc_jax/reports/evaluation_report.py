"""Writes report.html, with the scores, curves, mistakes and most telling words."""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bvwc_jax.core.errors import InputError
from bvwc_jax.core.types import JsonObject
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.evaluation import metrics
from bvwc_jax.evaluation.evaluate import Evaluation
from bvwc_jax.evaluation.explain import Explanation, explain_each
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import progress
from bvwc_jax.images.encoder_input import shown
from bvwc_jax.images.loading import name_of
from bvwc_jax.model.model import Model
from bvwc_jax.reports.curves import curves
from bvwc_jax.reports.overlay import tinted
from bvwc_jax.reports.pages import data_url, write_page
from bvwc_jax.training import scoring
from bvwc_jax.training.fold_models import FoldModel, in_row_order

_MISTAKES, _CAUGHT = 24, 12
_SIDE = 480
_PAIRS = 10
_IMAGES_PER_CLASS = 4
_WORDS_PER_CLASS = 6


def write_report(
    model: Model,
    evaluation: Evaluation,
    path: PathLike,
    folds: Sequence[FoldModel] = (),
) -> None:
    """Writes the scores, curves, mistakes, suspect labels and telling words.

    For cross-validation, `model` is that of the first of the `folds`.
    """
    figures, dataset, scores = evaluation
    multilabel = "confusion" not in figures
    done = folds or [FoldModel(np.arange(len(dataset)), model, scores)]
    stated: list[Any] = [(x.rows, x.model.head.probabilities(x.scores)) for x in done]
    probabilities = None if stated[0][1] is None else in_row_order(stated)
    first = dataset.select(done[0].rows)
    write_page(
        path,
        __package__,
        "report.html.jinja",
        {"percent": metrics.percent, "headlines": metrics.headlines},
        model=model,
        folded=bool(folds),
        metrics=figures,
        notes=metrics.cautions(figures),
        curves=curves(dataset, scores, probabilities, multilabel, model.head.flagged),
        pairs=_confused_pairs(figures),
        mistakes=_mistakes(done, evaluation, multilabel),
        caught=_caught(model, evaluation) if model.head.gives_maps else [],
        suspects=_suspects(model, evaluation, multilabel, bool(folds)),
        words=_words_by_class(model, first, done[0].scores),
    )


def _confused_pairs(figures: JsonObject) -> list[tuple[int, Any, Any]]:
    pairs = [
        (count, figures["classes"][true], figures["classes"][guess])
        for true, row in enumerate(figures.get("confusion", []))
        for guess, count in enumerate(row)
        if count and true != guess
    ]
    return sorted(pairs, key=lambda pair: -pair[0])[:_PAIRS]


def _names(model: Model, columns: Iterable[int]) -> str:
    return ", ".join(str(model.classes[c]) for c in columns) or "nothing"


def _mistakes(
    done: Sequence[FoldModel], evaluation: Evaluation, multilabel: bool
) -> list[JsonObject]:
    (_, dataset, scores), cards = evaluation, {}
    sizes, blamed = scoring.gaps(scores, dataset.targets, multilabel)
    worst = np.argsort(-sizes, kind="stable")[: min(_MISTAKES, np.sum(sizes > 0))]
    for fold_rows, model, *_ in done:
        rows = np.intersect1d(worst, fold_rows)
        columns = list(map(model.head.scored_by, blamed[rows].tolist()))
        explained = explain_each(model, dataset.select(rows).images, columns)
        for row, why in zip(rows, explained, strict=True):
            above = np.flatnonzero(scores[row] > 0)
            guess = above if multilabel else model.head.answers(scores[row])
            cards[row] = {
                "name": name_of(dataset.images[row], row),
                "truth": _names(model, np.flatnonzero(dataset.targets[row] > 0)),
                "guess": _names(model, guess),
                **_pictures(why),
                "explained": why.label,
            }
    return [cards[row] for row in worst]


def _caught(model: Model, evaluation: Evaluation) -> list[JsonObject]:
    """Returns cards for some caught defects, from the surest to the least sure."""
    _, dataset, scores = evaluation
    rows = np.argsort(-scores[:, 0], kind="stable")
    rows = rows[(scores[rows, 0] > 0) & (dataset.targets[rows, 0] > 0)]
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _CAUGHT), dtype=int)]
    explained = explain_each(model, dataset.select(rows).images, [0] * len(rows))
    return [
        _pictures(why) | {"name": name_of(dataset.images[row], row), "score": why.score}
        for row, why in zip(rows, explained, strict=True)
    ]


def _pictures(why: Explanation) -> JsonObject:
    pictures = {"url": why.pixels, "evidence": tinted(why)}
    return {name: data_url(picture, side=_SIDE) for name, picture in pictures.items()}


def _suspects(
    model: Model, evaluation: Evaluation, multilabel: bool, folded: bool
) -> list[JsonObject]:
    """Returns cards for the training images whose labels may be wrong."""
    _, dataset, scores = evaluation
    if folded:
        present = dataset.targets > 0
        rows = scoring.suspect_labels(scores, dataset.targets, multilabel)
        found = [(dataset.images[i], np.flatnonzero(present[i]), c) for i, c in rows]
    else:
        diagnostics = model.record.training.get("doubtful", [])
        found = [(x["image"], x["labels"], x["likelier"]) for x in diagnostics]
    preprocessing, runtime, cards = (
        model.encoder.preprocessing,
        model.encoder.runtime,
        [],
    )
    for image, labels, column in found:
        url = None
        with contextlib.suppress(InputError):  # A training image need not be here.
            url = data_url(shown(image, preprocessing, runtime), side=_SIDE)
        likelier = ("not " if column in labels else "") + _names(model, [column])
        card = {"name": name_of(image), "truth": _names(model, labels), "url": url}
        cards.append(card | {"guess": likelier})
    return cards


def _words_by_class(
    model: Model, dataset: Dataset, scores: np.ndarray
) -> Iterator[tuple[Any, list[Any]]]:
    for index, name in enumerate(progress(model.classes, "Finding telling words")):
        members = np.flatnonzero(dataset.targets[:, index] > 0)
        best = members[np.argsort(-scores[members, index])][:_IMAGES_PER_CLASS]
        images = dataset.select(best).images
        yield name, telling_words(explain_each(model, images, [index] * len(best)))


def telling_words(explanations: Iterable[Explanation]) -> list[JsonObject]:
    """The words that add most to the scores, each with its best patch of each image."""
    totals: dict[int, float] = collections.defaultdict(float)
    explained = list(explanations)
    for explanation in explained:
        placed = explanation.words >= 0
        sums = np.bincount(explanation.words[placed], explanation.contributions[placed])
        for index in np.flatnonzero(sums):
            totals[int(index)] += sums[index] / len(explained)

    def patches(word: int) -> list[str]:
        urls = []
        for explanation in explained:
            parts = np.where(
                explanation.words == word, explanation.contributions, 0
            ).sum(1)
            if parts.max() > 0:
                top, left, side = explanation.boxes[parts.argmax()]
                patch = explanation.pixels[top : top + side, left : left + side]
                urls.append(data_url(patch, "png"))
        return urls

    best = sorted(totals, key=lambda word: -totals[word])[:_WORDS_PER_CLASS]
    return [
        {"word": word, "adds": totals[word], "patches": patches(word)}
        for word in best
        if totals[word] > 0
    ]
