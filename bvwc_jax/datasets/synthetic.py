"""Draws images: the demo's four textures, and random shapes in place of photos."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("checks", "dots", "rings", "stripes")


def draw(kind: str, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """One uint8 image, at a random angle, spacing and place."""
    y, x = np.indices(shape) - rng.uniform(0.2, 0.8, (2, 1, 1)) * min(shape)
    angle, frequency = rng.uniform(0, np.pi), 2 * np.pi / rng.uniform(11, 20)
    along = frequency * (x * np.cos(angle) + y * np.sin(angle))
    across = frequency * (y * np.cos(angle) - x * np.sin(angle))
    pattern = {
        "checks": np.sin(along) * np.sin(across),
        "dots": np.sin(along) + np.sin(across) - 1.1,
        "rings": np.sin(np.hypot(along, across)),
        "stripes": np.sin(along),
    }[kind]
    light = 0.5 + rng.uniform(-0.15, 0.15) * x / shape[1]
    wave = rng.uniform(0.1, 0.3) * np.tanh(4 * pattern)
    pixels = light + wave + rng.normal(0, 0.07, shape)
    return np.rint(255 * np.clip(pixels, 0, 1)).astype(np.uint8)


def write_images(root: Path, per_class: int, seed: int) -> None:
    """Writes class folders of images of mixed sizes."""
    rng = np.random.default_rng(seed)
    for kind in CLASSES:
        (root / kind).mkdir(parents=True, exist_ok=True)
        for index in range(per_class):
            height, width = rng.integers(90, 121, 2)
            image = Image.fromarray(draw(kind, rng, (height, width)))
            image.save(root / kind / f"{index:02}.png")


def dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Discs of all sizes on top of each other, which have a photo's statistics."""
    image = Image.new("RGB", (512, 384))
    draw, tint = ImageDraw.Draw(image), rng.normal(0, 20, 3)
    for radius in np.minimum(6 / np.sqrt(rng.random(1500)), 300):
        x, y = rng.random(2) * image.size
        color = (rng.normal(120, 50) + tint + rng.normal(0, 15, 3)).clip(0, 255)
        box = x - radius, y - radius, x + radius, y + radius
        (draw.ellipse if rng.random() < 0.6 else draw.rectangle)(
            box, tuple(map(int, color))
        )
    return np.asarray(image.reduce(2))
