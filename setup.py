"""Installs bvwc_jax and the bvwc command."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
SKLEARN = ["scikit-learn>=1.6"]
BENCHMARK = [*SKLEARN, "faiss-cpu", "threadpoolctl"]
TEST = [*BENCHMARK, "ipykernel", "nbclient", "pytest", "pytest-xdist", "scikit-image"]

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
        "bvwc_jax.evaluation": ["*.jinja"],
    },
    python_requires=">=3.11",
    install_requires=(HERE / "requirements.txt").read_text().split(),
    extras_require={
        "sklearn": SKLEARN,
        "benchmark": BENCHMARK,
        "dev": [*TEST, "build", "mypy", "ruff"],
    },
    entry_points={"console_scripts": ["bvwc = bvwc_jax.cli.main:main"]},
)
