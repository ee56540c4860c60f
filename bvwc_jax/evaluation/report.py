"""report.html: one file, with its pictures inside."""

import collections
import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from bvwc_jax.data.images import name_of
from bvwc_jax.data.inputs import shown
from bvwc_jax.errors import InputError
from bvwc_jax.evaluation import metrics
from bvwc_jax.evaluation.crossval import Judges
from bvwc_jax.evaluation.curves import curves
from bvwc_jax.evaluation.evaluate import Evaluation
from bvwc_jax.evaluation.explain import Explanation, explain_each
from bvwc_jax.evaluation.overlay import tinted
from bvwc_jax.files import PathLike
from bvwc_jax.models.model import Model, calibrated
from bvwc_jax.pages import data_url, write_page
from bvwc_jax.progress import progress
from bvwc_jax.training import scoring

_MISTAKES = 24
_SIDE = 480
_PAIRS = 10
_IMAGES_PER_CLASS = 4
_WORDS_PER_CLASS = 6


def write_report(
    model: Model, evaluation: Evaluation, path: PathLike, judges: Judges | None = None
) -> None:
    """Writes the scores, curves, mistakes, doubtful labels and telling words.

    For cross-validation, `judges` has each fold's model, and `model` is the first.
    """
    figures, dataset, scores = evaluation
    multilabel, folded = "confusion" not in figures, judges is not None
    judges = judges or [(model, np.arange(len(dataset)))]
    probabilities = None
    if model.classifier.calibration is not None:
        probabilities = np.zeros_like(scores)
        for judge, rows in judges:
            probabilities[rows] = calibrated(judge, scores[rows])
    first = Evaluation(figures, dataset.select(judges[0][1]), scores[judges[0][1]])
    write_page(
        path,
        __package__,
        "report.html.jinja",
        {"percent": metrics.percent, "headlines": metrics.headlines},
        model=model,
        folded=folded,
        metrics=figures,
        notes=metrics.cautions(figures),
        curves=curves(
            dataset, scores, probabilities, multilabel, metrics.flagged_columns(model)
        ),
        pairs=_confused_pairs(figures),
        mistakes=_mistakes(judges, evaluation, multilabel),
        doubtful=_doubtful(model, evaluation, multilabel, folded),
        words=[] if model.normal_only else _words_by_class(model, first),
    )


def _confused_pairs(figures: dict[str, Any]) -> list[tuple[int, Any, Any]]:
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
    judges: Judges, evaluation: Evaluation, multilabel: bool
) -> list[dict[str, Any]]:
    _, dataset, scores = evaluation
    sizes, blamed = scoring.gaps(scores, dataset.targets, multilabel)
    worst = np.argsort(-sizes, kind="stable")[: min(_MISTAKES, np.sum(sizes > 0))]
    chosen = (
        scores > 0
        if multilabel
        else scores.argmax(1)[:, None] == np.arange(scores.shape[1])
    )
    cards = {}
    for model, own in judges:
        rows = np.intersect1d(worst, own)
        columns = (blamed[rows] * (not model.normal_only)).tolist()
        images = dataset.select(rows).images
        explained = explain_each(model, images, columns, scores[rows, columns].tolist())
        for row, why in zip(rows, explained, strict=True):
            cards[row] = {
                "name": name_of(dataset.images[row], row),
                "truth": _names(model, np.flatnonzero(dataset.targets[row] > 0)),
                "guess": _names(model, np.flatnonzero(chosen[row])),
                "url": data_url(why.pixels, side=_SIDE),
                "evidence": data_url(tinted(why), side=_SIDE),
                "explained": why.label,
            }
    return [cards[row] for row in worst]


def _doubtful(
    model: Model, evaluation: Evaluation, multilabel: bool, folded: bool
) -> list[dict[str, Any]]:
    """Of the training images: those of all folds, or those that the model noted."""
    _, dataset, scores = evaluation
    if folded:
        found = [
            (dataset.images[row], np.flatnonzero(dataset.targets[row] > 0), column)
            for row, column in scoring.doubtful_labels(
                scores, dataset.targets, multilabel
            )
        ]
    else:
        noted = model.encoder.record.kept_facts.get("doubtful", [])
        found = [(x["image"], x["labels"], x["likelier"]) for x in noted]
    framing, runtime, cards = model.encoder.framing, model.encoder.record.runtime, []
    for image, labels, column in found:
        url = None
        with contextlib.suppress(InputError):  # A training image need not be here.
            url = data_url(shown(image, framing, runtime), side=_SIDE)
        likelier = ("not " if column in labels else "") + _names(model, [column])
        cards.append(
            {
                "name": name_of(image),
                "truth": _names(model, labels),
                "guess": likelier,
                "url": url,
            }
        )
    return cards


def _words_by_class(
    model: Model, evaluation: Evaluation
) -> list[tuple[Any, list[Any]]]:
    dataset, scores = evaluation.dataset, evaluation.scores
    result = []
    for index, name in enumerate(progress(model.classes, "Finding telling words")):
        members = np.flatnonzero(dataset.targets[:, index] > 0)
        best = members[np.argsort(-scores[members, index])][:_IMAGES_PER_CLASS]
        explanations = explain_each(
            model,
            dataset.select(best).images,
            [index] * len(best),
            scores[best, index].tolist(),
        )
        result.append((name, telling_words(explanations)))
    return result


def telling_words(explanations: Iterable[Explanation]) -> list[dict[str, Any]]:
    """The words that add most to the scores, each with its best patch of each image."""
    totals: dict[int, float] = collections.defaultdict(float)
    explained = list(explanations)
    for each in explained:
        placed = each.words >= 0
        sums = np.bincount(each.words[placed], each.contributions[placed])
        for index in np.flatnonzero(sums):
            totals[int(index)] += sums[index] / len(explained)

    def patches(word: int) -> list[str]:
        urls = []
        for each in explained:
            parts = np.where(each.words == word, each.contributions, 0).sum(1)
            if parts.max() > 0:
                top, left, side = each.boxes[parts.argmax()]
                urls.append(
                    data_url(each.pixels[top : top + side, left : left + side], "png")
                )
        return urls

    best = sorted(totals, key=lambda word: -totals[word])[:_WORDS_PER_CLASS]
    return [
        {"word": word, "adds": totals[word], "patches": patches(word)}
        for word in best
        if totals[word] > 0
    ]
