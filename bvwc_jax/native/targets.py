"""The instruction sets and compiler flags that the kernels are built with.

setup.py runs this file, so it imports nothing of the package.
"""

import zlib
from pathlib import Path

SOURCES = Path(__file__).parent / "kernels"
FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-wrapv",
    "-fvisibility=hidden",
]
_AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2"]
_AVX512 = [*_AVX2, "-mavx512bw", "-mavx512dq", "-mavx512vl"]
# Each set includes the one before it. Only the first is built outside x86-64.
INSTRUCTION_SETS: dict[str, list[str]] = {
    "portable": [],
    "avx2": _AVX2,
    "avx512": _AVX512,
    "avx512_vnni": [*_AVX512, "-mavx512vnni"],
}


def sources_checksum() -> int:
    """A checksum of the C++ sources, which shows whether a library is out of date."""
    files = sorted([*SOURCES.glob("*.h"), *SOURCES.glob("*.cc")])
    return zlib.crc32(b"".join(file.read_bytes() for file in files))
