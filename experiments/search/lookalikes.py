"""Pictures that are nearly alike, and must all be kept."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_LETTERS = list("abcdefghijklmnopqrstuvwxyz")


def burst(photo: Image.Image, rng: np.random.Generator) -> list[Image.Image]:
    """From a tripod: a part moves a little, and each shot has its noise."""
    side = max(round(min(photo.size) * rng.uniform(0.08, 0.2)), 4)
    grey = np.asarray(photo.convert("L"))
    corners = rng.integers(0, np.subtract(photo.size, 2 * side), (30, 2))

    def detail(corner: list[int]) -> float:
        middle = grey[corner[1] :, corner[0] :][side // 4 : side - side // 4, :side]
        return float(middle.std(1).mean())

    left, top = max(corners.tolist(), key=detail)
    part, shots = photo.crop((left, top, left + side, top + side)), []
    ImageDraw.Draw(outline := Image.new("L", part.size)).ellipse(
        (0, 0, side, side), 255
    )
    for step in range(3):
        (shot := photo.copy()).paste(
            part, (left + step * side // 3, top + step), outline
        )
        noisy = np.asarray(shot) + rng.normal(0, 2, (*grey.shape, 1))
        shots.append(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)))
    return shots


def _words(rng: np.random.Generator, count: int) -> str:
    return " ".join("".join(rng.choice(_LETTERS, n)) for n in rng.integers(3, 8, count))


def receipts(rng: np.random.Generator) -> list[Image.Image]:
    """One form, in which a single digit differs."""
    font, images = ImageFont.load_default(int(rng.integers(12, 22))), []
    lines = [
        f"{_words(rng, 2)}   {rng.integers(999)}.{rng.integers(10, 99)}"
        for _ in range(12)
    ]
    for digit in rng.permutation(10)[:3]:
        image = Image.new("RGB", (380, 640), (250, 248, 240))
        text = "\n".join([*lines, "", f"Total   41{digit}.50"])
        ImageDraw.Draw(image).multiline_text(
            (24, 40), text, (30, 30, 40), font, spacing=14
        )
        images.append(image)
    return images


def screenshots(photo: Image.Image, rng: np.random.Generator) -> list[Image.Image]:
    """One screen with a photo, in which a word of grey text differs."""
    font, text, images = ImageFont.load_default(16), _words(rng, 4), []
    for _ in range(3):
        image = Image.new("RGB", (480, 860), "white")
        image.paste((30, 90, 160), (0, 0, 480, 70))
        image.paste(photo.resize((440, 330)), (20, 100))
        ImageDraw.Draw(image).text(
            (20, 460), f"{text} {_words(rng, 1)}", (120,) * 3, font
        )
        images.append(image)
    return images


def plant_lookalikes(
    photos: Sequence[Path], folder: Path, seed: int
) -> Iterator[tuple[Path, str]]:
    """Three of each kind for each photo. They differ in format, quality and size."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(photos):
        with Image.open(path) as file:
            photo = file.convert("RGB")
        kinds = {
            "burst": burst(photo, rng),
            "receipt": receipts(rng),
            "screenshot": screenshots(photo, rng),
        }
        for kind, images in kinds.items():
            names = [f"{kind}_{number}_{x}" for x in ("0.png", "1.jpg", "2.jpg")]
            scale = rng.choice([1, 0.75])
            images[2] = images[2].resize([round(scale * x) for x in images[2].size])
            for name, image, quality in zip(names, images, (0, 92, 70), strict=True):
                image.save(folder / name, quality=quality)
                yield folder / name, kind
