"""The edits that people make to a photo, each with seeded strengths."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


def _resized(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.scale(image, rng.choice([0.35, 0.5, 0.7]))


def _enlarged(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.scale(image, rng.uniform(1.2, 2))


def _recompressed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image  # Every copy is saved at a quality of its own.


def _converted(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image.save(buffer := io.BytesIO(), str(rng.choice(["GIF", "WEBP"])))
    return Image.open(buffer)


def _recoloured(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    hue, *rest = image.convert("HSV").split()
    shift = int(rng.integers(256))
    image = Image.merge("HSV", [hue.point(lambda x: (x + shift) % 256), *rest]).convert(
        "RGB"
    )
    image = ImageEnhance.Color(image).enhance(rng.uniform(0, 1.5))
    image = ImageEnhance.Contrast(image).enhance(rng.uniform(0.6, 1.4))
    return ImageEnhance.Brightness(image).enhance(rng.uniform(0.7, 1.3))


def _blurred(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(1, 2.5)))


def _sharpened(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    radius, percent = rng.uniform(0.7, 2), int(rng.integers(30, 150))
    return image.filter(ImageFilter.UnsharpMask(radius, percent, 0))


def _captioned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image, height = image.copy(), int(image.height * rng.uniform(0.1, 0.18))
    top, draw = rng.choice([0, image.height - height]), ImageDraw.Draw(image)
    if rng.random() < 0.5:
        draw.rectangle((0, top, image.width, top + height), "black")
    font = ImageFont.load_default(0.8 * height)
    draw.text(
        (5, top),
        "GREETINGS FROM HERE",
        "white",
        font,
        stroke_width=1,
        stroke_fill="black",
    )
    return image


def _framed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    border = int(max(image.size) * rng.uniform(0.04, 0.15))
    return ImageOps.expand(image, border, str(rng.choice(["white", "black", "olive"])))


def _cropped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    size = np.array(image.size) * rng.uniform(0.65, 0.9, 2)
    corner = (image.size - size) * rng.random(2)
    return image.crop((*corner, *(corner + size)))


def _mirrored(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(image) if rng.random() < 0.8 else ImageOps.flip(image)


def _turned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.rotate(90 * int(rng.integers(1, 4)), expand=True)


def _tilted(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    angle = rng.uniform(2, 10) * rng.choice([-1, 1])
    return image.rotate(angle, Image.Resampling.BICUBIC)


EDITS: dict[str, Edit] = {
    edit.__name__[1:]: edit
    for edit in (
        *(
            _resized,
            _enlarged,
            _recompressed,
            _converted,
            _recoloured,
            _blurred,
            _captioned,
        ),
        *(_framed, _cropped, _mirrored, _turned, _tilted, _sharpened),
    )
}
