"""Whatever is added to a copy that could go, it then stays."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageEnhance, ImageFilter, ImageOps, PngImagePlugin

from bvwc_jax.copies.file_metadata import read_metadata
from bvwc_jax.copies.rendering import ImageFile, is_rendering
from bvwc_jax.datasets.synthetic import dead_leaves


def jpeg(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **{"quality": 80} | options)
    return file.getvalue()


def tagged(image, rng, directory=None):
    exif, tag = Image.Exif(), int(rng.integers(0xD000, 0xE000))
    (exif.get_ifd(directory) if directory else exif)[tag] = "a note"
    return jpeg(image, exif=exif)


def with_block(image, rng):
    marker, content = int(rng.choice([*range(0xE0, 0xF0), 0xFE])), jpeg(image)
    return (
        content[:2] + struct.pack(">BBH", 255, marker, 9) + rng.bytes(7) + content[2:]
    )


def retouched(image, rng):
    pixels, (top, left) = np.array(image, int), rng.integers(0, 80, 2)
    spot = pixels[top : top + 8, left : left + 8]
    spot += 25 if spot.mean() < 128 else -25
    return jpeg(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ADDITIONS = {
    "tag": tagged,
    "tag of the shot": lambda x, rng: tagged(x, rng, 0x8769),
    "tag of the place": lambda x, rng: tagged(x, rng, 0x8825),
    "block": with_block,
    "trailer": lambda x, rng: jpeg(x) + rng.bytes(9) + b"\xff\xd9",
    "profile": lambda x, _: jpeg(x, icc_profile=PROFILE),
    "print size": lambda x, _: jpeg(x, dpi=(300, 300)),
    "retouch": retouched,
    "sharpening": lambda x, _: jpeg(x.filter(ImageFilter.UnsharpMask(1.5, 70, 0))),
    "tone": lambda x, _: jpeg(ImageEnhance.Brightness(x).enhance(1.04)),
    "colour": lambda x, _: jpeg(ImageEnhance.Color(x).enhance(1.3)),
    "grey": lambda x, _: jpeg(x.convert("L")),
    "mirror": lambda x, _: jpeg(ImageOps.mirror(x)),
    "crop": lambda x, _: jpeg(x.crop((2, 2, x.width - 2, x.height - 1))),
    "finer steps": lambda x, _: jpeg(x, quality=97),
}


def still(path, content):
    path.write_bytes(content)
    return ImageFile(path, *Image.open(path).size, read_metadata(path))


@pytest.mark.parametrize("seed", range(8))
def test_a_copy_with_one_thing_more_never_goes(seed, tmp_path):
    rng = np.random.default_rng(seed)
    photo = Image.fromarray(dead_leaves(rng))
    original = still(tmp_path / "original.jpg", jpeg(photo, quality=94))
    method = Image.Resampling(int(rng.integers(1, 6)))
    copy = ImageOps.scale(
        Image.open(original.path), [1, 0.8, 0.6, 0.5][seed % 4], method
    )
    assert is_rendering(still(tmp_path / "plain.jpg", jpeg(copy)), original)
    for name, add in ADDITIONS.items():
        richer = still(tmp_path / "richer.jpg", add(copy, rng))
        assert not is_rendering(richer, original), name
        assert not is_rendering(original, richer), name


def test_a_copy_may_have_some_of_the_originals_tags(tmp_path):
    photo, exif = Image.fromarray(dead_leaves(np.random.default_rng(0))), Image.Exif()
    exif[0x010F] = "A maker"
    copy = still(tmp_path / "copy.jpg", jpeg(photo.resize((128, 96)), exif=exif))
    exif[0x0110] = "A model"
    assert is_rendering(
        copy, still(tmp_path / "a.jpg", jpeg(photo, quality=98, exif=exif))
    )


def test_a_png_goes_only_if_it_is_opaque_and_bare(tmp_path):
    def png(name, image, **options):
        image.save(file := io.BytesIO(), "PNG", **options)
        return still(tmp_path / name, file.getvalue())

    photo = Image.fromarray(dead_leaves(np.random.default_rng(0)))
    original, small = png("original.png", photo), photo.resize((128, 96))
    assert is_rendering(png("small.png", small), original)
    (text := PngImagePlugin.PngInfo()).add_text("Title", "Leaves")
    assert not is_rendering(png("titled.png", small, pnginfo=text), original)
    (faded := small.convert("RGBA")).putpixel((3, 3), (*small.getpixel((3, 3)), 254))
    assert not is_rendering(png("faded.png", faded), original)
    lossy = still(tmp_path / "lossy.jpg", jpeg(photo, quality=100))
    assert not is_rendering(png("small.png", small), lossy)
