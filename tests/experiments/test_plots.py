import pytest
from PIL import Image

from bvwc_jax.errors import InputError
from experiments import plots, publish


def results(machine, **methods):
    return {
        "encoding_machine": machine,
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


def test_a_presets_point_is_its_time_and_its_mean_at_the_largest_size():
    own = results("a", fast=(2, [70, 72]), vlad=(9, []))
    paper = results("a", LLC=(8, [60]), Control=(1, [99]))
    assert plots.preset_points(own, paper) == {"fast": (2, 71), "llc": (8, 60)}


def test_times_of_two_machines_do_not_share_a_plot():
    with pytest.raises(InputError, match="two machines"):
        plots.preset_points(results("a"), results("b"))


def test_the_committed_results_can_be_drawn(tmp_path):
    publish.draw(publish.read_all(), tmp_path)
    drawn = {path.name for path in tmp_path.iterdir()}
    assert drawn == {path.name for path in publish.ROOT.glob("docs/*.png")}
    for name in drawn:
        with Image.open(tmp_path / name) as image:
            assert image.convert("L").getextrema() == (0, 255)
