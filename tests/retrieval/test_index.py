import csv
import io
import os
import shutil
import sqlite3
from pathlib import Path

import filelock
import numpy as np
import pytest

from bvwc_jax import InputError, build_index, open_index
from bvwc_jax.copies.simhash import SimHash
from bvwc_jax.retrieval import building, filling, signature_search, updating
from bvwc_jax.retrieval.index import read_signature_encoder
from experiments.search.holidays import average_precision
from tests.runtime.test_processes import start_hosts
from tests.test_damage import damaged


@pytest.fixture(scope="module")
def built(photos, tmp_path_factory):
    root = tmp_path_factory.mktemp("collection")
    (root / "photos").mkdir()
    for number, photo in enumerate(photos[:6]):
        photo.save(root / f"photos/{number}.png")
    build_index(root / "photos", root / "index")
    return root


@pytest.fixture(autouse=True)
def moved(built, tmp_path, monkeypatch):
    """Every test has the index and its collection in a new place."""
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "moved"))


def best(query, index=None, **options):
    return str((index or open_index("index")).search(query, **options)[0][0].image)


def test_signatures_keep_angles():
    features = np.random.default_rng(0).normal(size=(50, 300)).astype(np.float32)
    features[1] += features[0]
    simhash = SimHash.from_bytes(SimHash.of(features, 8192, 0, 0).to_bytes())
    centred = features - features.mean(0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    differing = [
        np.unpackbits(simhash(x) ^ simhash(features[0])).mean() for x in features
    ]
    np.testing.assert_allclose(
        np.cos(np.pi * np.array(differing)), centred @ centred[0], atol=0.06
    )


def test_views_and_regions_find_their_picture(photos):
    index = open_index("index")
    hits = index.search([photos[2], photos[3].rotate(90, expand=True)], top=99)
    assert [str(each[0].image) for each in hits] == ["photos/2.png", "photos/3.png"]
    assert (len(hits[0]), hits[0][0].score) == (6, pytest.approx(1, abs=1e-3))
    assert hits[0][1].score < 0.3 and not len(hits[0][1].matches)
    pair = np.hstack([photos[1], photos[4]])
    assert best(pair, index, region=(20, 20, 120, 100)) == "photos/1.png"
    ((hit,),) = index.search(pair, region=(256 + 128, 0, 128, 192), top=1)
    assert (str(hit.image), len(hit.matches) > 10) == ("photos/4.png", True)
    np.testing.assert_allclose(
        hit.matches[:, 1, 0], 0.5 + hit.matches[:, 0, 0] / 2, atol=0.03
    )
    with pytest.raises(InputError, match="within the image's 512 × 192"):
        index.search(pair, region=(500, 0, 20, 20))


def test_an_update_encodes_only_what_changed(photos, bvwc):
    reader = open_index("index")
    os.remove("photos/0.png")
    os.rename("photos/1.png", "photos/renamed.png")
    os.utime("photos/3.png", (0, 0))
    photos[6].save("photos/2.png")
    photos[7].save("photos/new.png")
    Path("photos/bad.jpg").write_text("no image")
    outcome = bvwc("index", "--index=index")
    assert (
        "6 images in index: 2 encoded, 4 unchanged, 2 removed, 1 unreadable"
        in outcome.out
    )
    assert "photos/bad.jpg: not an image" in outcome.err
    found = [best(photos[n], reader, verify=0) for n in (1, 6, 7)]
    assert found == ["photos/renamed.png", "photos/2.png", "photos/new.png"]
    assert build_index("photos", "index", exclude="new.*").last_update[:3] == (0, 5, 1)
    assert sorted(os.listdir("index"))[0] == "index.sqlite"


def test_an_index_that_moves_alone_finds_its_images(photos, built):
    shutil.rmtree("photos")
    assert best(photos[0]) == str(built / "photos/0.png")


def test_an_index_from_inside_its_collection_moves_alone(photos):
    encoder = open_index("index").encoder
    build_index("photos", "photos/inner", encoder=encoder)
    Path("other").mkdir()
    os.rename("photos/inner", "other/inner")
    assert best(photos[0], open_index("other/inner")) == "photos/0.png"
    assert build_index([], "other/inner").last_update[:2] == (0, 6)


@pytest.mark.parametrize("place", ["drive", "photos/mount"])
@pytest.mark.parametrize("leaves_a_folder", [False, True, "with a marker"])
def test_an_unplugged_drive_keeps_its_images(place, leaves_a_folder, photos, caplog):
    Path(place, "2024").mkdir(parents=True)
    photos[7].save(f"{place}/2024/7.png")
    build_index("drive" if place == "drive" else (), "index")

    def unplug():
        os.rename(place, "unplugged")
        if leaves_a_folder:
            os.mkdir(place)
        if leaves_a_folder == "with a marker":
            Path(place, "2024").mkdir()
            Path(place, "NOT_MOUNTED").touch()

    unplug()
    for _ in range(2):
        assert build_index("photos", "index").last_update[:3] == (0, 7, 0)
    assert f"unplugged drive: {place}. The index keeps 1 image" in caplog.text
    with pytest.raises(InputError, match=f"bring back {place}, or add --prune"):
        build_index((), "index", relearn=True)
    shutil.rmtree(place, ignore_errors=True)
    os.rename("unplugged", place)
    assert build_index((), "index").last_update[:3] == (0, 7, 0)
    unplug()
    assert build_index((), "index", prune=True).last_update[:3] == (0, 6, 1)
    photos[7].save(f"{place}/7.png") if leaves_a_folder else None
    assert len(build_index((), "index")) == 6 + bool(leaves_a_folder and "/" in place)


@pytest.mark.parametrize("stranger", [False, True])
def test_one_folder_comes_along_and_another_stays(photos, stranger):
    for number, name in enumerate(["project/own", "nas", "deep/nas"][: 2 + stranger]):
        Path(name).mkdir(parents=True)
        photos[number].save(f"{name}/0.png")
    encoder = open_index("index").encoder
    build_index(["project/own", "nas"], "project/index", encoder=encoder, exclude="x")
    Path("deep").mkdir(exist_ok=True)
    os.rename("project", "deep/project")
    index, places = open_index("deep/project/index"), ["deep/project/own", "nas"]
    for _ in range(3):  # Before an update and after it.
        assert [best(x, index) for x in photos[:2]] == [f"{x}/0.png" for x in places]
        assert index.excluded == {Path(x): ["x"] for x in places}
        assert build_index((), "deep/project/index").last_update[:3] == (0, 2, 0)


def test_another_folder_of_the_same_name_is_not_taken_for_its_own(photos, built):
    for number in range(6):
        photos[6 + number].save(f"photos/{number}.png")
    assert best(photos[0]) == str(built / "photos/0.png")
    assert build_index((), "index").last_update[:3] == (0, 6, 0)


def test_files_of_one_size_and_date_that_swap_names(photos):
    for name, photo in zip("ab", photos[6:], strict=False):
        photo.save(f"photos/{name}.bmp")
        os.utime(f"photos/{name}.bmp", (9, 9))
    build_index((), "index")
    for old, new in ("ac", "ba", "cb"):
        os.rename(f"photos/{old}.bmp", f"photos/{new}.bmp")
    assert build_index((), "index").last_update.encoded == 0
    assert best(photos[6], verify=0) == "photos/b.bmp"


def test_globs_add_up_are_shown_and_can_be_cleared(photos, bvwc):
    Path("photos/2024/private").mkdir(parents=True)
    photos[6].save("photos/2024/private/6.png")
    bvwc("index", "--index=index", "--exclude=private")
    outcome = bvwc("index", "--index=index", "photos", "--exclude=0.png")
    assert "Leaving out of photos: private, 0.png" in outcome.err
    assert len(build_index("photos/2024", "index")) == 5
    os.rename("photos", "elsewhere")
    assert build_index("elsewhere", "index").last_update[:2] == (0, 5)
    Path("unrelated").mkdir()
    photos[7].save("unrelated/0.png")
    assert len(build_index("unrelated", "index")) == 6
    assert "8 images" in bvwc("index", "--index=index", "--clear_exclude").out


@pytest.mark.parametrize("seed", range(3))
def test_after_any_changes_it_answers_as_a_fresh_index(photos, seed):
    rng, globs, encoder = np.random.default_rng(seed), [], open_index("index").encoder
    small, drive = [x.reduce(2) for x in photos], Path("drive")
    drive.mkdir()
    small[0].save("drive/first.png")
    build_index("drive", "index")
    for step in range(12):
        files = sorted([*Path("photos").rglob("*.png"), *Path("drive").rglob("*.png")])
        file, other = files[rng.integers(len(files))], files[rng.integers(len(files))]
        action, new = (
            rng.choice(["add", "rename", "swap", "folder", "unplug", "exclude"]),
            [],
        )
        if action == "add":
            (folder := other.parent / f"sub{step % 2}").mkdir(exist_ok=True)
            small[step].rotate(step).save(folder / f"new{step}.png")
        elif action == "rename":
            file.rename(other.parent / f"renamed{step}.png")
        elif action == "swap" and file != other:
            file.rename("spare"), other.rename(file), Path("spare").rename(other)
        elif action == "folder" and len(file.parts) > 2:
            file.parent.rename(file.parent.with_name(f"moved{step}"))
        elif action == "unplug" and drive.name == "drive":
            drive = drive.rename("unplugged")
        elif action == "exclude":
            globs += (new := [file.name])
        build_index((), "index", exclude=new)
    drive.rename("drive")
    index = build_index((), "index")
    signature_encoder = read_signature_encoder(index._catalogue)
    with pytest.MonkeyPatch.context() as patch:  # The signer is part of the encoding.
        patch.setattr(filling, "_from_readable", lambda *_: signature_encoder)
        fresh = build_index(["photos", "drive"], encoder=encoder, exclude=globs)
    for ours, wanted in zip(
        *(x.search(small[:3], top=99, verify=0) for x in (index, fresh)), strict=True
    ):
        assert {x.image: x.score for x in ours} == pytest.approx(
            {x.image: x.score for x in wanted}, abs=1e-3
        )


def test_a_stopped_update_resumes_and_can_be_searched_meanwhile(photos, monkeypatch):
    def encode(sources, *rest):
        if Path("photos/9.png") in sources:
            assert best(photos[7], verify=0) == "photos/7.png"
            with pytest.raises(InputError, match="Another process is updating"):
                build_index("photos", "index")
            raise KeyboardInterrupt
        return original(sources, *rest)

    original = updating._encode
    for number in (6, 7, 8, 9):
        photos[number].save(f"photos/{number}.png")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(updating, "_CHUNK", 2)
        patch.setattr(updating, "_encode", encode)
        build_index("photos", "index")
    assert not filelock.FileLock("index/writer.lock").is_locked
    assert build_index("photos", "index").last_update[:2] == (2, 8)


def test_outgrowing_and_relearning(photos, model, caplog):
    reader = open_index("index")
    words = reader.encoder.vocabulary.words
    for number in range(18):
        photos[6 + number % 6].rotate(number).save(f"photos/more{number}.png")
    assert build_index((), "index").last_update[:3] == (24, 0, 0)
    assert "learning it again" in caplog.text
    assert best(photos[4], reader, verify=0) == "photos/4.png"
    assert not np.array_equal(reader.encoder.vocabulary.words, words)
    assert build_index((), "index").last_update.encoded == 0
    for spec in ({"config": "vlad"}, {"encoder": model}):
        with pytest.raises(InputError, match="add --relearn"):
            build_index((), "index", **spec)
    assert len(build_index((), "index", encoder=model, relearn=True)) == 24
    assert best(photos[4], reader, verify=0) == "photos/4.png"
    assert reader.encoder.width == model.encoder.width
    for number in range(80):  # An encoder that was given is kept.
        shutil.copy("photos/0.png", f"photos/copy{number}.png")
    assert build_index((), "index").last_update[:2] == (0, 104)


def test_a_setting_alone_keeps_the_rest_of_the_recipe():
    def asked(**settings):
        config = {f"image.{key}": value for key, value in settings.items()}
        index = build_index("photos", "new", config=config, relearn=True)
        return index.encoder.record.asked

    usual = open_index("index").encoder.record.asked
    first = asked(min_side=40)
    assert first == usual | {"image.min_side": 40}
    again = build_index((), "new", config={"image.min_side": 40})
    assert again.last_update.unchanged == 6
    with pytest.raises(InputError, match="min_side=40.*add --relearn"):
        build_index((), "new", config={"image.min_side": 50})
    assert asked(max_side=200) == first | {"image.max_side": 200}


def test_an_index_keeps_the_runtime_that_it_was_built_with():
    index = build_index((), "index", config={"runtime.max_megapixels": 0.01})
    with pytest.raises(InputError, match="limit of 10,000 pixels"):
        index.search("photos/0.png")
    build_index((), "index", relearn=True, seed=1)
    assert index.excluded == {}  # This takes up the new vocabulary.
    assert index.encoder.config.runtime.max_megapixels == 0.01


def test_arrays_by_place_and_by_name(photos):
    encoder, arrays = open_index("index").encoder, list(map(np.asarray, photos))
    ((hit,),) = build_index(np.stack(arrays[:3]), encoder=encoder).search(
        arrays[2], top=1
    )
    assert (hit.image, len(hit.matches) > 10) == (2, True)
    build_index({"first": arrays[8]}, "index")
    build_index({"second": photos[9]}, "index")
    assert [best(x) for x in arrays[8:10]] == ["first", "second"]


def test_the_approximate_search_follows_updates(photos, monkeypatch):
    monkeypatch.setattr(building, "APPROXIMATE_FROM", 3)
    assert build_index((), "index")._lists.inverted.ntotal == 6
    os.remove("photos/0.png")
    photos[6].save("photos/6.png")
    index = build_index((), "index")
    assert index._lists.inverted.ntotal == 6
    found, exact = (index.search(photos[:7], verify=0, exact=x) for x in (False, True))
    assert [[x[:2] for x in each] for each in found] == [
        [x[:2] for x in each] for each in exact
    ]


def test_the_quick_scan_finds_what_the_checked_one_does(photos, monkeypatch):
    os.remove("photos/2.png")
    index = build_index((), "index")
    wanted = index.search(photos[:3], verify=0)
    monkeypatch.setattr(signature_search, "_MOST_CHECKED", 0)
    monkeypatch.setattr("bvwc_jax.retrieval.catalogue._JOINED_ROWS", 2)
    for found, own in zip(index.search(photos[:3], verify=0), wanted, strict=True):
        assert [x[:2] for x in found] == [x[:2] for x in own]


def test_damage_is_refused_by_name_or_changes_nothing(photos):
    def rows():
        catalogue = open_index("index")._catalogue
        with catalogue.transaction():
            return [x.tolist() for _, x in catalogue.blocks()]

    wanted, refusals = rows(), 0
    for _ in damaged(Path("index/index.sqlite"), 60):
        try:
            assert rows() == wanted
        except InputError as error:
            assert "The index" in str(error) and "index is damaged" in str(error)
            refusals += 1
    assert refusals > 10


def test_the_commands_keep_names_text(photos, bvwc):
    os.rename("photos/0.png", name := "=a<script>\udcff.png")
    assert bvwc("index", "--index=index", name).status == 0
    flags = ["--index=index", name, "--top=2", "--report=r.html"]
    for _ in range(2):
        outcome = bvwc("search", *flags, "--output=r.csv")
        assert outcome.status == 0, outcome
    header, first, _ = csv.reader(io.StringIO(os.fsdecode(Path("r.csv").read_bytes())))
    assert header == ["query", "rank", "path", "score"]
    assert first[:3] == [f"./{name}", "1", f"./{name}"]
    page = Path("r.html").read_text()
    assert "<script>" not in page and "patches match" in page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search --index=nowhere photos", "no index nowhere"),
        ("search --index=photos photos", "not an index"),
        ("search --index=index photos --region=1,2", "left,top,width,height"),
        ("search --index=index photos --report=photos/0.png", "left as it is"),
        ("index --index=photos photos", "folder of its own"),
        ("index --index=new missing", "does not exist"),
        ("index --index=new photos --config=bvwc", "needs labels"),
        ("duplicates photos --config.codebook.size=9", "only runtime"),
    ],
)
def test_mistakes_are_named(bvwc, line, message):
    outcome = bvwc(*line.split())
    assert (outcome.status, outcome.out, message in outcome.err) == (1, "", True)


def test_a_later_format_is_refused():
    sqlite3.connect("index/index.sqlite").execute(
        "PRAGMA user_version = 2"
    ).connection.close()
    with pytest.raises(InputError, match="format version 2.*Upgrade"):
        open_index("index")


@pytest.mark.slow
def test_two_hosts_share_the_encoding(photos):
    for number in range(6, 12):
        photos[number].save(f"photos/{number}.png")
    hosts = start_hosts(["index", f"--index={Path.cwd()}/new", Path.cwd() / "photos"])
    outputs = [host.communicate(timeout=300) for host in hosts]
    assert [host.returncode for host in hosts] == [0, 0], outputs
    found = open_index("new").search(photos, top=1, verify=0)
    assert [hits[0].image.stem for hits in found] == list(map(str, range(12)))


def test_average_precision_by_trapezoids():
    assert average_precision([True, False, True]) == pytest.approx(
        (1 + (1 / 2 + 2 / 3) / 2) / 2
    )
