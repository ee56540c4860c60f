import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from bvwc_jax import find_duplicates
from bvwc_jax.core.errors import plural
from bvwc_jax.retrieval import grouping
from experiments.search.lookalikes import burst, receipts, screenshots
from tests.helpers import SHARED, needs_shared


def captioned(image):
    font = ImageFont.load_default(22)
    ImageDraw.Draw(image := image.copy()).text((9, 3), "Summer", "white", font)
    return image


EDITS = {
    "smaller": lambda x: x.resize((150, 112)),
    "larger": lambda x: ImageOps.scale(x, 1.4),
    "palette": lambda x: x.quantize(64).convert("RGB"),
    "swapped": lambda x: Image.merge("RGB", x.split()[::-1]),
    "soft": lambda x: x.filter(ImageFilter.BoxBlur(2)),
    "captioned": captioned,
    "framed": lambda x: ImageOps.expand(x, 21, "navy"),
    "cropped": lambda x: x.crop((30, 12, 235, 168)),
    "mirrored": ImageOps.mirror,
    "turned": lambda x: x.transpose(Image.Transpose.ROTATE_270),
    "tilted": lambda x: x.rotate(-6, Image.Resampling.BILINEAR),
}


def names(found):
    return sorted(sorted(str(copy.image) for copy in group) for group in found.groups)


@pytest.mark.parametrize(
    "approximate", [False, pytest.param(True, marks=pytest.mark.slow)]
)
def test_every_kind_of_copy_is_with_its_original(photos, approximate, monkeypatch):
    monkeypatch.setattr(grouping, "APPROXIMATE_FROM", 1 if approximate else 999)
    images = {str(n): x for n, x in enumerate(photos)}
    for number, (kind, edit) in enumerate(EDITS.items()):
        images[kind] = edit(photos[number])
    found = find_duplicates(images)
    assert names(found) == sorted([str(n), kind] for n, kind in enumerate(EDITS))
    assert not found.removable


def test_a_shared_frame_watermark_or_background_makes_no_copy(photos):
    def framed(photo):
        (image := photos[11].copy()).paste(photo.resize((196, 132)), (30, 30))
        return image

    def marked(photo):
        image = ImageOps.expand(photo.resize((90, 70)), 70, "white")
        font = ImageFont.load_default(30)
        ImageDraw.Draw(image).text((5, 165), "© Stock Photo", "black", font)
        return image

    images = [*map(framed, photos[:4]), *map(marked, photos[4:8])]
    assert not find_duplicates(images).groups


def test_many_copies_do_not_hide_a_further_one(photos, tmp_path):
    for side, photo in [("a", photos[0]), ("b", photos[0].crop((25, 20, 230, 170)))]:
        (tmp_path / side).mkdir()
        for quality in range(80, 87):
            photo.save(tmp_path / side / f"{quality}.jpg", quality=quality)
    (tmp_path / "a/0.jpg").symlink_to("80.jpg")
    (group,) = names(find_duplicates(tmp_path / "a", tmp_path / "b"))
    assert len(group) == 14 and str(tmp_path / "a/80.jpg") in group


def test_likeness_does_not_chain(photos):
    strip = np.hstack(photos[:4])
    found = find_duplicates([strip[:, left : left + 256] for left in range(0, 600, 30)])
    spans = [np.ptp([copy.image for copy in group]) for group in found.groups]
    assert len(spans) > 3 and max(spans) <= 2


