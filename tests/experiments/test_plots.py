import numpy as np
import pytest
from matplotlib.figure import Figure

from bvwc_jax.configs.presets import PRESETS
from experiments import plots, publish, tables
from tests.helpers import LATER_PRESETS


def results(**methods):
    return {
        "methods": {
            name: {
                "encoding_ms": milliseconds,
                "splits": {
                    str(seed): {"scores": {"5": 1.0, "30": score}}
                    for seed, score in enumerate(scores)
                },
            }
            for name, (milliseconds, scores) in methods.items()
        },
    }


def test_a_presets_point_is_its_time_in_one_run_and_its_mean_at_the_largest_size():
    own = results(fast=(2, [70, 72]), vlad=(9, []), llc=(8, []))
    paper = results(LLC=(30, [60]), Control=(1, [99]))
    assert plots.preset_points(own, paper) == {"fast": (2, 71), "llc": (8, 60)}


def test_each_plot_shows_the_committed_results(tmp_path, monkeypatch):
    figures, save = {}, Figure.savefig

    def watched(figure, path, **options):
        figures[path.name] = figure
        save(figure, path, **options)

    monkeypatch.setattr(Figure, "savefig", watched)
    publish.draw(committed := publish.read_all(), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        path.name for path in publish.ROOT.glob("docs/measurements/*.png")
    }

    def mean(experiment, method, size):
        splits = committed[experiment]["methods"][method]["splits"].values()
        return pytest.approx(np.mean([split["scores"][size] for split in splits]))

    def lines(axes):
        return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}

    (axes,) = figures["benchmark.png"].axes
    rows = {
        tables.CONTESTS[n].replace("`", ""): x
        for n, x in committed["benchmark"].items()
    }
    titles = [label.get_text() for label in axes.get_yticklabels()]
    assert sorted(titles) == sorted(rows)
    for row, (title, bar) in enumerate(zip(titles, axes.patches, strict=True)):
        assert (bar.get_bbox().x1, bar.get_center()[1]) == pytest.approx(
            (rows[title]["speedup"], row)
        )

    recall, _, _, accuracy = map(lines, figures["approximate.png"].axes)
    for size, key, panel in [
        ("2048", "recall", recall),
        ("65536", "accuracy", accuracy),
    ]:
        searches = committed["approximate"][size]["searches"]
        shown = [[method, *point] for method, line in panel.items() for point in line]
        assert shown == [[x["method"], x["microseconds"], x[key]] for x in searches]

    curves = {
        k: x for axes in figures["llc_figures.png"].axes for k, x in lines(axes).items()
    }
    assert curves.keys() == committed["llc_figures"]["methods"].keys()
    for name, points in curves.items():
        assert points == [[n, mean("llc_figures", name, str(n))] for n in (5, 15, 30)]

    caltech, scenes = map(lines, figures["presets.png"].axes)
    assert scenes.keys() == PRESETS.keys() - set(LATER_PRESETS) | {"auto"}
    for points, preset, experiment, method, size in [
        (caltech, "auto", "presets_caltech101", "auto", "30"),
        (caltech, "fast", "presets_caltech101", "fast", "30"),
        (caltech, "lsac", "bvwc_table1", "1km-LSAC", "30"),
        (caltech, "lsac_bilevel", "bvwc_table1", "2km-LSAC", "30"),
        (scenes, "scspm", "bvwc_table2", "SC", "100"),
    ]:
        own = "presets_caltech101" if points is caltech else "presets_scenes15"
        time = committed[own]["methods"][preset]["encoding_ms"]
        assert points[preset] == [[time, mean(experiment, method, size)]]
