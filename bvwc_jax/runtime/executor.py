"""Runs the learners' loops over the threads, devices and hosts of a job."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bvwc_jax.core import loops
from bvwc_jax.core.types import PyTree
from bvwc_jax.host.progress import progress
from bvwc_jax.runtime import parallel


@dataclasses.dataclass(frozen=True)
class ParallelExecutor:
    """A `loops.Executor`. Its results do not depend on how the work was divided."""

    threads: int = 0

    def map(
        self, call: loops.Call, batched: PyTree, shared: dict[str, Any], title: str
    ) -> PyTree:
        arrays = list(map(np.asarray, batched))
        share = parallel.host_share(len(arrays[0]))
        items = [([array[row] for array in arrays],) for row in share]
        run = parallel.batched(loops.apply, call)
        results = parallel.map_items(run, items, shared, self.threads)
        shown = progress(results, title, len(items)) if title else results
        parts = parallel.gather_lists(shown)
        return parallel.stack(parts, len(parts))

    def while_loop(
        self,
        condition: Callable[..., PyTree],
        body: Callable[..., PyTree],
        state: Any,
        title: str,
    ) -> Any:
        for _ in progress(itertools.count(), title):
            if not jax.device_get(condition(state)):
                break
            state = body(state)
        return state
