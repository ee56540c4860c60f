"""`build_index`, which makes an index of images or brings one up to date."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import Runtime, defaults
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import InputError, require
from bvwc_jax.core.numerics import same_arrays
from bvwc_jax.core.settings import read
from bvwc_jax.datasets.listing import Globs
from bvwc_jax.host.extras import require_search
from bvwc_jax.host.files import PathLike, as_path, check_writable, real_path
from bvwc_jax.model.encoder import Encoder, with_runtime
from bvwc_jax.model.model import Model, as_encoder
from bvwc_jax.model.pretrained_weights import with_weights
from bvwc_jax.retrieval.catalogue import FILE, Catalogue
from bvwc_jax.retrieval.collection import (
    Collection,
    IndexInput,
)
from bvwc_jax.retrieval.filling import APPROXIMATE_FROM, IndexSpec, fill
from bvwc_jax.retrieval.index import Index, read_signature_encoder
from bvwc_jax.retrieval.relearning import is_due, relearn_index
from bvwc_jax.retrieval.relocation import Relocation
from bvwc_jax.retrieval.roots import Roots
from bvwc_jax.retrieval.signature_search import update_lists
from bvwc_jax.retrieval.updating import Updater
from bvwc_jax.runtime.parallel import from_first_host
from bvwc_jax.training.input_checks import check_seed

_LOCK = "writer.lock"
_IGNORED = ("runtime.", "classifier.", "choose.")


def build_index(
    images: Collection = (),
    path: PathLike | None = None,
    *,
    config: ConfigLike | None = None,
    encoder: Encoder | Model | PathLike | None = None,
    exclude: Globs = (),
    relearn: bool = False,
    seed: int = 0,
    include_masks: bool = False,
    prune: bool = False,
    clear_exclude: bool = False,
) -> Any:
    """Makes an index, or encodes what is new or changed and drops what is gone.

    An index remembers its files and folders, and every update looks at them all. The
    images of a missing or empty folder are kept, with a warning. A vocabulary that the
    collection has outgrown is learned again. Unreadable images are named and left out.
    After `jax.distributed.initialize`, every host must make the same call.

    Args:
      images: Files, folders and arrays, or a dict of arrays by name. A list of arrays
        replaces any earlier list, and a named array replaces the one of that name.
      path: The index's folder. Without it, the index lasts as long as the object.
      config: What `get_config` takes; at first, the preset `search`. A plain dict
        changes only what it names.
      encoder: In place of learning one: an encoder, a model, or its file.
      exclude: Globs for files and folders to leave out. They apply to the paths that
        are given now, or to all if none is given, and add to the earlier globs.
      relearn: Learn the vocabulary again, and encode everything.
      seed: The random seed.
      include_masks: From now on, keep the files that are masks of other images.
      prune: Forget the folders that are missing or empty, and their images.
      clear_exclude: Forget all earlier globs.

    Returns:
      The `Index`, with its `last_update`. On any host but the first, None.

    Examples:
      >>> index = bv.build_index("photos", "my_index")
      >>> len(index) == len(bv.list_images("photos"))
      True
    """
    require_search()
    check_seed(seed)
    given, spec = IndexInput.of(images), _spec_of(config, encoder, seed)
    globs = [exclude] if isinstance(exclude, str) else list(exclude)
    folder = real_path(path) if path is not None else Path.cwd()
    with contextlib.ExitStack() as stack:
        catalogue: Any = None

        def begin() -> Roots | InputError:
            nonlocal catalogue
            try:
                catalogue = stack.enter_context(_writer(path))
                with catalogue.transaction(writes=True):
                    return _roots(catalogue, folder, given, globs, prune, clear_exclude)
            except InputError as error:
                return error  # Every host raises it.

        if isinstance(begun := from_first_host(begin), InputError):
            raise begun
        # An index from before masks were left out keeps them.
        about = from_first_host(lambda: catalogue.about)
        include_masks |= about.get("include_masks", bool(about))
        given = given._replace(include_masks=include_masks)
        updater = Updater(catalogue, begun, given)
        if about and not relearn:
            _check_same(
                from_first_host(lambda: read_signature_encoder(catalogue)).encoder, spec
            )
            if relearn := from_first_host(
                lambda: is_due(updater, prune, folder if path else None)
            ):
                spec = spec._replace(config=None, encoder=None, changes={})
        if relearn and about:
            done = relearn_index(updater, folder if path else None, spec, prune)
        else:
            done = fill(updater, spec, prune)
        if not catalogue:
            return None
        update_lists(catalogue, APPROXIMATE_FROM)
    index = Index(catalogue, folder, given.held, done)
    index.encoder = with_runtime(index.encoder, spec.runtime)
    return index


def _spec_of(config: ConfigLike | None, encoder: Any, seed: int) -> IndexSpec:
    both = "An encoder holds its settings: give it or a config."
    if config is not None and not isinstance(config, dict):
        require(encoder is None, both)
        resolved = get_config(config)
        return IndexSpec(resolved, None, Recipe.of(resolved).runtime, seed)
    changes = flatten(config or {})
    usage = {
        change: changes.pop(change)
        for change in list(changes)
        if change.startswith("runtime.")
    }
    require(encoder is None or not changes, both)
    runtime = read(Runtime, flatten(get_config("search", usage)))
    opened = None if encoder is None else as_encoder(encoder)
    return IndexSpec(None, opened, runtime, seed, changes=changes)


@contextlib.contextmanager
def _writer(path: PathLike | None) -> Iterator[Catalogue]:
    if path is None:
        yield Catalogue(None)
        return
    import filelock  # Slow to import.

    folder = as_path(path)
    check_writable(folder / FILE)
    names = os.listdir(folder) if folder.exists() else []
    require(
        FILE in names
        or not [name for name in names if name != _LOCK and not name.startswith(".")],
        f"{path} exists and is not an index. Give the index a folder of its own.",
    )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / _LOCK, timeout=0).acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another process is updating the index {path}. Searching works meanwhile."
        ) from None
    with held:
        catalogue = Catalogue(folder / FILE, create=True)
        with catalogue.writing():
            yield catalogue


def _roots(
    catalogue: Catalogue,
    folder: Path,
    given: IndexInput,
    globs: list[str],
    prune: bool,
    clear: bool,
) -> Roots:
    """Returns every file and folder that the index is to cover after this call."""
    places = Relocation(catalogue, folder)
    before = places.roots()
    if places.partly_moved:
        places.save_keys()
        places = Relocation(catalogue, folder)
    roots = Roots(places.base, {x: [] for x in before} if clear else before)
    roots.add(given.paths, globs, places.is_new_place)
    gone = roots.vacant if prune else []
    return Roots(
        roots.base,
        {root: globs for root, globs in roots.globs.items() if root not in gone},
    )


def _check_same(encoder: Encoder, spec: IndexSpec) -> None:
    advice = "To encode everything again with it, add --relearn."
    if spec.encoder:
        same = spec.encoder.channels == encoder.channels
        same = same and same_arrays(spec.encoder.vocabulary, encoder.vocabulary)
        require(same, f"The index was made with another encoder. {advice}")
    config = spec.config or (
        spec.changes and get_config(encoder.current_record.asked, spec.changes)
    )
    asked = flatten(with_weights(config)) if config else {}
    for key, value in asked.items():
        stored = encoder.current_record.asked.get(key, defaults().get(key))
        same = key.startswith(_IGNORED) or stored == value
        require(same, f"The index has {key}={stored}, and the config {value}. {advice}")
