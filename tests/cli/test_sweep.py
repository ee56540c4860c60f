import csv
import json

import pytest
from PIL import Image

from bvwc_jax.evaluation import runs, sweeps
from bvwc_jax.training import supervised, vocabulary
from tests.helpers import BVWC_FLAGS

GRID = ["--grid=coding.theta=1,10", "--grid=classifier.c=0.01,10"]


@pytest.fixture
def crossval(bvwc, data, tmp_path):
    def run(*flags, folder="work"):
        where = f"--data={data}", f"--workdir={tmp_path / folder}"
        return bvwc("crossval", *where, "--folds=2", *BVWC_FLAGS, *flags)

    return run


def counted(monkeypatch, module, name, fail_at=None):
    calls, function = [], getattr(module, name)

    def counting(*arguments, **named):
        calls.append(1)
        if len(calls) == fail_at:
            raise KeyboardInterrupt
        return function(*arguments, **named)

    monkeypatch.setattr(module, name, counting)
    return calls


def test_points_share_stages_and_score_as_they_do_alone(
    crossval, tmp_path, monkeypatch
):
    clustered = counted(monkeypatch, vocabulary, "learn_words")
    encoded = counted(monkeypatch, supervised, "encode_rows")
    solvers = counted(monkeypatch, supervised, "solver_for")
    assert (outcome := crossval(*GRID)).status == 0, outcome
    assert [len(x) for x in (clustered, encoded, solvers)] == [2, 4, 4]
    with (tmp_path / "work/sweep.csv").open() as file:
        rows = {(x["coding.theta"], x["classifier.c"]): x for x in csv.DictReader(file)}
    assert list(rows) == [("1", "0.01"), ("1", "10"), ("10", "0.01"), ("10", "10")]
    assert Image.open(tmp_path / "work/sweep.png").width > 500
    theta, c = max(rows, key=lambda point: float(rows[point]["score"]))
    assert f"Use bvwc coding.theta={theta} classifier.c={c}" in outcome.out
    flags = f"--config.coding.theta={theta}", f"--config.classifier.c={c}"
    crossval(*flags, folder="alone")
    tables = [(tmp_path / x / "predictions.csv").read_text() for x in ("work", "alone")]
    assert tables[0] == tables[1]


def test_it_picks_up_after_a_kill_and_keeps_a_users_table(
    crossval, tmp_path, monkeypatch
):
    steps = counted(monkeypatch, runs, "train_models", fail_at=4)
    assert crossval(*GRID).status == 130
    assert crossval(*GRID).status == crossval(*GRID).status == 0
    assert len(steps) == 5
    results = json.loads((tmp_path / "work/crossval.json").read_text())
    assert [len(x["splits"]) for x in results["configs"].values()] == [2] * 4
    table = tmp_path / "work/sweep.csv"
    table.write_text(table.read_text().replace("\n", ",note\n"))
    assert "left as it is" in crossval(*GRID).err


def test_the_log_compares_with_the_last_run_even_if_that_was_reused(crossval):
    assert "Reusing finished results" not in crossval().err
    assert "its images, labels or split changed" in crossval("--seed=1").err
    log = crossval().err
    assert log.count("Reusing finished results") == 1 and "computed again" not in log
    assert "its settings changed" in crossval("--config.classifier.c=3").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grid=coding.theta"], "must be like"),
        (["--grid=coding.teta=1,2"], "Did you mean coding.theta"),
        (["--grid=coding.theta=1,-2"], "0 or more"),
        ([GRID[0], "--grid=config.coding.theta=3"], "twice"),
        ([GRID[0], "--config.coding.theta=3"], "is in the grid"),
        ([f"--grid=a{n}=1,2" for n in range(40)], "up to 1,000 points"),
    ],
)
def test_a_wrong_grid_is_refused_before_any_work(crossval, tmp_path, flags, message):
    assert message in crossval(*flags).err
    assert not (tmp_path / "work").exists()


def test_a_list_is_one_value_within_brackets():
    grid = sweeps.parse_grid(["pooling.grids=1, (1,2), [1,2,3x1],1"])
    assert grid["pooling.grids"] == ["1", "(1,2)", "[1,2,3x1]"]
