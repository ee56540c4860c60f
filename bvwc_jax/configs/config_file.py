"""Runs a user's Python config file, and returns the config that it defines."""

import re
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from bvwc_jax.core.errors import InputError, require
from bvwc_jax.host.files import as_path

# Splitting after .py, not at the first colon, leaves C:\ alone.
_FILE = re.compile(r"(.*?\.py)(?::(.*))?", re.DOTALL)

# For the provenance of results.
files_that_ran: set[Path] = set()


def is_config_file(name: str) -> bool:
    """Whether a name is FILE.py, or FILE.py:ARGUMENT."""
    return bool(_FILE.fullmatch(name))


def run_config_file(name: str, *, required: bool = True) -> Any:
    """Runs a Python config file, which can import the files beside it.

    Args:
      name: FILE.py, or FILE.py:ARGUMENT to pass that text, as ml-collections does.
      required: If False, a file that only registers stages gives {}.

    Returns:
      What the file's `get_config` returns.

    Examples:
      >>> bv.mains.write_text("mine.py", "def get_config(): return {'coding.theta': 5}")
      >>> bv.mains.run_config_file("mine.py")
      {'coding.theta': 5}
    """
    match = _FILE.fullmatch(name)
    file, argument = match.groups() if match else (name, None)
    path = as_path(file)
    require(path.is_file(), f"The config file {file} does not exist.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # It stays, for the imports that a stage makes later.
    files_that_ran.add(path.resolve())
    try:
        absent = (lambda *_: None) if required else (lambda *_: {})
        make = runpy.run_path(str(path)).get("get_config", absent)
        config = make() if argument is None else make(argument)
    except Exception as error:  # The user's own code can raise anything.
        raise InputError(f"{file} failed: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"{file} must define get_config(), which returns a config.")
    return config
