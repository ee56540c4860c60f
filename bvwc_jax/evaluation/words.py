"""`show_words`, which draws the image patches that lie nearest to a model's words."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from PIL import Image

from bvwc_jax.core.errors import require, suggestion
from bvwc_jax.datasets.listing import Images, list_images
from bvwc_jax.descriptors.patches import DescribedImage
from bvwc_jax.encoder import steps
from bvwc_jax.encoder.encoder import PureEncoder, describe_each
from bvwc_jax.encoder.names import MAIN
from bvwc_jax.evaluation.explain import explain_each
from bvwc_jax.host.files import PathLike, replacing
from bvwc_jax.images.encoder_input import shown
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.model.encoder import Encoder, scan_for
from bvwc_jax.model.model import Model, as_encoder, as_model
from bvwc_jax.neighbors.exact import nearest_words
from bvwc_jax.runtime.plan import run_on

CREATOR = "bvwc words"
ORDERS = ("used", "telling")

_SIDE, _GAP, _MOST_SHOWN = 48, 2, 64
# A grey line round each patch, without which a white one would vanish.
_OUTLINE = 160


class VisualWords(NamedTuple):
    """What `show_words` gives. A notebook shows it as a picture.

    Attributes:
      words: [n] their numbers in the channel's codebook, the most used or telling
        first.
      captions: For each, its number and why it is shown.
      patches: [n, k, 48, 48, 3] uint8, the nearest first. Where a word has too few,
        the rest are white.
      sources: For each word, its patches as (image's index, top, left, side), in the
        pixels that the model reads.
    """

    words: np.ndarray
    captions: list[str]
    patches: np.ndarray
    sources: list[list[tuple[int, int, int, int]]]

    def __repr__(self) -> str:
        return "\n".join(self.captions)

    def save(self, path: PathLike) -> None:
        """Writes a PNG with a row for each word."""
        with replacing(path) as file:
            self._figure().savefig(file, format="png", metadata={"Software": CREATOR})

    def _repr_png_(self) -> bytes:
        self._figure().savefig(file := io.BytesIO(), format="png")
        return file.getvalue()

    def _figure(self) -> Any:
        from matplotlib.figure import Figure  # Slow to import.

        rows, columns, step = *self.patches.shape[:2], _SIDE + 2 * _GAP
        framed = np.full((rows, columns, step, step, 3), 255, np.uint8)
        outline, inside = slice(_GAP - 1, 1 - _GAP), slice(_GAP, -_GAP)
        for row, found in enumerate(map(len, self.sources)):
            framed[row, :found, outline, outline] = _OUTLINE
        framed[:, :, inside, inside] = self.patches
        size = 3.2 + columns * step / 100, 0.2 + rows * step / 100
        axes = Figure(size, 100, layout="constrained").subplots()
        axes.imshow(framed.swapaxes(1, 2).reshape(rows * step, columns * step, 3))
        # Dollar signs would be read as mathematics.
        captions = [text.replace("$", r"\$") for text in self.captions]
        axes.set_yticks(step * (np.arange(rows) + 0.5), captions, fontsize=8)
        axes.set(xticks=[], frame_on=False)
        axes.tick_params(length=0)
        return axes.figure


def show_words(
    model: Model | Encoder | PathLike,
    images: Images,
    *,
    channel: str = MAIN,
    order: str = "used",
    words: int = 12,
    patches: int = 10,
) -> VisualWords:
    """Finds the patches of these images that lie nearest to some of the words.

    Distances are taken where the words lie, so for BVWC after the projection. An image
    gives each word one patch at most.

    Args:
      model: A model or an encoder, or its file.
      images: As in `Model.predict`.
      channel: The name of one of the model's channels.
      order: "used" for the words that are nearest to the most patches. "telling" for
        those that add the most to the scores of the model's answers.
      words: How many words to show.
      patches: How many patches to show of each.

    Returns:
      The `words`, their `patches` and `sources`, and `save(path)` for the picture.

    Examples:
      >>> shown = bv.show_words("model.npz", "held_out", words=3, patches=5)
      >>> shown.patches.shape
      (3, 5, 48, 48, 3)
      >>> shown.save("words.png")
    """
    require(order in ORDERS, f"The order must be used or telling, not {order}.")
    require(
        min(words, patches) >= 1 and max(words, patches) <= _MOST_SHOWN,
        f"Ask for 1 to {_MOST_SHOWN} words, and 1 to {_MOST_SHOWN} patches of each.",
    )
    encoder = as_encoder(model)
    known = list(encoder.parts)
    require(
        channel in known,
        f"There is no channel {channel}. {suggestion(channel, known)}",
    )
    require(
        not encoder.preprocessing.precomputed, "LocalFeatures have no pixels to show."
    )
    require(
        not encoder.preprocessing.tiled,
        "A model with tiles has too many patches to show.",
    )
    readable = scan_for(encoder, list_images(images)).images
    nearest = _NearestPatches(len(encoder.parts[channel][1].words), patches)
    located = run_on(readable, _located, encoder, encoder.runtime, channel)
    for number, arrays in enumerate(located):
        nearest.add(number, *arrays)
    if order == "used":
        shares = nearest.uses / nearest.uses.sum()
        merits, notes = shares, [f"{share:.1%} of patches" for share in shares]
    else:
        merits, notes = _evidence(as_model(model), readable, channel)
    used = np.flatnonzero(nearest.uses)
    chosen = used[np.argsort(-merits[used], kind="stable")[:words]]
    sources = [nearest.of(word) for word in chosen]
    captions = [f"Word {word}: {notes[word]}" for word in chosen]
    return VisualWords(
        chosen, captions, _cut(encoder, readable, sources, patches), sources
    )


def _located(encoder: PureEncoder, image: Any, run: steps.Runner, name: str) -> Any:
    channel, vocabulary = encoder.parts[name]
    wanted = [(channel.descriptor, vocabulary.descriptor)]
    shared = channel.shared(describe_each(wanted, image, run)[0], run)
    return run(
        _nearest_word,
        channel.locate(shared, None, vocabulary, run),
        vocabulary.words,
        None,
    )


def _nearest_word(
    image: DescribedImage, located: steps.NearestWords, words: Array, _: None
) -> Any:
    points = image.patches.descriptors if located.points is None else located.points
    nearest = nearest_words(points, words, 1, count=image.count)
    return nearest.indices[:, 0], nearest.distances[:, 0], image.patches[1:]


class _NearestPatches:
    """Keeps for each word the nearest patches so far, and counts its uses."""

    def __init__(self, num_words: int, kept: int) -> None:
        self.uses = np.zeros(num_words, int)
        self._distances = np.full((num_words, kept), np.inf)
        self._sources = np.zeros((num_words, kept, 4), int)

    def add(
        self, image: int, owners: np.ndarray, distances: np.ndarray, patches: Any
    ) -> None:
        positions, sides, real = patches
        rows = np.flatnonzero(real)[np.argsort(distances[real], kind="stable")]
        self.uses += np.bincount(owners[rows], minlength=len(self.uses))
        words, firsts = np.unique(owners[rows], return_index=True)
        slots, rows = self._distances[words].argmax(1), rows[firsts]
        nearer = distances[rows] < self._distances[words, slots]
        words, slots, rows = words[nearer], slots[nearer], rows[nearer]
        corners = np.rint(positions[rows] - (sides[rows, None] + 1) / 2).clip(0)
        self._distances[words, slots] = distances[rows]
        numbers = np.full(len(rows), image)
        self._sources[words, slots] = np.column_stack([numbers, corners, sides[rows]])

    def of(self, word: int) -> list[Any]:
        order = np.argsort(self._distances[word])
        found = order[np.isfinite(self._distances[word, order])]
        return list(map(tuple, self._sources[word, found].tolist()))


def _evidence(
    model: Model, images: Sequence[ImageSource], channel: str
) -> tuple[np.ndarray, list[str]]:
    """Returns each word's largest mean contribution to a class, and a caption."""
    sizes = {
        name: len(arrays.words) for name, (_, arrays) in model.encoder.parts.items()
    }
    first = sum(list(sizes.values())[: list(sizes).index(channel)])
    totals, counts = (
        np.zeros((len(model.classes), sizes[channel])),
        np.zeros(len(model.classes)),
    )
    for why in explain_each(model, images, [None] * len(images)):
        in_channel = (why.words >= first) & (why.words < first + sizes[channel])
        column = model.classes.index(why.evidence_for)
        np.add.at(
            totals[column], why.words[in_channel] - first, why.contributions[in_channel]
        )
        counts[column] += 1
    means = totals / counts.clip(1)[:, None]
    best = zip(means.max(0), means.argmax(0), strict=True)
    return means.max(0), [f"{x:+.3f} for {str(model.classes[c])[:24]}" for x, c in best]


def _cut(
    encoder: Encoder, images: Sequence[Any], sources: list[list[Any]], most: int
) -> np.ndarray:
    patches = np.full((len(sources), most, _SIDE, _SIDE, 3), 255, np.uint8)
    for row, of_word in enumerate(sources):
        for column, (image, top, left, side) in enumerate(of_word):
            pixels = shown(images[image], encoder.preprocessing, encoder.runtime)
            picture = Image.fromarray(np.rint(255 * pixels).astype(np.uint8))
            patch = picture.convert("RGB").crop((left, top, left + side, top + side))
            patches[row, column] = np.asarray(patch.resize((_SIDE, _SIDE)))
    return patches
