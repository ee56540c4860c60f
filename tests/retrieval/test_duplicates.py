import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

from bvwc_jax import find_duplicates
from bvwc_jax.retrieval import duplicates
from experiments.edits import EDITS


def names(found):
    return sorted(sorted(str(copy.image) for copy in group) for group in found.groups)


@pytest.mark.parametrize(
    "approximate", [False, pytest.param(True, marks=pytest.mark.slow)]
)
def test_every_kind_of_copy_is_with_its_original(photos, approximate, monkeypatch):
    monkeypatch.setattr(duplicates, "APPROXIMATE_FROM", 1 if approximate else 999)
    images, rng = {str(n): x for n, x in enumerate(photos)}, np.random.default_rng(0)
    for number, (kind, edit) in enumerate(EDITS.items()):
        images[kind] = edit(photos[number], rng)
    found = find_duplicates(images)
    assert names(found) == sorted([str(n), kind] for n, kind in enumerate(EDITS))
    assert not {group[0].image for group in found.groups} & {
        "framed",
        "cropped",
        "tilted",
    }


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
        ("2", "a/blank.png", "yes", "no"),
        ("2", "b/blank.png", "yes", "yes"),
    ]
    assert "a/bad.png" in outcome.err and "1 unreadable" in outcome.err
    assert "&lt;small&gt;.jpg" in Path("r.html").read_text()
