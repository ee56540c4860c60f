"""Makes an index, or brings it up to date."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from bvwc_jax.configs.loading import ConfigLike, get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import Runtime, defaults
from bvwc_jax.configs.values import flatten
from bvwc_jax.copies.signatures import Signing
from bvwc_jax.core.errors import InputError, plural, require
from bvwc_jax.core.numerics import same_arrays
from bvwc_jax.core.settings import read, values_of
from bvwc_jax.data.walk import Globs
from bvwc_jax.host.extras import require_search
from bvwc_jax.host.files import PathLike, as_path, check_writable, real_path
from bvwc_jax.host.progress import log
from bvwc_jax.retrieval.catalogue import FILE, Catalogue
from bvwc_jax.retrieval.collection import (
    Collection,
    Given,
)
from bvwc_jax.retrieval.index import Index, read_signing
from bvwc_jax.retrieval.lists import update_lists
from bvwc_jax.retrieval.moving import Whereabouts
from bvwc_jax.retrieval.roots import Roots
from bvwc_jax.retrieval.updating import Update, Updater
from bvwc_jax.runtime import parallel
from bvwc_jax.runtime.cache import fingerprint
from bvwc_jax.runtime.parallel import from_first_host
from bvwc_jax.runtime.scan import Inspection
from bvwc_jax.storage.encoder import Encoder
from bvwc_jax.storage.model import Model, as_encoder
from bvwc_jax.storage.weights import with_weights
from bvwc_jax.training.inputs import check_seed, config_for
from bvwc_jax.training.signing import learn_signing

BITS = 20_480
APPROXIMATE_FROM = 100_000

_SAMPLE, _OUTGROWN = 400, 4
_LOCK = "writer.lock"
_IGNORED = ("runtime.", "classifier.", "choose.")


class Wish(NamedTuple):
    """What an index is to be. With no config or encoder, only `changes` differ."""

    config: ConfigDict | None
    encoder: Encoder | None
    runtime: Runtime
    seed: int
    bits: int = BITS
    damped: int = 0
    changes: dict[str, Any] | None = None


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

    An index remembers its files and folders, and every update looks at them all.
    The images of a missing or empty folder are kept, with a warning. A vocabulary that
    the collection has outgrown is learned again. Unreadable images are named and left
    out. After `jax.distributed.initialize`,
    every host must make the same call.

    Args:
      images: Files, folders and arrays, or a dict of arrays by name. A list of arrays
        takes the place of an earlier one, and a name that of the same name.
      path: The index's folder. Without it, the index lasts as long as the object.
      config: What `get_config` takes; at first, the preset `search`. A plain dict
        changes only what it names.
      encoder: In place of learning one: an encoder, a model, or its file.
      exclude: Globs for files and folders to leave out of those given now, or with none
        given, of all. They add to the earlier ones.
      relearn: Learn the vocabulary again, and encode everything.
      seed: Fixes the result.
      include_masks: From now on, keep the files that are masks of other images.
      prune: Forget the folders that are missing or empty, and their images.
      clear_exclude: Forget all earlier globs.

    Returns:
      The `Index`, with its `last_update`. On any host but the first, None.
    """
    require_search()
    check_seed(seed)
    given, wish = Given.of(images), _wish(config, encoder, seed)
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
            _check_same(from_first_host(lambda: read_signing(catalogue)).encoder, wish)
            if relearn := from_first_host(
                lambda: _is_due(updater, prune, path and folder)
            ):
                wish = wish._replace(config=None, encoder=None, changes={})
        if relearn and about:
            done = _relearn(updater, folder if path else None, wish, prune)
        else:
            done = fill(updater, wish, prune)
        if not catalogue:
            return None
        update_lists(catalogue, APPROXIMATE_FROM)
    index = Index(catalogue, folder, given.held, done)
    index.encoder.config.update_from_flattened_dict(values_of(wish.runtime))
    return index


