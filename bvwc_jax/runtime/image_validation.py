"""Reads and checks every image, so that all faults are known before the long work."""

import collections
import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import InputError, plural, require, some
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.encoder.encoder import PureEncoder
from bvwc_jax.encoder.preprocessing import COLORLESS, GREY, Preprocessing
from bvwc_jax.host.progress import log, progress
from bvwc_jax.images.encoder_input import read_input
from bvwc_jax.images.loading import ImageSource, name_of
from bvwc_jax.images.perceptual_hash import hash_of
from bvwc_jax.images.pixels import Picture
from bvwc_jax.images.ranges import Extent, common_range
from bvwc_jax.runtime import parallel

# Enough for a few hundred large photos to be decoded only once.
_KEPT_BYTES = 1 << 27
_THUMBNAIL = (16, 16)
_FLAT = 0.02
# Where the range is guessed, this little contrast says that the guess may be wrong.
_NARROW = 0.1
_WARNINGS = {
    "more_pages": "Only the first page is used of {}",
    "more_bands": "A band besides grey, RGB and alpha is left out of {}",
    "bad_metadata": "Damaged metadata, such as EXIF, is ignored in {}",
    "invisible": "Transparency is laid over white, which leaves almost no contrast in "
    "{}. Save such images on a dark background.",
    "narrow": "Little contrast in {}. If their range was guessed wrongly, set {range}.",
    "clipped": "Much is cut to black or white in {}. To keep it, set {range}.",
    "outside": "The values of {} leave the range that was learned in training, {own}, "
    "and are cut to it. To keep them, train with {range}.",
    "grey": GREY.format(" in {}"),
    "flat": "Almost no contrast in {}",
}


class ImageStatistics(NamedTuple):
    """The sizes of the training images, the share with colour, and their range."""

    sizes: Sequence[Sequence[int]]
    colorful_share: float
    value_range: tuple[float, ...] = ()

    @property
    def longer_side(self) -> float:
        """The median of the images' longer sides, before resizing."""
        return float(np.median(np.max(self.sizes, 1)))


class Scan(NamedTuple):
    """The readable images, and what is wrong with the others.

    Attributes:
      rows: The indices of the readable images.
      images: Those images. The first few may already be decoded.
      names: What to call them.
      hashes: The hashes of their pixels as the model sees them, so a renamed copy
        matches.
      identities: Equal for copies of one image. Blank images are not copies.
      skipped: "name: cause" for each of the others.
      colorful: How many have colour, if it is read.
      sizes: Each one's (height, width) before resizing.
      thumbnails: Small squares of their grey pixels, if they were hashed.
      detail_hashes: The perceptual hashes of their fine detail, if they were hashed.
      blank: Whether each has almost no contrast.
      value_range: One (black, white) for those that are not 8-bit, if they need one.
    """

    rows: list[int]
    images: list[ImageSource]
    names: list[str]
    hashes: list[str]
    identities: list[str | int]
    skipped: list[str]
    colorful: int
    sizes: list[Sequence[int]]
    thumbnails: list[np.ndarray | None]
    detail_hashes: list[Any]
    blank: list[bool]
    value_range: tuple[float, ...]

    @property
    def statistics(self) -> "ImageStatistics":
        """The facts about the images from which the automatic settings follow."""
        share = self.colorful / len(self.rows)
        return ImageStatistics(self.sizes, share, self.value_range)

    def select(self, rows: np.ndarray) -> "Scan":
        """Returns the scan of the readable images at these indices."""
        lists = {
            key: value
            for key, value in self._asdict().items()
            if isinstance(value, list)
        }
        del lists["skipped"]
        selected: Any = {
            key: [items[row] for row in rows] for key, items in lists.items()
        }
        colorful = self.colorful * len(rows) // len(self.rows)
        return self._replace(colorful=colorful, **selected)


