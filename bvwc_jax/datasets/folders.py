"""Finds the splits and classes of a data set in the names of its folders and files."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from bvwc_jax.core.errors import InputError, plural, require, some
from bvwc_jax.datasets import listing
from bvwc_jax.datasets.dataset import Dataset
from bvwc_jax.datasets.listing import Globs
from bvwc_jax.host.progress import log

_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_GENERAL = "(?:images?|imgs?|pictures?|pics?|photos?|data|sets?|files?)*"
_GENERAL_NAME = re.compile(_GENERAL, re.IGNORECASE)
_JOINED = re.compile(
    f"({_GENERAL})(train(?:ing)?|val(?:id|idation)?|test(?:ing)?|eval(?:uation)?)({_GENERAL})"
)


def split_named(name: str) -> str | None:
    """Which of train, val and test a word means, if any."""
    return next((s for s, words in _SPLITS.items() if name.lower() in words), None)


def _split_within(name: str) -> tuple[str | None, str]:
    """Returns the split that a word of the name means, and the name's other words."""
    if joined := _JOINED.fullmatch(name.lower()):  # As in trainset.
        return split_named(joined[2]) or "val", joined[1] + joined[3]
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    split = next(filter(None, map(split_named, words)), None)
    return split, "".join(word.lower() for word in words if not split_named(word))


def _entries(folder: Path) -> list[Path]:
    try:
        return listing.entries(folder)
    except OSError:  # `walk` hands such a folder on, to be named as unreadable.
        return []


def _subfolders(folder: Path) -> list[Path]:
    return list(filter(os.path.isdir, _entries(folder)))


def split_folders(root: Path) -> dict[str, Path]:
    """The root's train, val and test folders, if it is divided in that way."""
    folders = _subfolders(root)
    by_split = {split: f for f in folders if (split := split_named(f.name))}
    # Beside "bus" and "car", a lone "train" is a class.
    if len(by_split) >= min(2, len(folders)):
        return by_split
    named = {f: _split_within(f.name) for f in folders}
    by_split = {split: folder for folder, (split, _) in named.items() if split}
    if len(by_split) < 2 or "train" not in by_split:
        return {}
    # "train station" and "test tube" are classes; Train_Images and Test_Images are not.
    rests = {named[folder][1] for folder in by_split.values()}
    general = all(re.fullmatch(_GENERAL, rest) for rest in rests)
    alike = general or (len(rests) == 1 and len(by_split) == len(folders))
    return by_split if alike or len(_subfolders(by_split["train"])) > 1 else {}


def of_split_folder(images: set[Path], split: str) -> set[Path]:
    """Returns the images of one split, if these lie in train and test folders."""
    parts = {image: Path(os.path.abspath(image)).parent.parts for image in images}
    if not (top := os.path.commonprefix(list(parts.values()))):
        return images
    names = {image: "".join(part[len(top) :][:1]) for image, part in parts.items()}
    found, listed = split_folders(Path(*top)), set(names.values())
    splits = {key: folder for key, folder in found.items() if folder.name in listed}
    if len(splits) < 2:
        return images
    held = " and ".join(folder.name for folder in splits.values())
    require(split in splits, f"The table lists {held}, but no {split} folder.")
    log.info("The data is divided into splits: reading only %s", splits[split])
    return {image for image, name in names.items() if name == splits[split].name}


def _has_images(folder: Path, exclude: Globs) -> bool:
    images = filter(listing.may_hold_image, listing.walk(folder))
    return not all(
        listing.is_excluded(image.relative_to(folder.parent), exclude)
        for image in images
    )


def unwrapped(root: Path, classes: Collection[str] = (), exclude: Globs = ()) -> Path:
    """Descends through single wrapper folders, such as unpacking an archive leaves."""
    while not any(map(listing.is_image, _entries(root))):
        filled = (
            subfolder
            for subfolder in _subfolders(root)
            if _has_images(subfolder, exclude)
        )
        inner, second = next(filled, None), next(filled, None)
        if not inner or second or inner.name in classes or not _subfolders(inner):
            break
        if split_named(inner.name) not in (None, _split_within(root.name)[0]):
            break  # A lone test folder must not be read as the training set.
        if any(map(listing.is_image, _entries(inner))) and len(_subfolders(inner)) < 2:
            break
        root = inner
    return root


