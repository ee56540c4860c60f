import pytest

from bvwc_jax import InputError, read_dataset

CLEAN = 'path,label,group\nx/1.png,"a, b",s1\nx/1.png,é,s1\n2.png,é,s2\n'


def read(folder, text, encoding="utf-8"):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    return read_dataset(folder / "list.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("x/", ".\\x\\"),
        "sep=,\n\n" + CLEAN + ",,\n\n" + CLEAN,
        " Label ;PATH;note;Group;\na, b;x/1.png;;s1;\n;;;;\n"
        "é ;x/1.png;?;s1;\né;2.png;;s2;",
        CLEAN.replace(",", "\t").replace("\t b", ", b"),
    ],
)
def test_as_spreadsheets_save_it(tmp_path, text):
    dataset = read(tmp_path, text)
    assert dataset.images == [tmp_path / "2.png", tmp_path / "x" / "1.png"]
    assert (dataset.classes, dataset.groups) == (("a, b", "é"), ("s2", "s1"))
    assert dataset.targets.tolist() == [[-1, 1], [1, 1]]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (CLEAN, "cp1252", "not UTF-8"),
        (CLEAN, "utf-16", "not UTF-8"),
        ("", "utf-8", "needs a header"),
        ("photo,kind\n1.png,a", "utf-8", "needs a header"),
        ("path,label\n", "utf-8", "lists no images"),
        ("path,label,Label\n1.png,a,b", "utf-8", "label twice"),
        ("path,label\n1.png,a\n\n,b\n", "utf-8", "line 4: the path is empty"),
        ("path,label\n1.png,a,b\n", "utf-8", "line 2: more cells"),
        ("path,label,\n1.png,a,b\n", "utf-8", "line 2: more cells"),
        ('path,label\n1.png,"a\n2.png,b\n', "utf-8", "quotes"),
        (CLEAN + "2.png,c,s3", "utf-8", "two groups"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, encoding, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, encoding)


def test_a_split_column_is_obeyed(tmp_path):
    train = read(tmp_path, "path,label,split\n1.png,a,Train\n2.png,b,test\n")
    test = read_dataset(tmp_path / "list.csv", "test")
    assert (train.classes, test.classes) == (("a",), ("b",))
    with pytest.raises(InputError, match="line 2: the split must be"):
        read(tmp_path, "path,label,split\n1.png,a,fold 3\n")


@pytest.mark.parametrize("other", ["OAK", "oak.", "ｏａｋ"])
def test_names_that_look_alike_get_a_warning(tmp_path, other, caplog):
    dataset = read(tmp_path, f"path,label,group\n1.png,oak,oak\n2.png,{other},{other}")
    assert set(dataset.classes) == {"oak", other}
    assert "labels look alike" in caplog.text
    assert "groups look alike" in caplog.text


def test_labels_that_are_one_number_get_a_warning(tmp_path, caplog):
    read(tmp_path, "path,label\n1.png,1\n2.png,1.0\n3.png,10")
    assert "kept apart: '1' and '1.0'\n" in caplog.text


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("path,label\nup/é 1,oak\nup/2,ash", {}),
        ("file_name,label\n./up/e\u0301 1.png,oak\nUP/2.PNG,ash", {}),
        ("filename, oak, ash\nup/é 1.png, 1, 0\nup/2.png, 0, 1", {}),
        ("File,survey\npath,label,label_\nup/é 1,oak,x\nup/2,ash,x", {}),
        ('id,fname,label\n1,up/é 1,"{""choices"": [""oak""]}"\n2,up/2,ash', {}),
        ("id,label\né 1,oak\n2,ash", {"root": "up"}),
        (
            "id,choice,image\n0,oak,/data/up/%C3%A9%201.png\n1,ash,/data/x/?d=up/2.png",
            {"root": ".", "columns": {"label": "choice"}},
        ),
    ],
)
def test_as_other_tools_write_it(tmp_path, text, options, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "up").mkdir()
    (tmp_path / "list.csv").write_text(text, "utf-8")
    for name in ("é 1.png", "2.png", "2.txt"):
        (tmp_path / "up" / name).touch()
    dataset = read_dataset("list.csv", **options)
    assert [x.as_posix() for x in dataset.images] == ["up/2.png", "up/é 1.png"]
    assert (dataset.classes, dataset.labels.tolist()) == (("ash", "oak"), [0, 1])


def test_a_name_without_extension_must_mean_one_file(tmp_path):
    for name in ("1.png", "1.jpg"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="line 2: .* could be any of"):
        read(tmp_path, "path,label\n1,a")


@pytest.mark.parametrize("separator", " |")
def test_joined_tags(tmp_path, separator, caplog):
    joined = read(tmp_path, f"path,label\n1.png,a\n2.png,b\n3.png,a{separator}b")
    assert len(joined.classes) == 3
    assert f"--separator='{separator}'" in caplog.text
    parted = read_dataset(tmp_path / "list.csv", separator=separator)
    assert parted.targets.tolist() == [[1, -1], [-1, 1], [1, 1]]


def test_a_class_named_target_is_not_the_label_column(tmp_path):
    dataset = read(tmp_path, "filename,decoy,target\n1.png,1,0\n2.png,0,1")
    assert dataset.classes == ("decoy", "target")


def test_a_missing_file_does_not_pass_for_its_namesake(tmp_path):
    (tmp_path / "cats").mkdir()
    for name in ("cats/1.png", "1.png"):
        (tmp_path / name).touch()
    read(tmp_path, "path,label\n/data/cats/1.png,a\n/data/dogs/1.png,b")
    dataset = read_dataset(tmp_path / "list.csv", root=tmp_path)
    assert [x.exists() for x in dataset.images] == [False, True]
