"""Describes the hardware and software that a result came from."""

import os
import platform
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax

from bvwc_jax import InputError

_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="")
"""


def describe() -> dict[str, Any]:
    """What to record beside a figure."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {
        k.strip(): v.strip() for k, _, v in (line.partition(":") for line in lines)
    }
    return {
        "cpu": fields.get("model name", platform.processor()),
        "cpu_family": fields.get("cpu family"),
        "avx512": "avx512f" in fields.get("flags", ""),
        "cores": os.cpu_count(),
        "device": jax.devices()[0].device_kind,
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


def _gigabytes(maxrss: int) -> float:
    return round(maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 3)


def peak_gigabytes() -> float:
    """The largest resident memory of this process so far."""
    return _gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def run_measured(command: list[str], **options: Any) -> tuple[str, float]:
    """Runs a command. Gives its output, and its peak memory in gigabytes."""
    # A child's peak starts at its parent's size, so a small process starts it.
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    outcome = subprocess.run(launcher, stdout=subprocess.PIPE, text=True, **options)
    if outcome.returncode:
        raise InputError(f"This failed: {' '.join(command[:8])}")
    output, _, peak = outcome.stdout.rpartition("\n")
    return output, _gigabytes(int(peak))
