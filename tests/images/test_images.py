import io
import struct
import time
import zlib

import numpy as np
import pytest
import scipy.ndimage
from PIL import Image, ImageOps

from bvwc_jax import InputError, read_image
from bvwc_jax.images import pixels
from tests.helpers import run_python


def smooth(seed, shape):
    noise = np.random.default_rng(seed).random(shape)
    noise = scipy.ndimage.gaussian_filter(noise, (4, 4, 0)[: len(shape)])
    return np.rint(255 * (noise - noise.min()) / np.ptp(noise)).astype(np.uint8)


GREY, COLOUR = smooth(0, (60, 90)), smooth(1, (60, 90, 3))
LUMA = COLOUR @ [0.299, 0.587, 0.114] / 255


def saved(folder, name, image, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(folder / name, **options)
    return folder / name


def write_png(path, width, height, depth, colour_type, rows):
    """By hand, for the kinds and sizes that Pillow cannot write cheaply."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body))
            + kind
            + body
            + struct.pack(">I", zlib.crc32(kind + body))
        )

    packer = zlib.compressobj(1)
    body = b"".join(packer.compress(b"\0" + row) for row in rows) + packer.flush()
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    return path


def write_tiff(path, array, photometric, compress=False, planar=1):
    height, width, bands = array.shape
    body = zlib.compress(array.tobytes()) if compress else array.tobytes()
    tags = {256: width, 257: height, 258: 8 * array.itemsize, 259: 8 if compress else 1}
    tags |= {
        262: photometric,
        273: 8,
        277: bands,
        278: height,
        279: len(body),
        284: planar,
    }
    table = b"".join(
        struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items()
    )
    start = b"II*\0" + struct.pack("<I", 8 + len(body))
    path.write_bytes(start + body + struct.pack("<H", len(tags)) + table + bytes(4))
    return path


@pytest.mark.parametrize(
    ("name", "mode", "options", "loss"),
    [
        ("a.png", "RGB", {}, 0),
        ("A.TIF", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.bmp", "RGB", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("png.jpg", "RGB", {"format": "PNG"}, 0),
        ("a.png", "RGBA", {}, 0),
        ("a.tif", "CMYK", {}, 0),
        ("a.pgm", "L", {}, 0.002),
        ("a.gif", "L", {}, 0.002),
        ("a.png", "P", {}, 0.03),
        ("a.JPG", "RGB", {"progressive": True, "quality": 95}, 0.01),
        ("a.jpg", "CMYK", {"quality": 95}, 0.01),
    ],
)
def test_formats(tmp_path, name, mode, options, loss):
    image = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    decoded = read_image(saved(tmp_path, name, image, **options))
    assert decoded.dtype == np.float32
    assert np.abs(decoded - LUMA).mean() <= loss + 1e-6


def test_one_bit(tmp_path):
    np.testing.assert_array_equal(
        read_image(saved(tmp_path, "a.png", GREY > 128)), GREY > 128
    )
    np.testing.assert_array_equal(read_image(GREY > 128), GREY > 128)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, suffix, orientation):
    image = Image.fromarray(GREY)
    image.getexif()[0x0112] = orientation
    options = {"quality": 100} if suffix in (".jpg", ".webp") else {}
    path = saved(tmp_path, f"a{suffix}", GREY, exif=image.getexif(), **options)
    wanted = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_allclose(read_image(path), wanted / 255, atol=0.03)
    np.testing.assert_allclose(
        read_image(path, max_side=45), read_image(wanted, max_side=45), atol=0.03
    )


def test_hidden_pixels_change_nothing(tmp_path):
    alpha = np.where(GREY > 128, GREY, 0).astype(np.uint8)
    wanted = LUMA * alpha / 255 + 1 - alpha / 255
    for hidden in (0, 200):
        rgba = np.dstack(
            [np.where(alpha[..., None] > 0, COLOUR, hidden), alpha]
        ).astype("u1")
        wild = np.where(alpha[..., None] > 0, rgba / 255, [hidden, np.nan, 0, 0])
        for source in (
            saved(tmp_path, "a.png", rgba),
            rgba,
            rgba * np.uint16(257),
            wild,
        ):
            np.testing.assert_allclose(read_image(source), wanted, atol=1e-5)
            small = read_image(source, max_side=40)
            np.testing.assert_allclose(
                small, read_image(wanted, max_side=40), atol=1e-5
            )


@pytest.mark.parametrize(
    ("name", "scale"), [("a.gif", 1), ("a.png", 1), ("a.png", np.uint16(257))]
)
def test_a_transparent_colour_is_white(tmp_path, name, scale):
    values = np.where(GREY < 60, 0, GREY) * scale
    decoded = read_image(saved(tmp_path, name, values, transparency=0))
    np.testing.assert_allclose(decoded, np.where(GREY < 60, 1, GREY / 255), atol=1e-6)


@pytest.mark.parametrize(
    ("top", "shift", "dtype", "names"),
    [
        (65535, 0, np.uint16, ["a.png", "a.tif", "a.pgm"]),
        (4095, 0, np.uint16, ["a.png", "a.tif", "a.pgm"]),
        (4095, 0, ">u2", ["a.tif"]),
        (1023, -500, np.int32, ["a.tif"]),
        (255, 0, np.int64, []),
        (255, 0, np.float32, ["a.tif"]),
        (1, 0, np.float32, ["a.tif"]),
        (1, 0, np.float64, []),
    ],
)
def test_range_rule(tmp_path, top, shift, dtype, names):
    values = (GREY / 255 * top + shift).astype(dtype)
    sources = [
        values,
        np.dstack([values] * 3),
        *(saved(tmp_path, n, values) for n in names),
    ]
    for source in sources:
        np.testing.assert_allclose(read_image(source), GREY / 255, atol=1.1e-3)


def test_a_fixed_range_keeps_a_dark_image_dark():
    dark = GREY.astype(np.uint16) * 16
    np.testing.assert_allclose(
        read_image(dark, value_range=(0, 65535)), dark / 65535, atol=1e-6
    )
    np.testing.assert_allclose(
        read_image(GREY, value_range=(0, 65535)), GREY / 255, atol=1e-6
    )


def test_twelve_bits_in_sixteen_bit_colour(tmp_path):
    values = np.rint(COLOUR / 255 * 4095).astype(np.uint16)
    rows = [row.astype(">u2").tobytes() for row in values]
    paths = [
        write_png(tmp_path / "a.png", 90, 60, 16, 2, rows),
        write_tiff(tmp_path / "a.tif", values, 2),
        write_tiff(tmp_path / "b.tif", values, 2, compress=True),
    ]
    for path in paths:
        np.testing.assert_allclose(read_image(path), LUMA, atol=2e-4)
    with_alpha = np.dstack([GREY / 255 * 4095, np.full(GREY.shape, 65535)]).astype(
        ">u2"
    )
    path = write_png(
        tmp_path / "b.png", 90, 60, 16, 4, [row.tobytes() for row in with_alpha]
    )
    np.testing.assert_allclose(read_image(path), GREY / 255, atol=3e-4)


@pytest.mark.parametrize("seed", range(8))
def test_strips_resize_as_pillow_does_at_once(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(pixels, "_STRIP_PIXELS", 3000)
    grey = smooth(seed, tuple(rng.integers(2, 400, 2)))
    resized = read_image(grey, max_side=100, min_side=100)
    assert max(resized.shape) == 100
    whole = (
        Image.fromarray(grey)
        .convert("F")
        .resize(resized.shape[::-1], Image.Resampling.BICUBIC)
    )
    np.testing.assert_allclose(
        resized, np.clip(np.asarray(whole) / 255, 0, 1), atol=1e-5
    )


def test_a_large_jpeg_decoded_small_matches_the_whole(tmp_path):
    path = saved(tmp_path, "a.jpg", Image.fromarray(COLOUR).resize((2501, 1667)))
    with Image.open(path) as image:
        np.testing.assert_allclose(
            read_image(path), read_image(np.asarray(image)), atol=0.01
        )


@pytest.mark.slow
def test_200_megapixels_in_bounded_memory(tmp_path):
    path = write_png(
        tmp_path / "a.png", 20_000, 10_000, 8, 0, [b"\x33" * 20_000] * 10_000
    )
    script = (
        "import sys, tracemalloc, bvwc_jax; read = bvwc_jax.read_image;"
        "tracemalloc.start(); x = read(sys.argv[1]);"
        "print(*x.shape, round(255 * x.mean()),"
        "tracemalloc.get_traced_memory()[1] < 1e8)"
    )
    assert run_python("-W", "error", "-c", script, path).split() == [
        "150",
        "300",
        "51",
        "True",
    ]


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_past_the_limit_the_refusal_is_quick(tmp_path, side):
    started = time.perf_counter()
    with pytest.raises(InputError, match="limit of 250,000,000 pixels"):
        read_image(write_png(tmp_path / "a.png", side, side, 8, 0, []))
    assert time.perf_counter() - started < 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "suffix", [".jpg", ".png", ".tif", ".webp", ".bmp", ".gif", ".ppm"]
)
def test_a_file_cut_anywhere_is_named(tmp_path, suffix):
    path = saved(tmp_path, f"cut{suffix}", COLOUR)
    whole = path.read_bytes()
    for length in [0, *np.random.default_rng(0).integers(1, len(whole) - 200, 12)]:
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"cut{suffix}: .*(damaged|empty)"):
            read_image(path)


@pytest.mark.filterwarnings("error")
def test_other_faults_are_named(tmp_path):
    holes = np.where(GREY > 200, np.nan, 0.5).astype(np.float32)
    for source, cause in [
        (holes, "NaN"),
        (saved(tmp_path, "nan.tif", holes), "NaN"),
        (write_tiff(tmp_path / "bands.tif", np.ones((9, 9, 5), np.uint16), 1), "bands"),
        (write_tiff(tmp_path / "nir.tif", np.ones((9, 9, 4), np.uint16), 2), "4 bands"),
        (np.dstack([holes] * 4), "NaN"),
        (
            Image.open(io.BytesIO(saved(tmp_path, "a.jpg", GREY).read_bytes()[:600])),
            "truncated",
        ),
        (tmp_path / "missing.png", "No such file"),
        (COLOUR.transpose(2, 0, 1), r"shape \(3, 60, 90\)"),
        (np.zeros((0, 5)), "no pixels"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_image(source)


def test_damaged_exif_is_passed_over(tmp_path):
    path = saved(tmp_path, "a.png", GREY, exif=b"not exif at all")
    np.testing.assert_allclose(read_image(path), GREY / 255, atol=1e-6)


def test_colour_is_read_from_every_kind_of_source(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    alpha = np.full((60, 90), 51, np.uint8)
    alpha[:9] = 255
    over_white = 255 + (COLOUR - 255.0) * alpha[..., None] / 255
    for source, wanted in [
        (COLOUR, COLOUR),
        (COLOUR.astype(np.uint16) * 257, COLOUR),
        (saved(tmp_path, "plain.png", COLOUR), COLOUR),
        (saved(tmp_path, "turned.png", COLOUR, exif=exif), np.rot90(COLOUR, -1)),
        (saved(tmp_path, "clear.png", np.dstack([COLOUR, alpha])), over_white),
        (saved(tmp_path, "grey.png", GREY), np.dstack([GREY] * 3)),
    ]:
        np.testing.assert_allclose(
            255 * read_image(source, color=True), wanted, atol=0.01
        )
    bands = [read_image(COLOUR[..., band], max_side=45) for band in range(3)]
    np.testing.assert_allclose(
        read_image(COLOUR, max_side=45, color=True), np.dstack(bands), atol=1e-3
    )
