import sys

import numpy as np
import pytest
from absl import flags
from ml_collections import config_flags

from bvwc_jax import InputError, get_config


@pytest.mark.parametrize(
    ("key", "given", "wanted"),
    [
        ("codebook.size", "1024", 1024),
        ("codebook.size", np.int64(64), 64),
        ("projection.steps", "2e5", 200_000),
        ("classifier.c", "1", 1.0),
        ("classifier.calibrate", "true", True),
        ("coding.squared", "FALSE", False),
        ("descriptor.patch_sizes", "16", (16,)),
        ("descriptor.patch_sizes", "[16, 24]", (16, 24)),
        ("pooling.grids", "1,2x2,3x1", (1, (2, 2), (3, 1))),
        ("pooling.grids", "3x1", ((3, 1),)),
        ("pooling.grids", "((1,1),(3,1))", ((1, 1), (3, 1))),
        ("image.range", "-1.5,4095", (-1.5, 4095)),
        ("classifier.c_grid", "", ()),
    ],
)
def test_values_as_people_type_them(key, given, wanted):
    value = get_config("bvwc", {key: given})[key]
    assert (value, type(value)) == (wanted, type(wanted))


@pytest.mark.parametrize(
    ("preset", "overrides", "message"),
    [
        ("bwvc", {}, "Did you mean bvwc"),
        ("missing.py", {}, "does not exist"),
        ("bvwc", {"codebook.sise": 1}, "Did you mean codebook.size"),
        ("bvwc", {"codebook.size": "many"}, "whole number"),
        ("bvwc", {"codebook.size": 10.5}, "whole number"),
        ("bvwc", {"codebook.size": 0}, "above 0"),
        ("bvwc", {"codebook.size": 3}, "coding.neighbors"),
        ("bvwc", {"codebook.size": 10**9}, "at most"),
        ("bvwc", {"classifier.c": float("nan")}, "a number"),
        ("bvwc", {"classifier.c": float("inf")}, "too large"),
        ("bvwc", {"classifier.c_grid": "1,-1"}, "above 0"),
        ("bvwc", {"classifier.c_grid": "1,1e10"}, "below 2³¹"),
        (None, {}, "Expected a config"),
        ("bvwc", ["codebook.size"], "settings by name"),
        ("bvwc", {"classifier.calibrate": "2"}, "true or false"),
        ("bvwc", {"coding.method": "sofft"}, "Did you mean soft"),
        ("bvwc", {"descriptor.patch_sizes": "400"}, "max_side"),
        ("bvwc", {"descriptor.patch_sizes": ""}, "patch_sizes"),
        ("bvwc", {"pooling.grids": "0"}, "pooling.grids"),
        ("bvwc", {"image.range": "9,1"}, "black,white"),
        ("bvwc", {"codebook.optimize": True}, "llc"),
        ("llc", {"classifier.kernel": "intersection"}, "never negative"),
        ("llc", {"codebook.subspaces": 3}, "divide"),
        ("vlad", {"pooling.method": "fisher"}, "codebook.method=mixture"),
        ("vlad", {"pooling.normalization": "sum"}, "have signs"),
        ("vlad", {"classifier.kernel": "intersection"}, "max or sum"),
        ("vlad", {"transform.whiten_dim": 129}, "width, 128"),
        ("vlad", {"pooling.power": 2}, "at most 1"),
        ("vlad", {"pooling.weight": 0}, "cannot be 0"),
        ("vq", {"finetune.epochs": 1}, "coder with gradients"),
        ("bvwc", {"classifier.c": "true"}, "a number"),
        ("bvwc", {"codebook.pca_dim": 8}, "needs codebook.method=kmeans"),
        ("bvwc", {"coding.constraint": "nonegative"}, "Did you mean nonnegative"),
        (
            "accurate",
            {"channels.fine.descriptor.kind": "precomputed"},
            "symmetry|every",
        ),
        ("accurate", {"choose.weights": "1,-1"}, "0 or more"),
        ("accurate", {"channels.colour.pooling.weight": 0}, "Did you mean color"),
        ("accurate", {"channels.main.codebook.size": 8}, "no prefix"),
        ("accurate", {"channels.color.image.max_side": 99}, "Unknown config key"),
        ("accurate", {"channels.color.transform.whiten_dim": 97}, "channel color.*96"),
    ],
)
def test_mistakes_are_named(preset, overrides, message):
    with pytest.raises(InputError, match=message):
        get_config(preset, overrides)


def test_files_copies_and_locking(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("def get_config():\n    return {'coding': {'theta': 3}}")
    config = get_config(path)
    get_config(config).coding.theta = 4.0
    assert (config.coding.theta, get_config().coding.theta) == (3, 10)
    with pytest.raises(AttributeError):
        config.coding.thetta = 1
    path.write_text("1 / 0")
    with pytest.raises(InputError, match="ZeroDivisionError"):
        get_config(path)


@pytest.mark.parametrize(
    ("key", "value", "choice"),
    [
        ("classifier.c", 3, "classifier.c_grid"),
        ("transform.position", 2, "choose.positions"),
        ("pooling.views", "turns", "choose.views"),
        ("channels.color.pooling.weight", 2, "choose.weights"),
    ],
)
def test_a_value_that_is_given_is_not_chosen(key, value, choice):
    assert get_config("accurate")[choice]
    config = get_config("accurate", {key: value})
    assert config[key] == value
    assert not config[choice]


def test_a_file_takes_an_argument_and_imports_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside_the_config.py").write_text("PRESET = 'llc'")
    (tmp_path / "sweep.py").write_text(
        "import bvwc_jax, beside_the_config\n"
        "def get_config(grids='1'):\n"
        "    changes = {'pooling.grids': grids}\n"
        "    return bvwc_jax.get_config(beside_the_config.PRESET, changes)"
    )
    assert get_config(tmp_path / "sweep.py").pooling.grids == (1,)
    config = get_config(f"{tmp_path}/sweep.py:1,3")
    assert (config.coding.method, config.pooling.grids) == ("llc", (1, 3))


def test_it_serves_as_the_config_of_a_users_own_config_flag():
    values, words = flags.FlagValues(), ["main", "--config.coding.theta=3"]
    config_flags.DEFINE_config_dict(
        "config", get_config(), flag_values=values, sys_argv=words
    )
    values(words)
    assert get_config(values.config).coding.theta == 3
