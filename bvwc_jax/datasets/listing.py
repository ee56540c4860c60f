"""Lists the image files in folders, leaving out clutter and excluded files."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image

from bvwc_jax.core.errors import InputError, plural, require, some
from bvwc_jax.datasets.mask_detection import without_masks
from bvwc_jax.descriptors.patches import Patches
from bvwc_jax.descriptors.precomputed import LocalFeatures
from bvwc_jax.host.files import as_path
from bvwc_jax.host.progress import log
from bvwc_jax.images.array_checks import check_not_channel_first
from bvwc_jax.images.loading import ImageSource
from bvwc_jax.images.pixels import Picture

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".btf"}
    | {".webp", ".bmp", ".gif", ".pgm", ".ppm", ".pbm", ".pnm", ".jp2", ".j2k"}
    | {".avif", ".heic", ".heif", ".hif"}
)
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".bz2", ".7z", ".rar", ".zst")
# What operating systems and file servers keep among a user's files.
_CLUTTER = re.compile(
    r"\..*|__macosx|__pycache__|thumbs\.db|desktop\.ini|@eadir|@__thumb|[#@]recycle"
    r"|\$recycle\.bin|(?-i:RECYCLE[DR])|[#~]snapshot|@recently-snapshot|lost\+found"
    r"|_thumbs|_?thumbnails|system volume information"
    r"|network trash folder|temporary items",
    re.IGNORECASE | re.DOTALL,
)

Images = ImageSource | Iterable[ImageSource]
Globs = str | Sequence[str]


def is_image(path: PurePath) -> bool:
    """Whether its name is an image's."""
    return path.suffix.lower() in SUFFIXES


def folded(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def is_excluded(path: PurePath, exclude: Globs) -> bool:
    """Whether a glob matches the file's name, or a folder's, or a run of them."""
    parts = folded(path.as_posix()).split("/") if exclude else []
    for glob in [exclude] if isinstance(exclude, str) else exclude:
        wanted = [
            part for part in folded(glob).split("/") if part not in ("", ".", "**")
        ]
        for start in range(len(parts) - len(wanted) + 1) if wanted else ():
            if all(map(fnmatch.fnmatchcase, parts[start:], wanted)):
                return True
    return False


def check_not_archive(path: Path) -> None:
    """Refuses a file that holds a folder."""
    packed = path.suffix.lower() in _ARCHIVES
    require(not packed, f"{path} is an archive. Unpack it, and give the folder.")


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in order, without hidden files, bins and thumbnails."""
    found = sorted(
        entry for entry in folder.iterdir() if not _CLUTTER.fullmatch(entry.name)
    )
    stems = {item.stem for item in found if is_image(item)}

    def holds_thumbnails(x: Path) -> bool:  # By its name alone, it may be a class.
        named = x.name.lower() in ("thumb", "thumbs") and os.path.isdir(x)
        return named and any(inner.stem in stems for inner in x.iterdir())

    return [item for item in found if not (stems and holds_thumbnails(item))]


def walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file under a folder, in order, and each folder that cannot be listed."""
    real = folder.resolve()
    if real in ancestors:  # A link that leads back up.
        return
    try:
        listed = entries(folder)
    except OSError:
        yield folder  # Reading it fails for the same cause, as an unreadable file does.
        return
    for entry in listed:
        inner = os.path.isdir(entry)
        yield from walk(entry, ancestors | {real}) if inner else [entry]


def may_hold_image(found: Path) -> bool:
    """Whether a path from `walk` is an image or a folder that could not be listed."""
    return is_image(found) or os.path.isdir(found)


def find_images(
    folder: Path,
    exclude: Globs = (),
    top: Path | None = None,
    include_masks: bool = False,
    also: Collection[str] = (),
) -> list[Path]:
    """Every image under a folder. Globs match below `top`, or else below it.

    Files with the suffixes of `also` come after them.
    """
    files = list(walk(folder))
    if exclude:
        base = top or folder
        kept = [
            file for file in files if not is_excluded(file.relative_to(base), exclude)
        ]
        log.info("Excluded %s in %s", plural(len(files) - len(kept), "file"), folder)
        files = kept
    further = [file for file in files if file.suffix.lower() in also]
    files = [file for file in files if file.suffix.lower() not in also]
    if others := [file for file in files if not may_hold_image(file)]:
        count = plural(len(others), "non-image file")
        log.warning("Ignored %s: %s", count, some(others))
    images = list(filter(may_hold_image, files))
    return (images if include_masks else without_masks(images)) + further


def list_images(
    images: Images, *, exclude: Globs = (), include_masks: bool = False
) -> list[Any]:
    """Expands folders and stacks into single images, in the order that results have.

    Args:
      images: An image, a folder, a stack of arrays, or a list of images and folders.
        Arrays are RGB, which OpenCV's are not.
      exclude: Globs such as "*_mask.png" or "drafts", for files and folders.
      include_masks: Keep the files of a folder that are masks of its other images.

    Returns:
      A list of paths and arrays.

    Examples:
      >>> [path.name for path in bv.list_images("new")]
      ['leaf.jpg']
    """
    require(
        not isinstance(images, Patches),
        "Patches are not images. Wrap their descriptors in LocalFeatures.",
    )
    require(
        not isinstance(images, Mapping),
        "Give a list of images, not a dict. Its keys or its values may be one.",
    )
    raw = str | bytes | bytearray | os.PathLike
    if isinstance(images, raw | Image.Image | Picture | LocalFeatures):
        images = [images]
    elif hasattr(images, "shape"):
        array = np.asarray(images)
        if array.shape[1:] == (1,) and array.dtype.kind in "OU":
            array = array[:, 0]  # A table with one column of paths.
        single = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
        if not single:
            check_not_channel_first(array)
        images = [array] if single and array.dtype.kind in "biuf" else array
    listed: list[Any] = []
    for image in images:  # type: ignore[union-attr]
        if not isinstance(image, str | os.PathLike):
            listed.append(image)
        elif os.path.isdir(path := as_path(image)):
            if not (inside := find_images(path, exclude, None, include_masks)):
                raise InputError(f"There are no images in {image}.")
            listed += inside
        elif not is_excluded(path, exclude):
            check_not_archive(path)
            listed.append(image)
    return listed


def as_samples(images: Images) -> Images:
    """Makes a list of a stack of grey images, where labels show that it is a stack."""
    shape: Any = getattr(images, "shape", ())
    return list(np.asarray(images)) if len(shape) == 3 and shape[2] > 4 else images