def _wish(config: ConfigLike | None, encoder: Any, seed: int) -> Wish:
    both = "An encoder holds its settings: give it or a config."
    if config is not None and not isinstance(config, dict):
        require(encoder is None, both)
        resolved = get_config(config)
        return Wish(resolved, None, Recipe.of(resolved).runtime, seed)
    changes = flatten(config or {})
    usage = {k: changes.pop(k) for k in list(changes) if k.startswith("runtime.")}
    require(encoder is None or not changes, both)
    runtime = read(Runtime, flatten(get_config("search", usage)))
    opened = None if encoder is None else as_encoder(encoder)
    return Wish(None, opened, runtime, seed, changes=changes)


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
        FILE in names or not [x for x in names if x != _LOCK and not x.startswith(".")],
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
    given: Given,
    globs: list[str],
    prune: bool,
    clear: bool,
) -> Roots:
    """Every file and folder to look at."""
    places = Whereabouts(catalogue, folder)
    before = places.roots()
    if places.parted:
        places.settle()
        places = Whereabouts(catalogue, folder)
    roots = Roots(places.base, {x: [] for x in before} if clear else before)
    roots.add(given.paths, globs, places.is_new_place)
    gone = roots.vacant if prune else []
    return Roots(
        roots.base, {x: own for x, own in roots.globs.items() if x not in gone}
    )


def fill(updater: Updater, wish: Wish, prune: bool = False) -> Update:
    """Updates a catalogue, first learning its encoder if it has none."""
    catalogue, count = updater.catalogue, updater.count
    if about := from_first_host(lambda: catalogue.about):
        signing = from_first_host(lambda: read_signing(catalogue))
    else:
        require(count, "There are no images to index.")
        keys = from_first_host(lambda: updater.sample(_SAMPLE, wish.seed))
        signing = _learn(list(map(updater.source, keys)), wish)
    if catalogue:
        with catalogue.transaction(writes=True):
            if not about:
                digest = hashlib.sha256(b"".join((parts := signing.parts()).values()))
                learned_at = 0 if wish.encoder else count
                catalogue.note(vocabulary=digest.hexdigest(), learned_at=learned_at)
                catalogue.note(images=0)
                for name, content in parts.items():
                    catalogue.set_part(name, content)
            _note_roots(updater)
    return updater.run(signing, wish.runtime, prune)


def _note_roots(updater: Updater) -> None:
    catalogue, roots = updater.catalogue, updater.roots
    if "settled" not in catalogue.about:  # Images with higher numbers are newcomers.
        catalogue.note(settled=catalogue.value("SELECT max(id) FROM images") or 0)
    catalogue.note(roots=roots.globs, base=str(roots.base))
    catalogue.note(include_masks=updater.given.include_masks)


def _learn(sample: list[Any], wish: Wish) -> Signing:
    """The sample may hold unreadable images."""
    config = config_for(sample, wish.config or get_config("search", wish.changes))
    config.update_from_flattened_dict(values_of(runtime := wish.runtime))
    if not wish.encoder:
        log.info("Learning a vocabulary from %s", plural(len(sample), "image"))
    framing, rows = (wish.encoder or Recipe.of(config)).framing, range(len(sample))
    inspection = Inspection(sample, framing, runtime)
    read = parallel.thread_map(inspection.__getitem__, rows, runtime.threads)
    images = [x for row, x in enumerate(read) if not inspection.results[row].fault]
    if not images:
        inspection.finish(skip_unreadable=True)  # Names them all, and fails.
    settings = wish.seed, wish.bits, wish.damped
    return learn_signing(images, config, *settings, wish.encoder)


def _check_same(encoder: Encoder, wish: Wish) -> None:
    advice = "To encode everything again with it, add --relearn."
    if wish.encoder:
        same = wish.encoder.channels == encoder.channels
        same = same and same_arrays(wish.encoder.vocabulary, encoder.vocabulary)
        require(same, f"The index was made with another encoder. {advice}")
    config = wish.config or (
        wish.changes and get_config(encoder.current_record.asked, wish.changes)
    )
    asked = flatten(with_weights(config)) if config else {}
    for key, value in asked.items():
        own = encoder.current_record.asked.get(key, defaults().get(key))
        same = key.startswith(_IGNORED) or own == value
        require(same, f"The index has {key}={own}, and the config {value}. {advice}")


