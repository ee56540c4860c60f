"""What a plain install, without faiss and OpenCV, does."""

import re
import sys
import types

import pytest

from bvwc_jax import InputError
from bvwc_jax.host.extras import onnx_libraries
from tests.helpers import ROOT


@pytest.mark.parametrize(
    "command", ["index --index=i", "search --index=i", "duplicates"]
)
@pytest.mark.parametrize(
    ("missing", "remedy"),
    [
        ("faiss cv2", 'run: pip install ".[search]"'),
        ("cv2", 'run: pip install ".[search]"'),
        ("faiss", "Run: pip install faiss-cpu"),
    ],
)
def test_search_names_what_to_install(
    command, missing, remedy, bvwc, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in missing.split():
        monkeypatch.setitem(sys.modules, name, None)
    outcome = bvwc(*command.split(), ".")
    (line,) = outcome.err.splitlines()
    assert outcome.status == 1 and remedy in line and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("missing", "named"),
    [("jax2onnx", "a converter"), ("onnxruntime", "a converter"), ("flax.nnx", "flax")],
)
def test_onnx_names_the_extra_to_install(missing, named, monkeypatch):
    for name in ("jax2onnx", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(InputError, match=rf'needs {named}.*pip install ".\[onnx\]"'):
        onnx_libraries()


def test_every_requirement_has_its_licence_listed():
    names = re.findall(
        r"^[\w-]+", (ROOT / "requirements.txt").read_text(), re.MULTILINE
    )
    page = (ROOT / "third_party/README.md").read_text()
    assert [x for x in [*names, "faiss-cpu"] if f"`{x}`" not in page] == []
    assert not re.search("faiss|opencv|pillow-heif", " ".join(names))