class ImageValidator(Sequence[Any]):
    """A sequence of images that checks each one as it is read.

    An unreadable image is recorded, and a blank stands in for it.
    """

    def __init__(
        self,
        images: Sequence[ImageSource],
        preprocessing: Preprocessing,
        runtime: Runtime,
        hashed: bool = False,
    ) -> None:
        parallel.on_cpu()  # Fails after a fork, before anything can hang.
        require(len(images), "There are no images.")
        self._images, self._preprocessing, self._hashed = images, preprocessing, hashed
        self._runtime, self._wants_color = (
            runtime,
            preprocessing.color and preprocessing.colorful,
        )
        self.results: dict[int, _Findings] = {}
        self._decoded: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, row: Any) -> Any:
        source, width = self._images[row], self._preprocessing.precomputed
        try:
            image = read_input(source, self._preprocessing, self._runtime)
        except InputError as error:
            self.results[row] = _Findings(fault=str(error))
            if width:
                return LocalFeatures(np.empty((0, width)), np.empty((0, 2)), (1, 1))
            return Picture(np.zeros((1, 1), np.float32))
        inspect: Any = _of_features if width else _of_picture
        if self._wants_color and isinstance(source, np.ndarray | jax.Array):
            image = image.noting(grey=source.shape[2:] in ((), (1,)))
        self.results[row] = inspect(image, self._hashed)
        return image

    def resizing(self, preprocessing: Preprocessing, scanned: Scan) -> "ImageValidator":
        """Returns a validator for another size, which rereads only what changes."""
        again = ImageValidator(self._images, preprocessing, self._runtime, self._hashed)
        for row, image, size in zip(
            scanned.rows, scanned.images, scanned.sizes, strict=True
        ):
            same = preprocessing.shape(*size) == self._preprocessing.shape(*size)
            if (
                same
                and row in self.results
                and preprocessing.margin == self._preprocessing.margin
            ):
                again.results[row], again._decoded[row] = self.results[row], image
        return again

    def finish(
        self, skip_unreadable: bool, across_hosts: bool = False, spare_bytes: float = 0
    ) -> Scan:
        """Reads the remaining images, logs any warnings, and returns the `Scan`.

        It keeps up to `spare_bytes` of decoded images in memory.
        """
        scanned = self.survey(skip_unreadable, across_hosts, spare_bytes)
        self.report()
        return scanned

    def through(
        self, work: Callable[[Any], Any], encoder: PureEncoder, skip_unreadable: bool
    ) -> Iterator[Any]:
        """Yields the results of `work(images)` for the readable images.

        Afterwards `scan` holds the findings. Each file is read once, but before slow
        work all files are checked first.
        """
        if encoder.is_slow:
            self.scan = self.finish(skip_unreadable)
            yield from work(self.scan.images)
            return
        with contextlib.closing(work(self)) as results:
            for row, result in enumerate(results):
                if not self.results[row].fault:
                    yield result
                elif not skip_unreadable:
                    break
        self.scan = self.finish(skip_unreadable)

    def report(self) -> None:
        """Warns of what the `survey` has found."""
        if skipped := _faults(self._named):
            log.warning("Skipping %s", _listed(skipped))
        _warn(self._named, self._preprocessing)

    def survey(
        self, skip_unreadable: bool, across_hosts: bool = False, spare_bytes: float = 0
    ) -> Scan:
        """As `finish`, but with no warnings."""
        share = parallel.host_share(len(self)) if across_hosts else range(len(self))
        rest = [row for row in share if row not in self.results]
        loaded = [
            self._decoded.get(row, image) for row, image in enumerate(self._images)
        ]
        room = max(spare_bytes, _KEPT_BYTES) - sum(map(_bytes, self._decoded.values()))
        read = parallel.thread_map(self.__getitem__, rest, self._runtime.threads)
        shown = progress(read, "Checking images", len(rest))
        for row, image in zip(rest, shown, strict=True):
            room -= _bytes(image)
            loaded[row] = image if room >= 0 else loaded[row]
        results = [self.results[row] for row in share]
        results = parallel.gather_lists(results) if across_hosts else results
        named = [
            (name_of(self._images[row], row), result)
            for row, result in enumerate(results)
        ]
        self._named = named
        if skipped := _faults(named):
            require(len(skipped) < len(self), f"Cannot read {_listed(skipped)}")
            advice = "Mend or remove them, or give the command --skip_unreadable."
            require(skip_unreadable, f"Cannot read {_listed(skipped)}\n{advice}")
        good = {row: result for row, result in enumerate(results) if not result.fault}
        return Scan(
            list(good),
            [loaded[row] for row in good],
            [named[row][0] for row in good],
            [value.digest for value in good.values()],
            [value.digest if value.contrast else row for row, value in good.items()],
            skipped,
            sum(result.colorful for result in results),
            [value.size for value in good.values()],
            [value.thumbnail for value in good.values()],
            [value.detail_hash for value in good.values()],
            [value.contrast < _FLAT for value in good.values()],
            common_range([value.extent for value in good.values() if value.extent]),
        )


