"""Notes which JAX definitions the kernels agree with: python -m tests.native.record.

Run it after changing a definition that a kernel stands in for. It runs the kernels'
tests on the code as it is, and writes bvwc_jax/native/tested.py only if they pass.
"""

import collections
import sys
from pathlib import Path

import pytest

from bvwc_jax import native
from bvwc_jax.core.definitions import function_digest
from bvwc_jax.native import dispatch, tested

TESTS = [Path(__file__).with_name(f"test_{x}.py") for x in ("kernels", "search")]


def main():
    seen = collections.defaultdict(set)

    def note(kernel, reference):
        seen[kernel].add(function_digest(reference))
        return True

    dispatch.is_tested = native.is_tested = note
    if native.available() == [native.JAX] or pytest.main(["-q", *map(str, TESTS)]):
        sys.exit("Nothing is written: the kernels are missing, or disagree.")
    path = Path(tested.__file__)
    rows = [f"    {name!r}: {tuple(sorted(seen[name]))},\n" for name in sorted(seen)]
    start = path.read_text().partition(" = {")[0]
    path.write_text(start + f" = {{\n{''.join(rows)}}}\n".replace("'", '"'))


if __name__ == "__main__":
    main()