def _hindrance(updater: Updater, prune: bool) -> str:
    """What learning again would lose, if anything."""
    query = "SELECT key FROM images WHERE key < x'01'"
    if {
        key for (key,) in updater.catalogue.sql.execute(query)
    } - updater.given.held.keys():
        return "give the index's arrays again: it does not hold them"
    if not prune and (away := set(updater.away().values())):
        return f"bring back {updater.roots.named(away)}, or add --prune to forget it"
    return ""


def _is_due(updater: Updater, prune: bool, folder: Any) -> bool:
    """Whether the vocabulary is outgrown, and can be learned again without loss."""
    about = updater.catalogue.about
    if not 0 < _OUTGROWN * about["learned_at"] <= updater.count:
        return False
    # The new file, and the log through which it is copied in.
    needed = 3 * updater.count * BITS / 8
    full = folder and shutil.disk_usage(folder).free < needed
    start = "The collection has outgrown its vocabulary, which was learned from "
    start += plural(about["learned_at"], "image")
    if (
        hindrance := "free some room on its disk"
        if full
        else _hindrance(updater, prune)
    ):
        log.warning("%s. To learn it again, %s.", start, hindrance)
    else:
        log.info("%s: learning it again. Searching works meanwhile.", start)
    return not hindrance


def _relearn(updater: Updater, folder: Path | None, wish: Wish, prune: bool) -> Update:
    """Fills another file, which a killed run takes up again, and then copies it in."""
    catalogue = updater.catalogue
    hindrance = from_first_host(lambda: _hindrance(updater, prune))
    require(not hindrance, f"To relearn, {hindrance}.")
    old = from_first_host(lambda: read_signing(catalogue).encoder)
    if not (wish.config or wish.encoder):
        config = get_config(old.current_record.asked, wish.changes)
        wish = wish._replace(config=config)
        require(
            not Recipe.of(config).needs_labels,
            "This index's encoder was learned from labels, so it cannot be learned "
            "again here. Give another --model, or --config=search.",
        )
    own = wish.config and flatten(wish.config), wish.encoder and wish.encoder.pure
    asked = fingerprint(*own, wish.seed)
    name = f"relearning-{asked}.sqlite"
    fresh: Any = None
    if catalogue:
        with catalogue.transaction(writes=True):  # A killed run's paths are not lost.
            _note_roots(updater)
        fresh = _resumed(folder and folder / name)
    try:
        done = fill(Updater(fresh, updater.roots, updater.given), wish, prune=True)
        if catalogue:
            done = _swap(updater, fresh, done, prune)
    finally:
        if fresh:
            fresh.close()
    for leftover in folder.glob("relearning-*.sqlite*") if folder and catalogue else ():
        leftover.unlink()
    return done


def _resumed(path: Path | None) -> Catalogue:
    """What a killed run left is only a head start, so a faulty one is begun again."""
    try:
        (fresh := Catalogue(path, create=True)).check_pages()
    except InputError:
        if path:
            path.unlink(missing_ok=True)
        return Catalogue(path, create=True)
    return fresh


def _swap(updater: Updater, fresh: Catalogue, done: Update, prune: bool) -> Update:
    """Copies the new file in, in one transaction."""
    catalogue, roots = updater.catalogue, updater.roots
    held = "SELECT 1 FROM images WHERE key = ?"
    keys = (key for (key,) in catalogue.sql.execute("SELECT key FROM images"))
    lost = [key for key in keys if not fresh.value(held, key)]
    roots.look_again()
    away = set() if prune else {*filter(None, map(roots.away, lost))}
    require(
        not away,
        f"{roots.named(away)} went missing meanwhile. Bring it back, and run again.",
    )
    update_lists(fresh, APPROXIMATE_FROM)
    fresh.sql.backup(catalogue.sql)
    return done._replace(removed=len(lost))
