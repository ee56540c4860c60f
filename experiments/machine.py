"""Describes the hardware and software that a result came from."""

import os
import platform
import resource
import sys
from pathlib import Path
from typing import Any

import jax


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


def peak_gigabytes(usage: resource.struct_rusage | None = None) -> float:
    """The largest resident memory of a process; by default, of this one so far."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 3)
