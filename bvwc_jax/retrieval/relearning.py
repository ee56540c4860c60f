"""Learns an index's vocabulary again, once the collection has outgrown it.

The new index is built in a second file and then copied in, so that searching works
meanwhile and a killed run loses nothing.
"""

import shutil
from pathlib import Path
from typing import Any

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.values import flatten
from bvwc_jax.core.errors import InputError, plural, require
from bvwc_jax.host.progress import log
from bvwc_jax.retrieval.catalogue import Catalogue
from bvwc_jax.retrieval.filling import (
    APPROXIMATE_FROM,
    BITS,
    IndexSpec,
    fill,
    note_roots,
)
from bvwc_jax.retrieval.index import read_signature_encoder
from bvwc_jax.retrieval.signature_search import update_lists
from bvwc_jax.retrieval.updating import Update, Updater
from bvwc_jax.runtime.cache import fingerprint
from bvwc_jax.runtime.parallel import from_first_host

# The vocabulary is learned again once the collection is this many times as large.
_OUTGROWN = 4


def _obstacle(updater: Updater, prune: bool) -> str:
    """Returns what the user must do before relearning loses nothing, or ""."""
    query = "SELECT key FROM images WHERE key < x'01'"
    arrays = {key for (key,) in updater.catalogue.sql.execute(query)}
    if arrays - updater.given.held.keys():
        return "give the index's arrays again: it does not hold them"
    if not prune and (away := set(updater.away().values())):
        return f"bring back {updater.roots.named(away)}, or add --prune to forget it"
    return ""


def is_due(updater: Updater, prune: bool, folder: Path | None) -> bool:
    """Whether the vocabulary is outgrown, and can be learned again without loss."""
    about = updater.catalogue.about
    if not 0 < _OUTGROWN * about["learned_at"] <= updater.count:
        return False
    # The new file, and the log through which it is copied in.
    needed = 3 * updater.count * BITS / 8
    full = folder and shutil.disk_usage(folder).free < needed
    start = "The collection has outgrown its vocabulary, which was learned from "
    start += plural(about["learned_at"], "image")
    hindrance = "free some room on its disk" if full else _obstacle(updater, prune)
    if hindrance:
        log.warning("%s. To learn it again, %s.", start, hindrance)
    else:
        log.info("%s: learning it again. Searching works meanwhile.", start)
    return not hindrance


def relearn_index(
    updater: Updater, folder: Path | None, spec: IndexSpec, prune: bool
) -> Update:
    """Builds the new index in a second, resumable file, and then copies it in."""
    catalogue = updater.catalogue
    hindrance = from_first_host(lambda: _obstacle(updater, prune))
    require(not hindrance, f"To relearn, {hindrance}.")
    old = from_first_host(lambda: read_signature_encoder(catalogue).encoder)
    if not (spec.config or spec.encoder):
        config = get_config(old.current_record.asked, spec.changes)
        spec = spec._replace(config=config)
        require(
            not Recipe.of(config).needs_labels,
            "This index's encoder was learned from labels, so it cannot be learned "
            "again here. Give another --model, or --config=search.",
        )
    wanted = spec.config and flatten(spec.config), spec.encoder and spec.encoder.pure
    asked = fingerprint(*wanted, spec.seed)
    name = f"relearning-{asked}.sqlite"
    fresh: Any = None
    if catalogue:
        with catalogue.transaction(writes=True):  # A killed run's paths are not lost.
            note_roots(updater)
        fresh = _resumed(folder and folder / name)
    try:
        done = fill(Updater(fresh, updater.roots, updater.given), spec, prune=True)
        if catalogue:
            done = _swap(updater, fresh, done, prune)
    finally:
        if fresh:
            fresh.close()
    for leftover in folder.glob("relearning-*.sqlite*") if folder and catalogue else ():
        leftover.unlink()
    return done


def _resumed(path: Path | None) -> Catalogue:
    """Opens the file that a killed run left, or starts a new one if it is damaged."""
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
