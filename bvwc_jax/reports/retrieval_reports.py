"""Writes the HTML reports of `bvwc search` and `bvwc duplicates`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bvwc_jax.configs.loading import get_config
from bvwc_jax.configs.recipe import Recipe
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.core.errors import InputError
from bvwc_jax.core.types import ConfigValues, JsonObject
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.host.files import PathLike
from bvwc_jax.host.progress import log, progress
from bvwc_jax.images.loading import ImageSource, read_picture
from bvwc_jax.reports.pages import data_url, write_page
from bvwc_jax.retrieval.duplicates import Duplicates
from bvwc_jax.retrieval.index import Hit, Index
from bvwc_jax.retrieval.queries import region_of
from bvwc_jax.runtime import parallel

_SIDE = 256
# The most pictures on one page. Each takes about 15 KB.
_MOST_PICTURES = 3000
_MOST_OF_A_GROUP = 50
_MOST_MATCHES = 30


def _picture(source: Any, like: Preprocessing, runtime: Runtime) -> JsonObject | None:
    preprocessing = like.resized(_SIDE, _SIDE, color=True)
    try:
        pixels = read_picture(source, preprocessing, runtime.max_megapixels).shown()
    except InputError:
        return None
    return {"url": data_url(pixels, side=_SIDE), "size": pixels.shape[1::-1]}


def _drawn(
    section: Callable[..., Any], pictures: Sequence[int], runtime: Runtime
) -> list[Any]:
    """Builds `section(row)` for as many rows as a page has room for pictures."""
    fitting = int(np.sum(np.cumsum(pictures) <= _MOST_PICTURES))
    count = min(len(pictures), max(1, fitting))
    sections = parallel.thread_map(section, range(count), runtime.threads)
    return list(progress(sections, "Drawing", count))


def write_search_report(
    index: Index,
    queries: Sequence[ImageSource],
    found: Sequence[Sequence[Hit]],
    region: Sequence[float] | None,
    path: PathLike,
) -> None:
    """Each query, its results, and the patches that matched."""
    preprocessing, runtime = index.encoder.preprocessing, index.encoder.runtime
    picture = functools.partial(_picture, like=preprocessing, runtime=runtime)

    def section(row: int) -> JsonObject:
        source = queries[row]
        if region:
            size = read_picture(source, preprocessing, runtime.max_megapixels).size
            source = region_of(source, size, region, preprocessing, runtime)
        hits = [
            {
                "hit": hit,
                "picture": picture(index.source(hit.image)),
                "matches": hit.matches[:: -(-len(hit.matches) // _MOST_MATCHES) or 1],
            }
            for hit in found[row][:_MOST_PICTURES]
        ]
        return {"name": queries[row], "picture": picture(source), "hits": hits}

    sections = _drawn(section, [1 + len(hits) for hits in found], runtime)
    about: Any = {"queries": len(queries), "images": len(index), "region": region}
    write_page(path, __package__, "search.html.jinja", sections=sections, **about)
    log.info("Wrote %s", path)


def write_duplicates_report(
    found: Duplicates, config: ConfigValues, path: PathLike
) -> None:
    """Shows each group side by side, with each kept file before its copies."""
    recipe = Recipe.of(get_config("search", config))

    def section(row: int) -> JsonObject:
        shown = (group := found.groups[row])[:_MOST_OF_A_GROUP]
        pictures = [
            _picture(x.image, recipe.preprocessing, recipe.runtime) for x in shown
        ]
        return {"count": len(group), "copies": list(zip(shown, pictures, strict=True))}

    counts = [min(len(group), _MOST_OF_A_GROUP) for group in found.groups]
    sections = _drawn(section, counts, recipe.runtime)
    page = "duplicates.html.jinja"
    write_page(path, __package__, page, found=found, sections=sections)
    log.info("Wrote %s", path)
