"""Files of less common kinds give the pixels of their plain twins."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

import bvwc_jax
from bvwc_jax import InputError, list_images, read_image
from bvwc_jax.configs.sections import Runtime
from bvwc_jax.encoder.preprocessing import Preprocessing
from bvwc_jax.runtime.image_validation import scan
from tests.images.test_images import COLOUR, GREY, LUMA, saved, write_png

DEEP = np.rint(COLOUR / 255 * 1023).astype(np.uint16)


def close(source, wanted, tolerance=1e-3, **options):
    np.testing.assert_allclose(read_image(source, **options), wanted, atol=tolerance)


def tiff(folder, values, **options):
    tifffile.imwrite(folder / "a.tif", values, **options)
    return folder / "a.tif"


def warnings_of(caplog, *images):
    caplog.clear()
    scan(images, Preprocessing(300), Runtime())
    return caplog.text


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(
    "dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]
)
def test_tiff_samples(tmp_path, dtype, compression, order):
    def typed(values):
        if dtype[0] == "f":
            return (values / 255).astype(dtype)
        limits = np.iinfo(dtype)
        step = (limits.max - limits.min) // 255
        return (values.astype(np.int64) * step + limits.min).astype(dtype)

    options = {"byteorder": order, "compression": compression}
    close(tiff(tmp_path, typed(GREY), **options), GREY / 255)
    negative = tiff(tmp_path, typed(255 - GREY), photometric="miniswhite", **options)
    close(negative, GREY / 255)
    options["photometric"] = "rgb"
    close(tiff(tmp_path, typed(COLOUR), tile=(32, 32), **options), LUMA)
    apart = typed(COLOUR).transpose(2, 0, 1)
    close(tiff(tmp_path, apart, planarconfig="separate", **options), LUMA)


@pytest.mark.parametrize("scale", [1, np.uint16(257)])
def test_tiff_bands_and_orientation(tmp_path, scale, caplog):
    alpha = GREY[::-1]
    over_white = LUMA * alpha / 255 + 1 - alpha / 255
    dimmed = np.rint(COLOUR * (alpha[..., None] / 255)).astype(np.uint8)
    for bands, photometric, extra, wanted in [
        (COLOUR, "rgb", "unassalpha", over_white),
        (dimmed, "rgb", "assocalpha", over_white),
        (COLOUR, "rgb", "unspecified", LUMA),
        (GREY, "minisblack", "unspecified", GREY / 255),
    ]:
        path = tiff(
            tmp_path,
            np.dstack([bands, alpha]) * scale,
            photometric=photometric,
            extrasamples=[extra],
            planarconfig="contig",
            extratags=[(274, "H", 1, 6)],
        )
        close(path, np.rot90(wanted, -1), 3e-3)
    assert "band besides grey" in warnings_of(caplog, path)


def test_deep_colour_keeps_its_contrast(tmp_path):
    text = " ".join(map(str, DEEP.ravel())).encode()
    for content in [
        b"P6 90 60 65535\n" + DEEP.astype(">u2").tobytes(),
        b"P6 90 60 1023\n" + DEEP.astype(">u2").tobytes(),
        b"P3\n# A comment\n90 60 65535\n" + text,
        imagecodecs.png_encode(DEEP),
        imagecodecs.jpeg2k_encode(DEEP, codecformat="jp2"),
    ]:
        (tmp_path / "a").write_bytes(content)
        close(tmp_path / "a", LUMA)


def test_large_png_metadata_is_no_damage(tmp_path):
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    close(saved(tmp_path, "a.png", COLOUR, pnginfo=texts), LUMA)
    close(saved(tmp_path, "b.png", COLOUR, icc_profile=bytes(3_000_000)), LUMA)


def test_heic_and_mpo_are_found_and_read(tmp_path, caplog):
    image = Image.fromarray(COLOUR)
    image.save(tmp_path / "b.mpo", save_all=True, append_images=[image.rotate(180)])
    (exif := Image.Exif())[0x0112] = 6
    pillow_heif.from_pillow(image).save(
        tmp_path / "a.HEIC", quality=95, exif=exif.tobytes()
    )
    heic, mpo = list_images(tmp_path)
    assert np.abs(read_image(heic) - np.rot90(LUMA, -1)).mean() < 0.02
    assert np.abs(read_image(mpo) - LUMA).mean() < 0.02
    assert not warnings_of(caplog, heic, mpo)


def test_cmyk_without_adobes_inversion(tmp_path):
    inks = np.asarray(Image.fromarray(COLOUR).convert("CMYK"))
    negative = Image.frombytes("CMYK", (90, 60), (255 - inks).tobytes())
    whole = saved(tmp_path, "a.jpg", negative, quality=95).read_bytes()
    start = whole.index(b"\xff\xee\x00\x0eAdobe")
    (tmp_path / "a.jpg").write_bytes(whole[:start] + whole[start + 16 :])
    close(tmp_path / "a.jpg", LUMA, 0.03)
    with Image.open(tmp_path / "a.jpg") as image:
        image.load()
        close(image, LUMA, 0.03)


@pytest.mark.parametrize(
    ("offset", "byte", "reason"),
    [(4, 12, "12-bit"), (1, 0xC3, "lossless"), (11, 0x44, "sampling 4x4 1x1")],
)
def test_a_jpeg_of_another_kind_is_not_called_damaged(tmp_path, offset, byte, reason):
    content = bytearray(saved(tmp_path, "a.jpg", COLOUR).read_bytes())
    content[content.index(b"\xff\xc0") + offset] = byte
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=f"not supported.*{reason}"):
        read_image(tmp_path / "a.jpg")


def test_a_lossless_jpeg_is_never_decoded_small(tmp_path):
    (tmp_path / "a.jpg").write_bytes(imagecodecs.jpeg8_encode(GREY, lossless=True))
    close(tmp_path / "a.jpg", read_image(GREY, max_side=9), max_side=9)


def test_truncated_exif_is_named_in_our_own_warning(tmp_path, caplog):
    (exif := Image.Exif())[0x010F] = "A maker's long name"
    path = saved(tmp_path, "cut.jpg", GREY, exif=exif.tobytes()[:-12])
    with warnings.catch_warnings(record=True) as raw:
        assert "cut.jpg" in warnings_of(caplog, path)
        warnings.warn("a user's own", stacklevel=1)
    assert [str(each.message) for each in raw] == ["a user's own"]


@pytest.mark.parametrize("white", [1, 255])
def test_floats_that_overshoot_keep_their_range(white):
    sharp = Image.fromarray(np.float32(white * (GREY > 128)))
    values = np.asarray(sharp.resize((180, 120), Image.Resampling.LANCZOS))
    assert values.min() < 0 and values.max() > 1.1 * white
    close(values, values.clip(0, white) / white, 1e-6)
    close(
        np.dstack([values, np.full_like(values, 1.09)]), values.clip(0, white) / white
    )


def test_white_is_zero_in_any_range(tmp_path):
    for values in (
        np.uint16(16383 * (1 - GREY / 255)),
        np.float32(1.001 - GREY / 254.5),
    ):
        close(tiff(tmp_path, values, photometric="miniswhite"), GREY / 255, 2e-3)


def test_warnings_name_the_cure(caplog):
    mark = np.dstack([np.full_like(COLOUR, 255), GREY])
    said = warnings_of(caplog, mark)
    assert "Transparency" in said and "image.range" not in said
    narrow = GREY.astype(np.uint16) * 2 + 29000
    assert "image.range=29000,29610" in warnings_of(caplog, narrow, narrow + 100)
    assert "image.range=-1,1." in warnings_of(caplog, GREY / 127.5 - 1)


@pytest.mark.parametrize("orientation", [3, 6, 7])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("loaded", [False, True])
def test_a_pillow_image_is_its_file(tmp_path, orientation, compression, loaded):
    (plain := Image.fromarray(GREY)).getexif()[0x0112] = orientation
    path = saved(tmp_path, "a.tif", GREY, exif=plain.getexif(), compression=compression)
    with Image.open(path) as image:
        if loaded:
            image.load()
        close(image, np.asarray(ImageOps.exif_transpose(plain)) / 255)


def test_one_pillow_image_in_many_threads(tmp_path):
    path = saved(tmp_path, "a.png", np.tile(COLOUR, (5, 5, 1)))
    for source in (path, io.BytesIO(path.read_bytes())):
        with Image.open(source) as image, ThreadPoolExecutor(8) as pool:
            for pixels in pool.map(read_image, [image] * 16):
                np.testing.assert_array_equal(pixels, read_image(path))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
def test_the_limit_is_ours_and_pillows_stays(tmp_path, suffix, monkeypatch):
    path = saved(tmp_path, f"a{suffix}", GREY)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    close(path, GREY / 255, 0.05)
    assert Image.MAX_IMAGE_PIXELS == 100
    with pytest.raises(InputError, match="raise runtime.max_megapixels"):
        read_image(path, max_megapixels=0.005)


@pytest.mark.slow
def test_an_option_admits_350_megapixels(tmp_path):
    path = write_png(tmp_path / "a.png", 25_000, 14_000, 1, 0, [bytes(3125)] * 14_000)
    scanned = scan([path], Preprocessing(50), Runtime(max_megapixels=400))
    assert scanned.images[0].pixels.shape == (28, 50)


def test_what_is_no_image_is_not_taken_for_one(caplog):
    descriptors = np.random.default_rng(0).gamma(0.6, size=(200, 128))
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    photo = np.stack([GREY, GREY // 2, GREY // 2 + COLOUR[..., 0] // 8])
    for call, message in [
        (lambda: read_image(descriptors), "LocalFeatures"),
        (lambda: read_image(np.rint(512 * descriptors)), "LocalFeatures"),
        (lambda: read_image(*list_images(b"\x89PNG")), "bytes are not"),
        (
            lambda: read_image(descriptors / descriptors.sum(1)[:, None]),
            "LocalFeatures",
        ),
        (lambda: list_images({"a.png": "oak"}), "not a dict"),
        (lambda: list_images(""), "path is empty"),
        (lambda: bvwc_jax.read_dataset(""), "path is empty"),
        (lambda: list_images(photo), "channels first"),
        (lambda: bvwc_jax.fit([GREY, GREY], {"a": 1, "b": 2}), "not as a dict"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert len(list_images(COLOUR.transpose(2, 0, 1))) == 3
    assert "as grey images" in caplog.text
