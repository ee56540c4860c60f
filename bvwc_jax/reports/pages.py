"""Writes HTML pages as single files, with their pictures embedded."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from bvwc_jax.core.errors import plural
from bvwc_jax.host.files import PathLike, write_text


def data_url(pixels: np.ndarray, kind: str = "jpeg", side: int = 160) -> str:
    """Pixels in [0, 1] as an image's address, shrunk to at most this side."""
    image = Image.fromarray(np.rint(255 * pixels).astype(np.uint8))
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def write_page(
    path: PathLike, package: str, template: str, filters: Any = (), **values: Any
) -> None:
    """Fills a package's template. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(filters, plural=plural)
    write_text(path, environment.get_template(template).render(**values))
