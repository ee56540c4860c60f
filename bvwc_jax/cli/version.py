"""Prints the version, the device, and what computes on a CPU."""

import jax
from absl import flags

from bvwc_jax import __version__, native
from bvwc_jax.cli import common

FLAGS = flags.FlagValues()


def main(_: common.Arguments) -> None:
    """Prints them."""
    print(f"bvwc_jax {__version__}")
    print(f"jax {jax.__version__} on {jax.default_backend()}")
    print(f"CPU path: {native.describe()}")