def split_folder(
    root: Path, split: str, classes: Collection[str] = (), exclude: Globs = ()
) -> Path:
    """The folder that holds the classes: of a divided root, those of one split."""
    folder = unwrapped(root, classes, exclude)
    if splits := split_folders(folder):
        if split not in splits:
            held = " and ".join(split.name for split in splits.values())
            raise InputError(
                f"{folder} holds the split folders {held}, but no {split} folder. To "
                "use one of them, give its own path."
            )
        folder = unwrapped(splits[split], classes, exclude)
        log.info("The data is divided into splits: reading only %s", folder)
    elif folder != root:
        log.info("The classes lie deeper: reading %s", folder)
    return folder


def _of_inner_split(images: list[Path], root: Path, split: str) -> list[Path]:
    """Returns one split's images, if each class folder is divided as in oak/train."""
    inner = ("".join(image.relative_to(root).parts[1:2]) for image in images)
    splits = list(map(split_named, inner))
    if None in splits or len(set(splits)) < 2:
        return images
    require(split in splits, f"The classes of {root} have no {split} folders.")
    log.info("The classes are divided into splits: reading only their %s", split)
    return [
        image
        for image, its_split in zip(images, splits, strict=True)
        if its_split == split
    ]


def read_folders(
    top: Path,
    root: Path,
    split: str,
    exclude: Globs = (),
    pattern: str | None = None,
    include_masks: bool = False,
) -> Dataset:
    """Reads one folder per class, or names by a pattern: see `read_dataset`.

    `root` is the `split_folder` of the folder that was given, `top`.
    """
    expression = _compiled(pattern) if pattern else None
    images = listing.find_images(root, exclude, top, include_masks)
    require(images, f"There are no images in {root}.")
    require(images != [root], f"The folder {root} cannot be listed.")
    first, *others = {root / image.relative_to(root).parts[0] for image in images}
    if not others and _GENERAL_NAME.fullmatch(first.name) and _subfolders(first):
        root = first  # As in images/oak, beside masks/oak.
    if not (expression and "label" in expression.groupindex):
        images = _in_class_folders(images, root)
    images = _of_inner_split(images, root, split)
    found = _search_names(expression, images, top) if expression else {}
    labels = found.get("label") or [
        image.relative_to(root).parts[0] for image in images
    ]
    return Dataset.from_labels(images, labels, found.get("group"))


def _in_class_folders(images: list[Path], root: Path) -> list[Path]:
    if loose := [
        image for image in images if image.parent == root and listing.is_image(image)
    ]:
        require(
            len(loose) < len(images),
            f"{root} has images but no class folders. Put each class in a folder of "
            "its own, give a CSV manifest, or take labels from the names by --pattern.",
        )
        count = plural(len(loose), "image")
        log.warning("Ignored %s outside the class folders: %s", count, some(loose))
    images = [
        image for image in images if image.parent != root or not listing.is_image(image)
    ]
    parts = [image.relative_to(root).parts for image in images]
    names = {path[0] for path in parts}
    if nested := sorted(
        {part[0] for part in parts if len(part) > 2 and not split_named(part[1])}
    ):
        log.info("Subfolders count towards their top folder's class: %s", some(nested))
    unused = (folder for folder in _subfolders(root) if folder.name not in names)
    if empty := [folder.name for folder in unused if not _has_images(folder, ())]:
        log.warning("These folders hold no images: %s", some(sorted(empty)))
    if general := list(filter(_names_a_part, names)):
        log.warning(
            "These are taken as classes, but are named like parts of a data set: %s. "
            "If the labels are in the file names, give --pattern.",
            some(sorted(general)),
        )
    return images


def _names_a_part(name: str) -> bool:
    split, rest = _split_within(name)
    general = re.fullmatch(_GENERAL, rest) and (
        rest or (split and listing.folded(name) != "train")
    )
    return bool(general) or listing.folded(name) == "recycle bin"


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"The pattern {pattern} is not valid: {error}") from None
    require(
        expression.groupindex and expression.groupindex.keys() <= {"label", "group"},
        "The pattern must be a regular expression that names a label, a group or both, "
        r"as in (?P<label>.+)_(?P<group>\d+)",
    )
    return expression


def _search_names(
    expression: re.Pattern[str], images: list[Path], root: Path
) -> dict[str, list[str]]:
    # A slash in [^/] alone also asks for the path, where it does no harm.
    whole = "/" in expression.pattern
    names = [
        image.relative_to(root).as_posix() if whole else image.name for image in images
    ]
    found = [match and match.groupdict() for match in map(expression.search, names)]
    fits = (item and all(item.values()) for item in found)
    missed = [name for name, fit in zip(names, fits, strict=True) if not fit]
    require(
        not missed,
        f"The pattern {expression.pattern} does not fit {some(missed)}. Change it, or "
        "leave those out by --exclude.",
    )
    return {key: [item[key] for item in found if item] for key in expression.groupindex}
