"""Installs bvwc_jax and the bvwc command."""

import importlib.util
import os
import platform
import re
import runpy
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

HERE = Path(__file__).parent
SKLEARN = ["scikit-learn>=1.6"]
SEARCH = ["faiss-cpu>=1.11", "opencv-python-headless>=4.12.0.88"]
# Its wheels are under the GPL, so users must ask for it.
HEIC = ["pillow-heif>=1.1"]
ONNX = ["jax2onnx>=0.20", "onnxruntime>=1.24.1"]
DOCS = ["mkdocs>=1.6,<2", "mkdocstrings[python]", "nbconvert"]
TEST = [
    "ipykernel",
    "nbclient",
    "pytest",
    "pytest-xdist",
    "scikit-image",
]
TARGETS = runpy.run_path(str(HERE / "bvwc_jax/native/targets.py"))


class BuildKernels(build_ext):
    """Compiles one source for each instruction set, and goes on if that fails."""

    def build_extensions(self) -> None:
        self.parallel = os.cpu_count()
        super().build_extensions()

    def build_extension(self, extension: Extension) -> None:
        # A source of its own keeps each build's object file apart.
        source = Path(self.build_temp, f"{extension.name}.cc")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text('#include "library.cc"\n')
        extension.sources = [str(source)]
        super().build_extension(extension)


def kernels() -> list[Extension]:
    """The optional libraries."""
    if not (jaxlib := importlib.util.find_spec("jaxlib")):
        return []
    headers = Path(str(jaxlib.origin)).parent / "include"
    sets = list(TARGETS["INSTRUCTION_SETS"].items())
    return [
        Extension(
            f"bvwc_jax.native.kernels._{name}",
            ["bvwc_jax/native/kernels/library.cc"],
            include_dirs=["bvwc_jax/native/kernels"],
            define_macros=[("BVWC_SOURCES", f"{TARGETS['sources_checksum']()}U")],
            extra_compile_args=[*TARGETS["FLAGS"], *flags, "-isystem", str(headers)],
            language="c++",
            optional=True,
        )
        for name, flags in (sets if platform.machine() == "x86_64" else sets[:1])
    ]


setup(
    name="bvwc_jax",
    version=re.findall(
        r'__version__ = "(.+)"', (HERE / "bvwc_jax/__init__.py").read_text()
    )[0],
    description="Image classification by visual words (BVWC and LLC), in JAX",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["bvwc_jax", "bvwc_jax.*"]),
    package_data={
        "bvwc_jax": ["py.typed", "*.pyi"],
        "bvwc_jax.copies": ["*.npz"],
        "bvwc_jax.reports": ["*.jinja"],
        "bvwc_jax.native": ["kernels/*.cc", "kernels/*.h"],
    },
    include_package_data=False,
    ext_modules=kernels(),
    cmdclass={"build_ext": BuildKernels},
    python_requires=">=3.11",
    install_requires=(HERE / "requirements.txt").read_text().split(),
    extras_require={
        "sklearn": SKLEARN,
        "search": SEARCH,
        "heic": HEIC,
        # The converter needs flax, whose release 0.12.12 does not load with jax 0.12.2.
        "onnx": [*ONNX, "jax<0.12"],
        "docs": DOCS,
        "benchmark": [*SEARCH, *SKLEARN],
        "dev": [
            *SEARCH,
            *SKLEARN,
            *HEIC,
            *ONNX,
            *TEST,
            *DOCS,
            "build",
            "mypy",
            "ruff",
            "setuptools",
        ],
    },
    entry_points={"console_scripts": ["bvwc = bvwc_jax.cli.main:main"]},
)