def test_identical_files_and_two_collections(photos, bvwc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "ab":
        Path(folder).mkdir()
    Image.new("L", (1, 1)).save("a/dot.png")
    Image.new("L", (90, 90)).save("a/blank.png")
    Image.new("L", (80, 90), 9).save("a/other blank.png")
    shutil.copy("a/dot.png", "a/dot2.png")
    shutil.copy("a/blank.png", "b/blank.png")
    photos[0].reduce(2).save("a/<small>.jpg")
    photos[0].save("b/large.png")
    Path("a/link.png").symlink_to("other blank.png")
    Path("a/bad.png").write_text("no image")
    assert names(find_duplicates(["a", "b", "a/dot.png"])) == [
        ["a/<small>.jpg", "b/large.png"],
        ["a/blank.png", "b/blank.png"],
        ["a/dot.png", "a/dot2.png"],
    ]
    outcome = bvwc("duplicates", "a", "--against=b", "--report=r.html")
    rows = list(csv.DictReader(io.StringIO(outcome.out)))
    assert [(x["group"], x["path"], x["identical"], x["against"]) for x in rows] == [
        ("1", "b/large.png", "no", "yes"),
        ("1", "a/<small>.jpg", "no", "no"),
        ("2", "b/blank.png", "yes", "yes"),
        ("2", "a/blank.png", "yes", "no"),
    ]
    assert [x["kind"] + " " + x["keep"] for x in rows[2:]] == [
        "identical yes",
        "identical no",
    ]
    assert "a/bad.png" in outcome.err and "1 unreadable" in outcome.err
    gone = [os.path.getsize(x["path"]) for x in rows if x["keep"] == "no"]
    claim = (
        f"{plural(len(gone), 'file')} can be deleted, which frees {sum(gone):,} bytes"
    )
    assert claim in outcome.err.splitlines()[-1] and claim in Path("r.html").read_text()
    assert "&lt;small&gt;.jpg" in Path("r.html").read_text()


def verdicts(folder):
    """For each group, its names in order, each with the name of what stands for it."""
    found = find_duplicates(folder)
    assert found.removable == sum(not x.keep for group in found.groups for x in group)
    return [
        {x.image.name: x.original and x.original.name for x in y} for y in found.groups
    ]


def to_go(groups):
    return {name: kept for group in groups for name, kept in group.items() if kept}


def test_what_differs_by_a_word_or_a_hand_is_kept(photos, tmp_path):
    rng = np.random.default_rng(0)
    kinds = {
        "shot": burst(ImageOps.scale(photos[0], 2), rng),
        "receipt": receipts(rng),
        "screen": screenshots(photos[1], rng),
    }
    for kind, images in kinds.items():
        for number, image in enumerate(images):
            image.save(
                tmp_path / f"{kind}{number}.{'jpg' if number else 'png'}",
                quality=95 - 9 * number,
            )
        second = Image.open(tmp_path / f"{kind}1.jpg")
        ImageOps.scale(second, 0.7).save(tmp_path / f"{kind}_mailed.jpg", quality=70)
    shot = photos[2]
    shot.save(tmp_path / "clip.gif", append_images=[photos[3]], save_all=True)
    shot.save(tmp_path / "clip2.gif", append_images=[photos[4]], save_all=True)
    for second in (1, 2):  # Nothing has moved, but they are two photos.
        (exif := Image.Exif()).get_ifd(0x8769)[0x9003] = f"2024:05:01 10:00:0{second}"
        photos[5].save(
            tmp_path / f"still{second}.jpg", exif=exif, quality=80 + 5 * second
        )
    groups = verdicts(tmp_path)
    assert sorted(map(len, groups)) == [2, 2, 4, 4, 4]
    assert to_go(groups) == {f"{x}_mailed.jpg": f"{x}1.jpg" for x in kinds}


def test_an_edit_stays_and_so_does_its_original(photos, tmp_path):
    edits = {
        "grey.png": lambda x: x.convert("L"),
        "exported.png": lambda x: x,
        "enlarged.jpg": lambda x: ImageOps.scale(x, 2),
        "finer.jpg": lambda x: x,
        "sharper.jpg": lambda x: ImageEnhance.Sharpness(x).enhance(1.4),
        "mirrored.jpg": ImageOps.mirror,
        "captioned.png": captioned,
    }
    for photo, (name, edit) in zip(photos, edits.items(), strict=False):
        photo.save(original := tmp_path / f"of_{name}.jpg", quality=80)
        edit(Image.open(original)).save(tmp_path / name, quality=97)
    groups = verdicts(tmp_path)
    assert len(groups) == len(edits) and not to_go(groups)
    assert ["of_grey.png.jpg", "grey.png"] in list(map(list, groups))


def test_only_a_smaller_or_coarser_copy_goes(photos, tmp_path):
    copies = [(1, 35), (1, 70), (0.8, 85), (0.5, 90), (1, 95), (0.5, 95)]
    for number, (scale, quality) in enumerate(copies):
        photos[number].save(original := tmp_path / f"{number}.jpg", quality=90)
        copy = ImageOps.scale(Image.open(original), scale, Image.Resampling.LANCZOS)
        copy.save(path := tmp_path / f"copy{number}.jpg", quality=quality)
        os.utime(path, (0, 0) if number % 2 else None)
    assert to_go(verdicts(tmp_path)) == {f"copy{n}.jpg": f"{n}.jpg" for n in range(4)}


def test_what_has_a_companion_or_is_in_the_archive_stays(photos, tmp_path):
    for folder in ("card", "phone/2020"):
        (tmp_path / folder).mkdir(parents=True)
        for number in range(4):
            photos[number].save(tmp_path / folder / f"IMG_{number}.JPG")
    for name in ("IMG_0.mov", "IMG_1.JPG.xmp", "img_2.JPG.more.json", "IMG_33.MOV"):
        (tmp_path / "phone/2020" / name).write_text(name)

    def going(*arguments):
        groups = find_duplicates(*arguments).groups
        return sorted(x.image.parent.name for y in groups for x in y if not x.keep)

    assert going(tmp_path) == ["2020", "card", "card", "card"]
    assert going(tmp_path / "card", tmp_path / "phone") == ["card"] * 4
    assert going(tmp_path / "phone", tmp_path / "card") == ["2020"]


def test_a_link_is_never_the_file_that_stays(photos, tmp_path):
    for folder in ("card", "home/deep"):
        (tmp_path / folder).mkdir(parents=True)
    for number, photo in enumerate(photos[:2]):
        photo.save(tmp_path / f"card/{number}.jpg", quality=95)
        for name in "ab":
            (tmp_path / f"home/{name}{number}.jpg").symlink_to(f"../card/{number}.jpg")
    shutil.copy(tmp_path / "card/0.jpg", tmp_path / "home/deep/real.jpg")
    Image.open(tmp_path / "card/1.jpg").save(tmp_path / "home/deep/coarse.jpg")
    groups = verdicts(tmp_path / "home")
    assert len(groups) == 2 and not to_go(groups)


def test_a_changed_digit_is_seen_in_a_smaller_and_coarser_file(tmp_path):
    for number in range(4):
        first, second, _ = receipts(np.random.default_rng(number))
        first.save(tmp_path / f"{number}.png")
        for name, image in (("same", first), ("other", second)):
            ImageOps.scale(image, 0.5).save(
                tmp_path / f"{name}{number}.jpg", quality=75
            )
    assert to_go(verdicts(tmp_path)) == {f"same{n}.jpg": f"{n}.png" for n in range(4)}


def test_a_photo_does_not_go_for_a_screen_that_shows_it(photos, tmp_path):
    photo = ImageOps.expand(photos[0], 30, "white").resize((440, 330))
    photo.save(tmp_path / "photo.png")
    screenshots(photo, np.random.default_rng(0))[0].save(tmp_path / "screen.png")
    (group,) = verdicts(tmp_path)
    assert group == {"photo.png": None, "screen.png": None}


def test_a_clip_a_transparent_caption_and_a_place_are_kept(photos, tmp_path):
    photos[0].save(still := tmp_path / "still.jpg")
    (tmp_path / "motion.jpg").write_bytes(
        still.read_bytes() + b"\0\0\0\x18ftypmp42" * 99
    )
    framed = ImageOps.expand(photos[1], 20, "white")
    for name, top in (("cut", 20), ("captioned", 5)):
        (alpha := Image.new("L", framed.size)).paste(
            255, (20, top, *np.add(photos[1].size, 20))
        )
        framed.putalpha(alpha)
        framed.save(tmp_path / f"{name}.png")
    for latitude in (10.0, 48.0):
        (exif := Image.Exif()).get_ifd(0x8825).update({1: "N", 2: (latitude, 0.0, 0.0)})
        photos[2].save(tmp_path / f"{latitude}.jpg", exif=exif)
    groups = verdicts(tmp_path)
    assert len(groups) == 3 and to_go(groups) == {}


def test_any_identical_files_are_found_and_a_link_is_no_copy(photos, tmp_path):
    for name in ("a.NEF", "backup/a.NEF", "cut.jpg", "cut 2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(name[-3:].encode() * 100)
    (tmp_path / "b.NEF").write_bytes(b"x" * 300)
    os.link(tmp_path / "b.NEF", tmp_path / "hard.NEF")
    (group,) = find_duplicates(tmp_path, exclude="*.jpg").groups
    assert [(x.image.parent == tmp_path, x.keep) for x in group] == [
        (True, True),
        (False, False),
    ]
    assert find_duplicates(tmp_path).removable == 2  # No image can be decoded.
    photos[0].save(tmp_path / "photo.png")
    os.link(tmp_path / "photo.png", tmp_path / "hard.png")
    assert to_go(verdicts(tmp_path)) == {"a.NEF": "a.NEF", "cut 2.jpg": "cut.jpg"}


@pytest.mark.parametrize("count", [12, 210])
def test_nearly_equal_frames_are_all_listed_however_many(photos, count):
    rng, frame = np.random.default_rng(0), np.asarray(photos[0].reduce(2))
    noisy = (frame + rng.normal(0, 2, frame.shape) for _ in range(count))
    found = find_duplicates([x.clip(0, 255).astype(np.uint8) for x in noisy])
    assert [len(group) for group in found.groups] == [count] and not found.removable


def test_a_second_scan_of_a_page_is_with_it_alone(tmp_path):
    rng, font = np.random.default_rng(0), ImageFont.load_default(13)
    for number in range(4):
        lines = ["".join(rng.choice(list("aeinrstlhdkmpg   "), 75)) for _ in range(40)]
        ImageDraw.Draw(page := Image.new("L", (600, 850), 250)).text(
            (50, 50), "\n".join(lines), 20, font
        )
        page.save(tmp_path / f"{number}.png")
    again = page.rotate(-1.4, Image.BICUBIC, translate=(5, -4), fillcolor=250)
    again.resize((580, 822)).save(tmp_path / "again.jpg")
    assert [sorted(x) for x in verdicts(tmp_path)] == [["3.png", "again.jpg"]]


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "spare"),
    [
        ("plain_background", {"w0_small.jpg": "w0.png"}),
        ("screenshots", {}),
        ("tripod_burst", {"shot0_mailed.jpg": "shot0.jpg"}),
        ("same_first_page", {}),
        ("rescanned_page", {}),
        ("best_copy", {"export.jpg": "original.heic"}),
        ("sharpened_export", {"mailed.jpg": "large.jpg"}),
        ("richer_files", {}),
        ("turned_signs", {}),
        ("tagged_copy", {}),
        ("raw_files", {"shot1.dng": "shot1.dng"}),
    ],
)
def test_the_reported_inputs(name, spare):
    groups = verdicts(SHARED / "inputs" / name / "files")
    assert to_go(groups) == spare
    if name == "rescanned_page":
        assert [sorted(x) for x in groups] == [["page0.png", "page0_rescan.png"]]
