"""Imports point one way, and stages are reached only through their own classes."""

import ast
import collections
import graphlib
import re

import bvwc_jax
import bvwc_jax.mains
from bvwc_jax.configs.sections import KINDS
from bvwc_jax.model.model_file import HEADS
from tests.helpers import ROOT

PURE = "core native neighbors descriptors coding codebooks pooling encoder heads method"
HOST = (
    "host configs images datasets runtime model copies training inspection fitting "
    "retrieval evaluation reports cli"
)
ORDER = f"__init__ __version__ {PURE} {HOST} mains sklearn __main__".split()
HOST_LIBRARIES = {"absl", "logging", "ml_collections", "os", "pathlib", "PIL", "tqdm"}


def trees(package):
    """Each module's dotted name, and its syntax."""
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(
            path.read_text("utf-8")
        )
        for path in (ROOT / package).rglob("*.py")
    }


def imports(tree):
    """The dotted name of everything that is imported, in functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "A relative import would pass these tests unseen."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


MODULES = trees("bvwc_jax")


def test_imports_point_upward():
    for module, tree in MODULES.items():
        layer = module.split(".")[1]
        for name in imports(tree):
            package, *rest = name.split(".")
            if package == "bvwc_jax":
                assert rest and rest[0] in ORDER[: ORDER.index(layer) + 1], (
                    module,
                    name,
                )
            # The kernels are files, and an environment variable chooses among them.
            finds_kernels = module.endswith(("native.loader", "native.targets"))
            assert (
                finds_kernels
                or layer not in PURE.split()
                or package not in HOST_LIBRARIES
            ), module
            assert package not in ("experiments", "tests", "third_party"), module


def test_the_manual_shows_every_folder_in_that_order():
    page = (ROOT / "docs/reference/development.md").read_text("utf-8")
    listed = re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)
    assert listed == f"{PURE} {HOST}".split()
    assert {name.split(".")[1] for name in MODULES if name.count(".") > 1} == {
        *listed
    } - {"fitting"}


def test_nothing_reaches_into_jax_or_replaces_how_warnings_are_shown():
    for module, tree in MODULES.items():
        assert not re.search(r"jax\._src|showwarning", ast.unparse(tree)), module


def test_no_two_classes_share_a_name():
    classes = collections.Counter(
        node.name
        for module, tree in MODULES.items()
        for node in tree.body
        # The stand-ins for old pickles must have the old names.
        if isinstance(node, ast.ClassDef) and not module.endswith("pickles")
    )
    assert [name for name, count in classes.items() if count > 1] == []


def test_no_modules_import_each_other():
    graph = {
        module: {x for name in imports(tree) for x in (name, name.rpartition(".")[0])}
        for module, tree in MODULES.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_nothing_is_chosen_by_a_stages_name_a_signature_or_an_address():
    names = {name for kind in KINDS for name in kind.registry} | {*HEADS}
    for module, tree in MODULES.items():
        assert not any(name.startswith("inspect") for name in imports(tree)), module
        for node in ast.walk(tree):
            assert not (isinstance(node, ast.Name) and node.id == "id"), module
            if isinstance(node, ast.Compare) and module != "bvwc_jax.pooling.pooling":
                compared = {
                    x.value for x in ast.walk(node) if isinstance(x, ast.Constant)
                }
                assert not compared & names, (module, node.lineno)


def test_nothing_asks_a_stage_or_a_head_for_its_class():
    kinds = {stage for kind in KINDS for stage in kind.registry.values()}
    kinds |= {*HEADS.values()}
    names = {base.__name__ for kind in kinds for base in kind.__mro__}
    names -= {"object", "Settings", "Stage", "Head"}
    for module, tree in MODULES.items():
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            if getattr(call.func, "id", "") in ("isinstance", "issubclass"):
                asked = set(re.findall(r"\w+", ast.unparse(call.args[1])))
                assert not asked & names, (module, call.lineno)


def test_experiments_stand_on_the_public_api():
    public = {"bvwc_jax", "bvwc_jax.mains"}
    for module in (bvwc_jax, bvwc_jax.mains):
        public |= {f"{module.__name__}.{name}" for name in module.__all__}
    modules = trees("experiments")
    for name in ("speed.contests", "timing", "search.index_scale"):
        del modules[f"experiments.{name}"]  # They time stages and paths from within.
    for module, tree in modules.items():
        used = {name for name in imports(tree) if name.startswith("bvwc_jax")}
        used |= set(re.findall(r"\bbvwc_jax\.\w+(?=\()", ast.unparse(tree)))
        assert used <= public, module
