"""Draws an explanation over its image, in red for a class and blue against it."""

import warnings

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from bvwc_jax.evaluation.explain import Explanation
from bvwc_jax.host.files import PathLike, replacing
from bvwc_jax.reports.heat_maps import COLORS, SCALE, heated

CREATOR = "bvwc explain"


def _placed(explanation: Explanation) -> np.ndarray:
    heat = explanation.heatmap()
    return heat - (explanation.class_token or 0) / heat.size  # It has no position.


def tinted(explanation: Explanation) -> np.ndarray:
    """The image as RGB, red where it speaks for the class and blue where against.

    A detector's has its map instead.
    """
    if explanation.map is not None:
        return heated(explanation.pixels, explanation.map)
    heat, pixels = _placed(explanation), np.atleast_3d(explanation.pixels)
    heat /= np.abs(heat).max() or 1
    colors = matplotlib.colormaps["bwr"](np.where(heat > 0, 1.0, 0.0))[..., :3]
    cover = 0.6 * np.abs(heat)[..., None]
    return cover * colors + (1 - cover) * pixels.mean(2, keepdims=True)


def save_overlay(explanation: Explanation, path: PathLike) -> None:
    """Writes a PNG of the image, and beside it the evidence, or the map."""
    pixels = explanation.pixels
    aspect = np.clip(pixels.shape[0] / pixels.shape[1], 0.4, 1.6)
    figure = Figure((9, 4 * aspect + 0.7), layout="constrained")
    plain, overlaid = figure.subplots(1, 2)
    # In grey, so that the image's own red and blue are not taken for evidence.
    for axes, picture in ((plain, pixels), (overlaid, np.atleast_3d(pixels).mean(2))):
        axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
    shown: ScalarMappable
    if explanation.map is None:
        limit = np.abs(heat := _placed(explanation)).max() or 1
        shown = overlaid.imshow(heat, cmap="RdBu_r", vmin=-limit, vmax=limit, alpha=0.7)
        ticks = {-limit: "against", 0: "0", limit: "for"}
    else:
        overlaid.imshow(tinted(explanation))
        shown = ScalarMappable(SCALE, COLORS)
        ticks = {-1: "usual", 0: "0: defect", 2: "2"}
    bar = figure.colorbar(shown, ax=overlaid, shrink=0.8)
    # A folder's name need not be UTF-8.
    title, side = (
        str(text).encode(errors="backslashreplace").decode()
        for text in (explanation.title, explanation.evidence_for)
    )
    bar.set_ticks(list(ticks), labels=list(ticks.values()))
    bar.set_label(side, parse_math=False)
    figure.suptitle(title, wrap=True, parse_math=False)
    with replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file, format="png", dpi=110, metadata={"Software": CREATOR})
