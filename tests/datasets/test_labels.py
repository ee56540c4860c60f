"""Labels as other tools export them, masks, and files that are hard to name."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bvwc_jax
from bvwc_jax import InputError, list_images, read_dataset
from bvwc_jax.datasets import synthetic
from tests.helpers import SHARED, needs_shared

NAMES = [f"{number:02}.png" for number in range(12)]
KINDS = ["ash", "elm", "oak"] * 4
WANTED = dict(zip(NAMES, KINDS, strict=True))


def write(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, "utf-8")
        else:
            Image.fromarray(content).save(path)
    return root


def labels_of(dataset):
    assert not dataset.multilabel
    pairs = zip(dataset.images, dataset.labels, strict=True)
    return {image.name: dataset.classes[label] for image, label in pairs}


def table(header, row, labels=WANTED):
    return "\n".join([header, *(row(*pair) for pair in labels.items())]) + "\n"


def marked(no, yes="1"):
    return lambda name, own: ",".join([name, *([no, yes][x == own] for x in KINDS[:3])])


def photo(seed):
    return synthetic.draw("dots", np.random.default_rng(seed), (60, 80))


def mask(level=255):
    return np.uint8(level * (np.hypot(*np.indices((60, 80)) - 30) < 12))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", table("file_name,label", "{},{}".format)),
        ("any name.csv", table("path,class", "{},{}".format)),
        ("metadata.jsonl", table("", '{{"file_name": "{}", "label": "{}"}}'.format)),
        ("metadata.jsonl", table("", '{{"image": "{}", "labels": ["{}"]}}'.format)),
        ("labels.csv", table("path,ash,elm,oak", marked("", "1.0"))),
        ("labels.csv", table("path,ash,elm,oak", marked("-1"))),
        ("_classes.csv", table("filename, ash, elm, oak", marked(" 0", " 1"))),
    ],
)
def test_a_folders_own_table_gives_its_labels(tmp_path, name, text):
    write(tmp_path, dict.fromkeys(NAMES, "") | {name: text})
    assert labels_of(read_dataset(tmp_path)) == WANTED
    assert labels_of(read_dataset(tmp_path / name)) == WANTED


def test_batch_folders_are_no_classes(tmp_path, caplog):
    placed = {f"batch_{i % 2}/{name}": WANTED[name] for i, name in enumerate(NAMES)}
    text = table("file_name,label", "{},{}".format, placed)
    write(
        tmp_path, dict.fromkeys([*placed, "batch_1/x.png"], "") | {"metadata.csv": text}
    )
    assert labels_of(read_dataset(tmp_path)) == WANTED
    assert "Left out 1 image" in caplog.text
    write(tmp_path, {"metadata.csv": text + "batch_1/x.png,a,b\n"})
    with pytest.raises(InputError, match="line 14"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "beside",
    [
        {"metadata.csv": "file_name,caption\nash/00.png,a tree\n"},
        {"metadata.csv": "file_name,label\nash/00.png,0\nelm/01.png,1\n"},
        {"labels.csv": "path,label,score\nash/00.png,elm,0.1\nelm/01.png,elm,0.2\n"},
        {"metadata.csv": "file_name,flash,blurry\nash/00.png,yes,no\nelm/01.png,no,no"},
        {"notes.csv": "path,label\nash/00.png,dark\nelm/01.png,dark\n"},
    ],
)
def test_class_folders_stay_classes_beside_another_table(tmp_path, beside):
    write(tmp_path, {f"{kind}/{name}": "" for name, kind in WANTED.items()} | beside)
    assert labels_of(read_dataset(tmp_path)) == WANTED


def test_a_table_at_the_root_serves_each_split_folder(tmp_path):
    placed = {
        f"{['train', 'test'][i // 9]}/batch{i % 2}/{x}": WANTED[x]
        for i, x in enumerate(NAMES)
    }
    text = table("file_name,label", "{},{}".format, placed)
    write(tmp_path, dict.fromkeys(placed, "") | {"metadata.csv": text})
    train, test = (labels_of(read_dataset(tmp_path, x)) for x in ("train", "test"))
    assert (train | test, len(train), len(test)) == (WANTED, 9, 3)


def test_a_table_that_repeats_the_folders_still_gives_its_groups(tmp_path):
    text = "path,label,group\na/1.png,a,x\nb/1.png,b,y"
    write(tmp_path, {"a/1.png": "", "b/1.png": "", "labels.csv": text})
    assert read_dataset(tmp_path).groups == ("x", "y")


def test_numpys_lists_and_rows_that_say_no_to_every_class(tmp_path):
    text = table("path,ash,elm,oak", marked("0")) + "x.png,0,0,0"
    write(tmp_path, {"a.csv": "path,tags\n1.png,['a' 'z']", "b.csv": text})
    assert read_dataset(tmp_path / "a.csv").classes == ("a", "z")
    assert read_dataset(tmp_path / "b.csv").targets[-1].tolist() == [-1] * 3


@pytest.mark.parametrize("names", [("a{}_img", "a{}_mask"), ("image_{}", "mask_{}")])
def test_a_photo_may_have_a_word_of_its_own(tmp_path, names):
    own, marks = (name.format(0) + ".png" for name in names)
    assert list_images(write(tmp_path, {own: photo(0), marks: mask()})) == [
        tmp_path / own
    ]


def test_the_root_of_a_roboflow_export(tmp_path, caplog):
    text = table(
        "filename, ash, elm, oak, Unlabeled", lambda *x: marked("0")(*x) + ",0"
    )
    files = dict.fromkeys([*NAMES, "x.png"], "") | {
        "_classes.csv": text + "x.png,0,0,0,1"
    }
    write(tmp_path / "train", files)
    write(tmp_path / "valid", {"1.png": "", "_classes.csv": "filename,a,b\n1.png,0,1"})
    write(tmp_path, {"README.roboflow.txt": "Exported."})
    assert labels_of(read_dataset(tmp_path)) == WANTED
    assert "Left out 1 row with no label" in caplog.text
    assert labels_of(read_dataset(tmp_path, "val")) == {"1.png": "b"}


def test_rows_without_a_label_are_counted(tmp_path, caplog):
    text = table("image,label,group", "{},{},a".format) + "x.png,,\ny.png\n00.png,,a"
    lines = table("", lambda x, y: json.dumps({"path": x, "label": y}))
    lines += '{"path": "x.png", "label": null}\n{"path": "y.png"}'
    write(tmp_path, {"a.csv": text, "a.jsonl": lines})
    for name in ("a.csv", "a.jsonl"):
        caplog.clear()
        assert labels_of(read_dataset(tmp_path / name)) == WANTED
        assert "Left out 2 rows with no label" in caplog.text


def test_rows_that_disagree_are_named(tmp_path, caplog):
    text = table("path,label", "{},{}".format) + "x.png,ash\nx.png,oak"
    path = write(tmp_path, {"a.csv": text}) / "a.csv"
    assert labels_of(read_dataset(path)) == WANTED
    assert "x.png (ash, oak)" in caplog.text
    assert read_dataset(path, separator="|").targets[-1].tolist() == [1, -1, 1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "path,a,b\n1.png,1,0\n2.png,-1,1", r"0 \(line 2\) and -1 \(line 3\)"),
        ("a.jsonl", '{"path": "1.png", "label": 1}\n[1]', "line 2: not one JSON"),
        ("a.jsonl", '{"path": "1.png", "label": [0, 1]}', "zeros and ones"),
        ("a.jsonl", '{"path": "1.png", "text": "a"}', "Its keys are path, text"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write(tmp_path, {name: text}) / name)


@pytest.mark.parametrize(
    "form",
    [
        "{kind}/shot{n}.png",
        "{kind}/shot{n}_mask.png",
        "{kind}/shot{n}-GT.bmp",
        "{kind}/label_shot{n}.png",
        "{kind}/shot{n}_truth.png",
        "{kind}/masks/shot{n}.png",
        "mask_dir/mask{n}.png",
        "ground_truth/{kind}/shot{n}_mask.png",
        "annotations/shot{n}.png",
    ],
)
@pytest.mark.parametrize("level", [0, 1, 255])
def test_masks_are_left_out_and_counted(tmp_path, form, level, caplog):
    photos = {f"{'ab'[n // 3]}/shot{n}.jpg": photo(n) for n in range(6)}
    masks = {form.format(kind="ab"[n // 3], n=n): mask(level) for n in range(6)}
    write(tmp_path, photos | masks)
    wanted = [tmp_path / name for name in photos]
    assert read_dataset(tmp_path).images == list_images(tmp_path) == wanted
    assert "Left out 6 masks" in caplog.text and "hold no images" not in caplog.text
    assert len(read_dataset(tmp_path, include_masks=True)) == 12


@pytest.mark.parametrize(
    "files",
    [
        {"mask/1.png": photo(0), "no_mask/1.png": photo(1)},
        {"mask/1.png": mask(), "hat/1.png": mask(200)},
        {"a/1.png": photo(0), "a/1_mask.png": photo(1), "a/black.png": mask(0)},
        {"a/1.png": photo(0), "a/1_bw.png": mask()},
        {"a/1.png": mask(), "a/1.bmp": mask()},
        {"labels/x.png": mask(), "boxes/y.png": photo(0)},
        {"a/1.png": mask(), "a/1.jpg": mask()},
        {"label/1.png": mask(), "box/1.png": photo(0), "bag/1.png": photo(1)},
        {"label/1.png": mask().T, "box/1.png": photo(0)},
        {"masks/a/1.png": mask(), "masks/b/1.png": mask()},
    ],
)
def test_pictures_are_not_taken_for_masks(tmp_path, files):
    assert len(list_images(write(tmp_path, files))) == len(files)


def test_classes_lie_within_a_folder_of_images_beside_one_of_masks(tmp_path):
    for kind in "ab":
        write(
            tmp_path, {f"images/{kind}/1.jpg": photo(0), f"masks/{kind}/1.png": mask()}
        )
    assert read_dataset(tmp_path).classes == ("a", "b")


def test_every_command_leaves_masks_out(bvwc, model_path, tmp_path):
    files = {"dots/1.jpg": photo(0), "dots/1.png": mask(), "dots/2_gt.png": mask()}
    folder = write(tmp_path / "new", files | {"dots/2.jpg": photo(1)})
    model = f"--model={model_path}"
    for command, told in [
        (["predict", model, folder], "2_gt.png"),
        (["evaluate", model, f"--data={folder}"], "4 images"),
        (["encode", model, folder, f"--output={tmp_path}/x.npz"], "4 images"),
        (["index", model, folder, f"--index={tmp_path}/index"], "4 images"),
    ]:
        without, given = bvwc(*command), bvwc(*command, "--include_masks")
        assert "Left out 2 masks" in without.err and told not in without.out
        assert "Left out" not in given.err and told in given.out
    assert len(bvwc_jax.build_index(path=tmp_path / "index")) == 4


def test_a_name_that_is_not_utf8_still_opens(bvwc, model_path, tmp_path):
    name, output = os.fsdecode(b"caf\xe9.png"), tmp_path / "labels.csv"
    folder = write(tmp_path / "new", {name: photo(0)})
    for _ in range(2):  # The table is then known for its own.
        done = bvwc("predict", f"--model={model_path}", folder, f"--output={output}")
        assert not done.status
    assert os.path.isfile(output.read_bytes().splitlines()[1].split(b",")[0])


def test_a_folder_that_cannot_be_listed_is_unreadable(
    bvwc, model_path, tmp_path, monkeypatch
):
    write(tmp_path, {"dots/1.png": photo(0), "dots/shut/2.png": photo(1)})
    index = tmp_path / ".index"
    assert len(bvwc_jax.build_index(tmp_path, index, encoder=model_path)) == 2
    for method in ("iterdir", "open"):  # Permissions do not hold for root.
        original = getattr(Path, method)

        def guarded(path, *more, usual=original, **named):
            if path.name == "shut":
                raise PermissionError(13, "Permission denied")
            return usual(path, *more, **named)

        monkeypatch.setattr(Path, method, guarded)
    for command in (["predict", tmp_path], ["evaluate", f"--data={tmp_path}"]):
        command.append(f"--model={model_path}")
        stopped, skipped = bvwc(*command), bvwc(*command, "--skip_unreadable")
        assert (stopped.status, skipped.status) == (1, 0)
        assert all("shut: Permission denied" in x.err for x in (stopped, skipped))
    updated = bvwc_jax.build_index(tmp_path, index)
    assert (len(updated), len(updated.last_update.unreadable)) == (2, 1)


@needs_shared
@pytest.mark.parametrize(
    ("given", "twin"),
    [
        ("metadata_jsonl/data/metadata.jsonl", "metadata_jsonl/twin.csv"),
        ("labels_file_in_folder/data", "labels_file_in_folder/data/metadata.csv"),
        ("unlabelled_rows/export.csv", "unlabelled_rows/twin.csv"),
        ("blank_and_minus_one/labels.csv", "blank_and_minus_one/twin.csv"),
        ("mask_folder_as_class/data", "mask_folder_as_class/twin"),
    ],
)
def test_the_reference_inputs_read_as_their_twins(given, twin):
    first, second = (read_dataset(SHARED / "inputs" / name) for name in (given, twin))
    assert labels_of(first) == labels_of(second)
