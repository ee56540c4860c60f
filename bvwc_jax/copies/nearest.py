"""Finds nearest neighbours among signatures or thumbnails, in bounded memory."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from bvwc_jax.copies.simhash import signs

Search = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]

_BLOCK_ROWS = 2048


class NearestRows(NamedTuple):
    """For each query, [m, k] rows' numbers (-1: none) and distances, nearest first."""

    numbers: np.ndarray
    distances: np.ndarray


def by_product(
    queries: np.ndarray, rows: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """A `Search` that takes minus the product of two vectors as their distance."""
    distances = -queries @ rows.T
    places = np.argpartition(distances, k - 1, axis=1)[:, :k]
    return np.take_along_axis(distances, places, 1), places


def by_bits(
    queries: np.ndarray, rows: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """A `Search` of signatures, by how many of their bits differ."""
    distances, places = by_product(signs(queries), signs(rows), k)
    return (distances + 8 * rows.shape[1]) / 2, places


def scan(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
    queries: np.ndarray,
    k: int,
    search: Search,
    best: NearestRows | None = None,
) -> NearestRows:
    """An exact search in bounded memory. Each block is (row numbers, rows)."""
    best = best or NearestRows(*(np.full((len(queries), k), x) for x in (-1, np.inf)))
    for numbers, rows in blocks:
        distances, places = search(queries, rows, min(k, len(rows)))
        both = list(
            map(np.hstack, zip(best, (numbers[places], distances), strict=True))
        )
        order = np.argsort(both[1], axis=1, kind="stable")[:, :k]
        best = NearestRows(*(np.take_along_axis(x, order, 1) for x in both))
    return best


def in_each_view(
    queries: np.ndarray, rows: np.ndarray, k: int, search: Search
) -> NearestRows:
    """Searches `rows` for [m, views, ...] queries, and gives [m, views, k] results."""

    def blocks(array: np.ndarray) -> list[np.ndarray]:
        return np.array_split(array, max(1, -(-len(array) // _BLOCK_ROWS)))

    numbered = list(zip(blocks(np.arange(len(rows))), blocks(rows), strict=True))
    flat = queries.reshape(-1, rows.shape[1])
    parts = zip(*(scan(numbered, x, k, search) for x in blocks(flat)), strict=True)
    return NearestRows(
        *(np.concatenate(part).reshape(*queries.shape[:2], k) for part in parts)
    )


def standing_out(
    distances: np.ndarray, bits: int, sure: float, lead: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cosines of [m, views, k] nearest signatures, and which stand out.

    Images of one kind are all somewhat alike. So a candidate's cosine must exceed that
    of the k-th nearest by `lead`, or be above `sure`.
    """
    cosines = np.cos(np.pi * np.minimum(distances / bits, 1))
    crowd = cosines[:, :, -1:].max(1, keepdims=True).clip(0)
    return cosines, (cosines - crowd > lead) | (cosines > sure)
