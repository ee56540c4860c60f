"""The entry point of `bvwc`, which picks the command and runs it."""

import atexit
import ctypes
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from bvwc_jax.core.errors import suggestion

COMMANDS = {
    "demo": "Draws a small image set, then trains, evaluates and predicts.",
    "train": "Learns a model from class folders or a CSV manifest.",
    "predict": "Labels images.",
    "evaluate": "Scores a model on labelled images, and writes a report.",
    "threshold": "Moves a detector's threshold, without training again.",
    "crossval": "Estimates accuracy on held-out folds, and compares presets.",
    "encode": "Writes images' features.",
    "explain": "Lays a class's evidence over an image.",
    "words": "Draws the patches that lie nearest to a model's words.",
    "export": "Writes a model as a program that runs without this package.",
    "index": "Makes an index of images, or brings it up to date.",
    "search": "Finds the indexed images that are most like a query.",
    "duplicates": "Lists groups of copies, edited ones too.",
    "selftest": "Checks and times this machine's devices against the CPU.",
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_IN_HEAP, _KEPT_FREE = 1 << 24, 1 << 26
_TAKE_PATHS = ("predict", "encode", "explain", "words", "index", "search", "duplicates")
_USAGE = "\n".join(
    ["Usage: bvwc COMMAND [FLAGS]", ""]
    + [f"  {name:12}{summary}" for name, summary in COMMANDS.items()]
    + ["", "bvwc COMMAND --help lists a command's flags."]
    + ["bvwc --version says whether the native kernels are in use."]
)


def _interrupted(*_: Any) -> NoReturn:
    """Exits at once on Ctrl-C. An exception would show a traceback and wait."""
    os.write(2, b"Interrupted.\n")
    os._exit(128 + signal.SIGINT)


def _tune_heaps() -> None:
    """Limits glibc's heaps, each of which would grow to fit the largest image.

    They also keep some freed memory. Fetching it anew for every image would take a
    third of the time that reading a large one does. A MALLOC_* variable that the user
    has set takes precedence.
    """
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "mallopt"):
        return
    heaps = max(1, len(os.sched_getaffinity(0)) // 4)
    for variable, parameter, value in [
        ("MALLOC_ARENA_MAX", _M_ARENA_MAX, heaps),
        ("MALLOC_MMAP_THRESHOLD_", _M_MMAP_THRESHOLD, _LARGEST_IN_HEAP),
        ("MALLOC_TRIM_THRESHOLD_", _M_TRIM_THRESHOLD, _KEPT_FREE),
    ]:
        if variable not in os.environ:
            libc.mallopt(parameter, value)


def _print_version() -> NoReturn:
    import jax

    from bvwc_jax import __version__, native
    from bvwc_jax.cli import common, options

    def show(_: object) -> None:
        print(f"bvwc_jax {__version__}")
        print(f"jax {jax.__version__} on {jax.default_backend()}")
        print(f"CPU path: {native.describe()}")

    common.run(show, options.define(""), None, [])


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """Runs `bvwc`."""
    if argv is None and signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupted)
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(_USAGE)
        sys.exit(0)
    if name == "--version":
        _print_version()
    if name not in COMMANDS:
        hint = suggestion(name, COMMANDS)
        print(f"Error: Unknown command {name}. {hint}", file=sys.stderr)
        sys.exit(1)
    if argv is None:
        # Collecting among JAX's many objects would be a fifth of a short command.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        _tune_heaps()
    from bvwc_jax.cli import common  # Imports JAX, which the usage text can do without.

    command = importlib.import_module(f"bvwc_jax.cli.{name}")
    usage, takes_paths = command.__doc__, name in _TAKE_PATHS
    common.run(command.main, command.FLAGS, usage, rest, takes_paths=takes_paths)
