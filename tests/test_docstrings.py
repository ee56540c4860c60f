"""Every public name has a full docstring, with an example that runs."""

import doctest
import inspect
import operator
import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import bvwc_jax
import bvwc_jax.mains
import bvwc_jax.sklearn
from bvwc_jax.configs.presets import PRESETS
from bvwc_jax.configs.values import flatten
from tests.helpers import RELEASED, SMALL

NAMES = [
    *bvwc_jax.__all__,
    *(f"mains.{name}" for name in bvwc_jax.mains.__all__),
    *(f"sklearn.{name}" for name in bvwc_jax.sklearn.__all__),
]


@pytest.fixture(scope="module")
def folder(data, model_path, tmp_path_factory):
    """The files that the API reference says its examples assume."""
    root = tmp_path_factory.mktemp("examples")
    shutil.copytree(data / "train", root / "photos")
    shutil.copytree(data / "train", root / "downloads/101_ObjectCategories")
    shutil.copytree(data / "test", root / "held_out")
    shutil.copy(model_path, root / "model.npz")
    shutil.copy(RELEASED.with_name("v3") / "maps.npz", root / "good.npz")
    (root / "new").mkdir()
    with Image.open(root / "held_out/dots/00.png") as image:
        image.save(root / "new/leaf.jpg")
    return root


@pytest.mark.parametrize("name", NAMES)
def test_a_function_describes_its_arguments_and_its_result(name):
    value = operator.attrgetter(name)(bvwc_jax)
    text = inspect.getdoc(value)
    assert "\nExamples:\n  >>> " in text
    if not inspect.isclass(value):
        signature = inspect.signature(value)
        arguments = text.partition("\nArgs:")[2].partition("\n\n")[0]
        assert re.findall(r"\n  \*?(\w+): ", arguments) == list(signature.parameters)
        gives_nothing = re.search("None$|NoReturn", str(signature.return_annotation))
        assert "\nReturns:" in text or gives_nothing


@pytest.mark.parametrize("name", NAMES)
def test_an_example_runs(name, folder, monkeypatch, request):
    if "dinov2" in name:
        request.getfixturevalue("real")
    monkeypatch.chdir(folder)
    for preset, values in list(PRESETS.items()):
        monkeypatch.setitem(PRESETS, preset, flatten(values) | SMALL)
    text = inspect.getdoc(operator.attrgetter(name)(bvwc_jax))
    names = {"bv": bvwc_jax, "jax": jax, "jnp": jnp, "np": np, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    report = []
    result = doctest.DocTestRunner().run(example, out=report.append)
    assert result.attempted and not result.failed, "".join(report)
