"""The docs' code runs, and their tables and lists are current."""

import json
import re
import shlex
import shutil
import sys

import nbclient
import nbformat
import pytest
from PIL import Image

import bvwc_jax
import bvwc_jax.mains
from bvwc_jax.configs.presets import PRESETS
from bvwc_jax.configs.sections import defaults
from bvwc_jax.configs.values import convert, flatten
from experiments import publish, verdicts
from experiments.inspection import inspection_tables
from experiments.inspection.drawn_parts import write_parts
from tests.helpers import PAGES, ROOT, SMALL, code_blocks, small_accurate

RELEASED_CODE = {
    version: json.loads((ROOT / "tests/released" / version / "docs.json").read_text())
    for version in ("v2", "v3")
}
# As the changelog says, a mirrored copy now stays.
UPGRADE_STEP = "found.groups[0]] == [True, False]", "found.groups[0]] == [True, True]"


def text(name):
    return PAGES[name].read_text("utf-8")


def pages_with_code():
    """Today's pages, and those of each release whose code has changed since."""
    today = {name: list(map(list, code_blocks(name))) for name in PAGES}
    return [
        pytest.param(
            name,
            blocks,
            id=f"{version} {name}",
            marks=[pytest.mark.slow] * (version == "v2"),
        )
        for version, pages in {"today": today, **RELEASED_CODE}.items()
        for name, blocks in pages.items()
        if blocks and (pages is today or blocks != today.get(name))
    ]


@pytest.mark.parametrize(("name", "blocks"), pages_with_code())
def test_code_runs(name, blocks, bvwc, data, tmp_path, monkeypatch, request):
    if name == "pretrained.md":
        request.getfixturevalue("real")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    small = SMALL
    if name in ("README.md", "inspection.md", "guide/classify.md"):
        small = {key: x for key, x in SMALL.items() if not key.startswith("keep.")}
    for preset, values in (PRESETS | {"accurate": small_accurate()}).items():
        if not preset.startswith("pretrained"):
            monkeypatch.setitem(PRESETS, preset, flatten(values) | small)
    shutil.copytree(data / "train", "photos")
    if name == "guide/inspect.md":
        write_parts(tmp_path / "parts", good=5, tested=1)
    if name == "README.md":
        shutil.move("photos/rings", "photos/oak")
    shutil.copytree(data / "test", "held_out")
    (tmp_path / "new").mkdir()
    with Image.open("held_out/dots/00.png") as image:
        image.save("new/leaf.jpg")
    rows = [f"{path},{path.parent.name}" for path in tmp_path.glob("photos/*/*.png")]
    (tmp_path / "manifest.csv").write_text("\n".join(["path,label", *rows]))
    namespace = {}
    for module in ("triangle", "filters"):  # Another page may have registered its own.
        monkeypatch.delitem(sys.modules, module, raising=False)
    for language, code in blocks:
        code = code.replace(*UPGRADE_STEP)
        if file := re.match(r"# (\w+)\.py\n", code):
            (tmp_path / f"{file[1]}.py").write_text(code)
            continue
        if language == "python":
            exec(code, namespace)
            continue
        lines = [line for line in code.splitlines() if not line.startswith("#")]
        for program, *arguments in map(shlex.split, lines):
            outcome = bvwc(*arguments)
            assert (program, outcome.status) == ("bvwc", 0), outcome


@pytest.mark.parametrize(("name", "pictures"), [("walkthrough", 8), ("sweeps", 2)])
def test_a_notebook_runs_and_draws(name, pictures):
    notebook = nbformat.read(ROOT / "docs" / f"{name}.ipynb", 4)

    def drawn():
        outputs = (x for cell in notebook.cells for x in cell.get("outputs", []))
        return sum("image/png" in output.get("data", {}) for output in outputs)

    assert drawn() == pictures, "The manual shows the stored outputs."
    nbclient.execute(notebook, cwd=ROOT)
    assert drawn() == pictures


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r".*pytest.*", text("README.md"))
    assert command in (ROOT / ".ci" / "run").read_text()


def test_every_public_name_preset_and_default_is_documented():
    assert [
        n
        for n in [*bvwc_jax.__all__, *bvwc_jax.mains.__all__]
        if not re.search(rf"`{n}\b", text("reference/api.md"))
    ] == []
    page, known = text("reference/configuration.md"), defaults()
    assert all(f"| `{name}`" in page for name in PRESETS)
    listed = dict(re.findall(r"^\| `(\w+\.\w+)` \| ([^|]*?) ?\|", page, re.MULTILINE))
    assert {k: convert(k, v, type(known[k])) for k, v in listed.items()} == known


@pytest.mark.parametrize("name", PAGES)
def test_tables_are_current_and_links_lead_somewhere(name):
    assert publish.refreshed(text(name), publish.read_all()) == text(name)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(name)):
        assert (page := PAGES[name].parent / (target or PAGES[name].name)).exists()
        if anchor:
            titles = re.findall(
                r"^#+ (.*)", page.read_text("utf-8").lower(), re.MULTILINE
            )
            assert anchor in [
                re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles
            ]
    assert not name.startswith("guide/") or "<!-- table" not in text(name)


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([1, 1.1, 0.9], "held"),
        ([-1, -1.1, -0.9], "did not hold"),
        ([2, -1, 3], "within noise"),
        ([5], "too few splits"),
        ([], "too few splits"),
    ],
)
def test_claims_are_judged_on_paired_splits(gains, verdict):
    def method(offsets):
        return {
            "splits": {i: {"scores": {"5": 9 * i + x}} for i, x in enumerate(offsets)}
        }

    results = {"x": {"methods": {"a": method(gains), "b": method([0] * 4)}}}
    claim = verdicts.Claim("", "x", "a", "b")
    assert verdicts.table([claim], results, "", ()).endswith(f"| {verdict} |")


def test_a_verdict_has_both_means_and_the_interval_of_one_size():
    def method(*scores):
        return {
            "splits": {i: {"scores": {"5": x, "9": 0}} for i, x in enumerate(scores)}
        }

    results = {"x": {"methods": {"a": method(51, 62, 73, 0), "b": method(50, 60, 70)}}}
    claim = verdicts.Claim("A", "x", "a", "b", only="5")
    row = verdicts.table([claim], results, "", ("a", "b")).splitlines()[-1]
    # Student's t for two degrees of freedom is 4.303, and the standard error 1 / √3.
    assert row == "| A | 62.00 | 60.00 | 3 | +2.00 ± 2.48 | within noise |"


def test_a_claim_pairs_the_splits_of_two_experiments():
    def experiment(scores):
        splits = {seed: {"scores": {"5": x}} for seed, x in scores.items()}
        return {"methods": {"a": {"splits": splits}}}

    results = {"x": experiment({1: 60, 2: 70}), "y": experiment({0: 1, 1: 2, 2: 3})}
    claim = verdicts.Claim("", "x", "a", "a", worse_in="y")
    assert verdicts.paired_scores(claim, results).tolist() == [[60, 2], [70, 3]]


def test_inspection_has_intervals():
    rates = dict.fromkeys(["pixel_auc", "aupro", "recall", "false_alarms"], 0)
    runs = {str(seed): rates | {"auc": x} for seed, x in enumerate([0.51, 0.62, 0.73])}
    table = inspection_tables.DEFECT_TABLES["scores"]({"a": {"b": runs}})
    assert "| `a` | b | 3 | 62.0 ± 27.3 |" in table