def scan(
    images: Sequence[ImageSource],
    preprocessing: Preprocessing,
    runtime: Runtime,
    *,
    skip_unreadable: bool = False,
) -> Scan:
    """Raises one `InputError` that names every unreadable image, or skips them.

    A few hundred decoded images are kept. They are not hashed.
    """
    return ImageValidator(images, preprocessing, runtime).finish(skip_unreadable)


def _warn(named: list[tuple[str, "_Findings"]], preprocessing: Preprocessing) -> None:
    names = collections.defaultdict(list)
    for name, findings in named:
        notes = list(findings.notes)
        if findings.contrast < _FLAT and "transparent" in notes:
            notes.append("invisible")
        elif (
            findings.contrast < _NARROW
            and findings.extent
            and findings.extent.low < findings.extent.high
        ):
            notes.append("narrow")
        elif findings.contrast < _FLAT:
            notes.append("flat")
        for note in notes:
            names[note].append(name)
    # One range serves all images, so it must hold the values of all.
    values = [value for _, findings in named for value in (findings.extent or ())[:2]]
    values += (
        preprocessing.value_range
        if preprocessing.range_learned
        else ()
        if values
        else (0,)
    )
    advice = f"image.range={min(values):.10g},{max(values):.10g}"
    for note, message in _WARNINGS.items():
        if note in names:
            learned = " to ".join(
                f"{value:.10g}" for value in preprocessing.value_range
            )
            log.warning(
                "%s", message.format(some(names[note]), range=advice, own=learned)
            )


class _Findings(NamedTuple):
    digest: str = ""
    contrast: float = 1.0
    colorful: bool = False
    extent: Extent | None = None
    notes: Sequence[str] = ()
    size: Sequence[int] = (0, 0)
    thumbnail: np.ndarray | None = None
    detail_hash: np.ndarray | None = None
    fault: str = ""


def _bytes(image: LocalFeatures | Picture) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(image))


def _digest(*values: np.typing.ArrayLike) -> str:
    arrays = list(map(np.asarray, values))
    parts = [str(arrays[0].shape).encode(), *(x.tobytes() for x in arrays)]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def _of_features(image: LocalFeatures, hashed: bool) -> _Findings:
    digest = _digest(image.descriptors, image.positions, image.size)
    return _Findings(digest, size=np.ceil(image.size).astype(int).tolist())


def _of_picture(picture: Picture, hashed: bool) -> _Findings:
    def levels(pixels: np.ndarray) -> np.ndarray:
        return (pixels * 65535 + 0.5).astype(np.uint16)

    pixels, chroma, stored, notes, size = picture
    colorful = chroma is not None and bool(max(chroma.max(), -chroma.min()) > COLORLESS)
    contrast = 1.0 if colorful else round(float(pixels.max() - pixels.min()), 5)
    inspected = _Findings("", contrast, colorful, stored, notes, size or pixels.shape)
    if not hashed:
        return inspected
    tints = [] if chroma is None else [np.rint(chroma * 32767).astype(np.int16)]
    small = Image.fromarray(pixels).resize(_THUMBNAIL, Image.Resampling.BILINEAR)
    return inspected._replace(
        digest=_digest(levels(pixels), *tints),
        thumbnail=levels(np.asarray(small)),
        detail_hash=hash_of(pixels),
    )


def _faults(named: list[tuple[str, _Findings]]) -> list[str]:
    return [f"{name}: {findings.fault}" for name, findings in named if findings.fault]


def _listed(faults: list[str]) -> str:
    return plural(len(faults), "image") + ":\n  " + "\n  ".join(faults)
