"""report.html: one file, with its pictures inside."""

import collections
from collections.abc import Iterable
from typing import Any

import numpy as np

from bvwc_jax.data.images import name_of
from bvwc_jax.data.inputs import shown
from bvwc_jax.evaluation import metrics
from bvwc_jax.evaluation.evaluate import Evaluation
from bvwc_jax.evaluation.explain import Explanation, explain_each
from bvwc_jax.files import PathLike
from bvwc_jax.models.model import Model
from bvwc_jax.pages import data_url, write_page
from bvwc_jax.progress import progress

_MISTAKES = 24
_PAIRS = 10
_IMAGES_PER_CLASS = 4
_WORDS_PER_CLASS = 6


def write_report(model: Model, evaluation: Evaluation, path: PathLike) -> None:
    """Writes the scores, confusions, worst mistakes and each class's telling words."""
    write_page(
        path,
        __package__,
        "report.html.jinja",
        {"percent": metrics.percent, "headlines": metrics.headlines},
        model=model,
        metrics=evaluation.metrics,
        pairs=_confused_pairs(evaluation.metrics),
        mistakes=_mistakes(model, evaluation),
        words=_words_by_class(model, evaluation),
    )


def _confused_pairs(figures: dict[str, Any]) -> list[tuple[int, Any, Any]]:
    pairs = [
        (count, figures["classes"][true], figures["classes"][guess])
        for true, row in enumerate(figures.get("confusion", []))
        for guess, count in enumerate(row)
        if count and true != guess
    ]
    return sorted(pairs, key=lambda pair: -pair[0])[:_PAIRS]


def _mistakes(model: Model, evaluation: Evaluation) -> list[dict[str, Any]]:
    dataset, scores = evaluation.dataset, evaluation.scores
    framing, runtime = model.encoder.framing, model.encoder.record.runtime
    present = dataset.targets > 0
    if "confusion" in evaluation.metrics:
        chosen = scores.argmax(1)[:, None] == np.arange(len(model.classes))
        badness = scores.max(1) - scores[present]
    else:
        chosen, badness = scores > 0, (-scores * dataset.targets).max(1)
    wrong = np.flatnonzero(np.any((chosen != present) & (dataset.targets != 0), 1))

    def names(row: np.ndarray) -> str:
        return (
            ", ".join(str(model.classes[c]) for c in np.flatnonzero(row)) or "nothing"
        )

    return [
        {
            "name": name_of(dataset.images[row], row),
            "truth": names(present[row]),
            "guess": names(chosen[row]),
            "url": data_url(shown(dataset.images[row], framing, runtime), "jpeg"),
        }
        for row in wrong[np.argsort(-badness[wrong])][:_MISTAKES]
    ]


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
