"""Draws plates with screws, some faulty, and the manual's picture of their maps.

Usage: python -m experiments.inspection.drawn_parts \\
    [--folder=parts] [--picture=docs/maps.png]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image, ImageDraw

import bvwc_jax
from bvwc_jax import mains

FLAGS = flags.FlagValues()
_FOLDER = flags.DEFINE_string("folder", None, "For images in MVTec AD's layout.", FLAGS)
_PICTURE = flags.DEFINE_string("picture", None, "The .png file to write.", FLAGS)

FAULTS = ("scratch", "stain", "missing")
_SIDE, _FINE, _GAP = 200, 3, 8


def plate(rng: np.random.Generator, fault: str = "") -> tuple[np.ndarray, np.ndarray]:
    """An RGB image of a plate, and the mask of its fault."""
    side = _FINE * _SIDE
    image, mask = (
        Image.new("RGB", (side, side), (40, 44, 52)),
        Image.new("1", (side, side)),
    )
    draw, mark, shift = ImageDraw.Draw(image), ImageDraw.Draw(mask), rng.normal(0, 3, 2)

    def box(centre: np.ndarray, radius: float) -> list[float]:
        return [*(centre + shift - radius), *(centre + shift + radius)]

    middle = np.full(2, side / 2)
    draw.rounded_rectangle(box(middle, 255), 40, (150, 162, 175))
    draw.ellipse(box(middle, 70), (40, 44, 52), (205, 210, 215), 12)
    lost = rng.integers(4) if fault == "missing" else None
    for number, corner in enumerate([(-1, -1), (-1, 1), (1, -1), (1, 1)]):
        centre = middle + 175 * np.array(corner)
        if number == lost:
            mark.ellipse(box(centre, 38), 1)
            continue
        draw.ellipse(box(centre, 38), (196, 160, 70), (90, 70, 30), 5)
        slot = 27 * np.array([np.cos(angle := rng.normal(0.6, 0.15)), np.sin(angle)])
        draw.line([*(centre + shift - slot), *(centre + shift + slot)], (70, 55, 25), 9)
    spot = middle + 165 * rng.choice([-1, 1]) * rng.permutation([0, 1])
    if fault == "scratch":
        half = rng.normal(size=2)
        half *= 55 / np.hypot(*half)
        for pen, color in ((draw, (85, 90, 98)), (mark, 1)):
            pen.line([*(spot - half), *(spot + half)], color, 6)
    elif fault == "stain":  # As bright as the plate, so only its colour shows.
        for pen, color in ((draw, (195, 150, 115)), (mark, 1)):
            pen.ellipse(box(spot, 36), color)
    pixels = np.asarray(image.reduce(_FINE)) * rng.uniform(0.95, 1.05)
    pixels += rng.normal(0, 3, (_SIDE, _SIDE, 1))
    marked = np.asarray(mask.convert("L").reduce(_FINE)) > 127
    return pixels.clip(0, 255).astype(np.uint8), marked


def write_parts(root: Path, good: int = 20, tested: int = 3, seed: int = 0) -> None:
    """In MVTec AD's layout: train/good, test/CLASS and ground_truth/CLASS."""
    rng = np.random.default_rng(seed)
    counts = {"train/good": good} | {f"test/{x}": tested for x in ("good", *FAULTS)}
    for folder, count in counts.items():
        for number in range(count):
            image, mask = plate(rng, kind := Path(folder).name)
            files = {f"{folder}/{number:03}.png": image}
            if mask.any():
                files[f"ground_truth/{kind}/{number:03}_mask.png"] = mask
            for name, pixels in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(root / name)


def draw_picture(output: str) -> None:
    """Trains on 20 good plates, and shows four others above their maps."""
    rng = np.random.default_rng(0)
    model = bvwc_jax.fit([plate(rng)[0] for _ in range(20)], normal_only=True)
    shown = [plate(rng, fault)[0] for fault in ("", *FAULTS)]
    with tempfile.TemporaryDirectory() as name:
        (parts := Path(name, "parts")).mkdir()
        model.save(Path(name, "model.npz"))
        for number, image in enumerate(shown):
            Image.fromarray(image).save(parts / f"{number}.png")
        words = [
            "-m",
            "bvwc_jax",
            "predict",
            "--model=model.npz",
            "--maps=maps",
            "parts",
        ]
        subprocess.run([sys.executable, *words], cwd=name, check=True)
        files = sorted(Path(name, "maps").rglob("*heat.png"))
        heat = [np.asarray(Image.open(file)) for file in files]
    gaps = [(_GAP // 2,) * 2] * 2 + [(0, 0)]
    rows = [
        [np.pad(x, gaps, constant_values=255) for x in own] for own in (shown, heat)
    ]
    picture = Image.fromarray(np.vstack([np.hstack(row) for row in rows]))
    picture.quantize(method=Image.Quantize.FASTOCTREE).save(output, optimize=True)


def main(_: mains.Arguments) -> None:
    """Writes what is asked for."""
    if _PICTURE.value:
        draw_picture(_PICTURE.value)
    if _FOLDER.value or not _PICTURE.value:
        write_parts(Path(mains.require(_FOLDER)[0]))


if __name__ == "__main__":
    mains.run(main, FLAGS, __doc__)
