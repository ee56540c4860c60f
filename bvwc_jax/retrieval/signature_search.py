"""Finds the nearest signatures with faiss, by an exact scan or by inverted lists."""

import io
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from bvwc_jax.copies import nearest
from bvwc_jax.copies.nearest import NearestRows
from bvwc_jax.copies.simhash import signs
from bvwc_jax.host.files import read_arrays
from bvwc_jax.host.progress import log, progress
from bvwc_jax.retrieval.catalogue import Catalogue, stacked
from bvwc_jax.runtime.parallel import read_ahead

_AXES = 256
_TRAINING_ROWS = 40_000
_AXES_ROWS = 8192
_BLOCK_ROWS = 512
# This share of the lists is searched, and this many results are compared in full.
_PROBED = 1 / 16
_SHORTLIST = 400
# For more images than this, only the checksums of the rows that are found are verified.
_MOST_CHECKED = 20_000
# With this few queries, faiss's idle threads would only slow the reading thread.
_FEW_QUERIES = 8


def _faiss() -> ModuleType:
    import faiss  # Slow to import, and only retrieval needs it.

    return faiss


def _nearest(
    queries: np.ndarray, rows: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    threads = (faiss := _faiss()).omp_get_max_threads()
    faiss.omp_set_num_threads(threads if len(queries) > _FEW_QUERIES else 1)
    try:
        return faiss.knn_hamming(queries, rows, k)
    finally:
        faiss.omp_set_num_threads(threads)


def scan(catalogue: Catalogue, queries: np.ndarray, k: int) -> NearestRows:
    """The exact search."""
    if catalogue.about["images"] <= _MOST_CHECKED:
        return nearest.scan(catalogue.blocks(), queries, k, _nearest)
    blocks = read_ahead(catalogue.unchecked_blocks(queries.shape[1]))
    return nearest.scan(blocks, queries, k, _nearest)


class InvertedLists(NamedTuple):
    """An approximate search, over 256-byte codes in faiss's inverted lists.

    Attributes:
      axes: [bits, 256].
      inverted: faiss's index, by the images' numbers.
      last: The highest number that it has seen. Later images are scanned.
    """

    axes: np.ndarray
    inverted: Any
    last: int

    @classmethod
    def read(cls, catalogue: Catalogue) -> "InvertedLists | None":
        """Loads the lists that a catalogue holds, or returns None."""
        if (content := catalogue.part("lists")) is None:
            return None
        arrays = read_arrays(io.BytesIO(content))
        del content
        inverted = _faiss().deserialize_index(arrays["inverted"])
        return cls(arrays["axes"].astype(np.float32), inverted, int(arrays["last"]))

    def search(
        self,
        catalogue: Catalogue,
        queries: np.ndarray,
        k: int,
        shortlist: int = _SHORTLIST,
    ) -> NearestRows:
        """As `scan`, among the likeliest images and those that are not yet listed."""
        self.inverted.nprobe = max(8, int(_PROBED * self.inverted.nlist))
        placed = _placed(queries, self.axes)
        _, likely = self.inverted.search(placed, max(shortlist, 2 * k))
        best = nearest.scan(catalogue.blocks(self.last), queries, k, _nearest)
        for row, numbers in enumerate(likely):
            if entries := catalogue.entries(numbers):
                candidates = [(np.array(list(entries)), stacked(entries.values()))]
                start = NearestRows(*(x[[row]] for x in best))
                found = nearest.scan(candidates, queries[[row]], k, _nearest, start)
                best.numbers[row], best.distances[row] = found
        return best


def update_lists(catalogue: Catalogue, least: int) -> None:
    """Updates the approximate search of an index that has `least` images or more.

    The lists are trained again whenever the index has grown fourfold.
    """
    with catalogue.transaction(writes=True):
        about, last = catalogue.about, catalogue.value("SELECT max(id) FROM images")
        if about["images"] < least:
            if about.get("listed"):
                catalogue.set_part("lists", b"")
                catalogue.note(listed=None)
            return
        state = [last, about["images"]]
        if about.get("listed") == state:
            return
        trained_on = about.get("lists_trained_on", 0)
        lists = (
            InvertedLists.read(catalogue) if about["images"] < 4 * trained_on else None
        )
        listed = catalogue.sql.execute("SELECT id FROM images")
        numbers = np.fromiter((number for (number,) in listed), int)
        if lists:
            faiss = _faiss()
            kept = faiss.IDSelectorBatch(numbers)
            lists.inverted.remove_ids(faiss.IDSelectorNot(kept))
        else:
            lists, trained_on = _trained(catalogue, numbers), about["images"]
        for ids, rows in progress(catalogue.blocks(lists.last), "Adding to the search"):
            lists.inverted.add_with_ids(_placed(rows, lists.axes), ids)
        inverted = _faiss().serialize_index(lists.inverted)
        axes = lists.axes.astype(np.float16)
        np.savez(buffer := io.BytesIO(), axes=axes, inverted=inverted, last=last)
        catalogue.set_part("lists", buffer.getvalue())
        catalogue.note(listed=state, lists_trained_on=trained_on)


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // _BLOCK_ROWS))


def _placed(rows: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return np.concatenate([signs(block) @ axes for block in _blocks(rows)])


def _trained(catalogue: Catalogue, numbers: np.ndarray) -> InvertedLists:
    log.info("Preparing the approximate search")
    faiss, rng = _faiss(), np.random.default_rng(0)
    chosen = rng.permutation(numbers)[:_TRAINING_ROWS]
    rows = stacked(catalogue.entries(chosen).values())[rng.permutation(len(chosen))]
    axes = rng.standard_normal((8 * rows.shape[1], _AXES), np.float32)
    for _ in range(3):  # Power iterations, so that no [bits, bits] matrix is needed.
        pulled = np.zeros_like(axes)
        for block in map(signs, _blocks(rows[:_AXES_ROWS])):
            pulled += block.T @ (block @ axes)
        axes = np.linalg.qr(pulled)[0].astype(np.float16).astype(np.float32)
    count = max(1, min(int(len(numbers) ** 0.5), len(rows) // 40))
    inverted = faiss.index_factory(_AXES, f"IVF{count},SQ8", faiss.METRIC_INNER_PRODUCT)
    inverted.train(_placed(rows, axes))
    return InvertedLists(axes, inverted, 0)
