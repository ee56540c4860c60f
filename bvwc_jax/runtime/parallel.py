"""Spreads work over a host's threads and devices, and gathers it from all hosts."""

import collections
import concurrent.futures
import contextlib
import functools
import io
import itertools
import os
import pickle
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bvwc_jax.core.errors import require
from bvwc_jax.core.types import PyTree

T = TypeVar("T")
U = TypeVar("U")

_AXIS = "batch"
# A thread holds a decoded image, so their number bounds memory.
_MAX_THREADS = 32
_THREADED_SIDE = 2000

# XLA can hang when several threads launch programs that span devices.
_spanning_devices = threading.Lock()

# The process whose JAX has started its threads. A fork does not copy those.
_jax_process: int | None = None


def _note_jax() -> None:
    """Notes before a fork whether JAX has started its threads."""
    global _jax_process
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            if name.read_bytes().startswith(b"tf_XLA"):
                _jax_process = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_jax)


def on_cpu() -> bool:
    """Whether the default device is a CPU. It fails where computing would hang."""
    global _jax_process
    _jax_process = _jax_process or os.getpid()
    require(
        _jax_process == os.getpid(),
        "JAX hangs in a process that was forked after JAX was used. Start workers by "
        'multiprocessing.get_context("spawn").',
    )
    return jax.default_backend() == "cpu"


def thread_map(
    function: Callable[[T], U], items: Iterable[T], threads: int = 0
) -> Iterator[U]:
    """Maps in order, running only a few items ahead."""
    threads = thread_count(threads)
    pending: collections.deque[concurrent.futures.Future[U]] = collections.deque()
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes the next item in another thread, while this one is used."""

    def step() -> list[T]:
        return list(itertools.islice(items, 1))

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        coming = pool.submit(step)
        while made := coming.result():
            coming = pool.submit(step)
            yield made[0]


def thread_count(threads: int) -> int:
    """Returns `threads`, or for 0 the number of cores plus one.

    One XLA call on one image keeps little more than one core busy.
    """
    return threads or min(_cores() + 1, _MAX_THREADS)


def one_blas_thread() -> Any:
    """Returns a context that limits BLAS to one thread, for use in our own threads."""
    import threadpoolctl

    return threadpoolctl.threadpool_limits(1, "blas")


def blas_threads_for(side: int) -> Any:
    """Limits BLAS to one thread for a small matrix, where more would only spin."""

    return one_blas_thread() if side < _THREADED_SIDE else contextlib.nullcontext()


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (_AXIS,))


def replicate(tree: T) -> T:
    """Copies arrays to every local device."""
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec()))


def distribute(batch: T) -> T:
    """Divides the first axis among the local devices."""
    return jax.device_put(batch, NamedSharding(_mesh(), PartitionSpec(_AXIS)))


@functools.lru_cache(maxsize=256)
def batched(
    function: Callable[..., PyTree], *static: Hashable
) -> Callable[..., PyTree]:
    """Compiles `function(*item, shared, *static)` for a batch of items.

    The batch is sharded over the local devices, so their number must divide it.
    """

    def on_one_device(items: PyTree, shared: PyTree) -> PyTree:
        def one(item: PyTree) -> PyTree:
            return function(*item, shared, *static)

        if len(jax.tree.leaves(items)[0]) == 1:
            result = one(jax.tree.map(lambda x: x[0], items))
            return jax.tree.map(lambda x: x[None], result)
        # A CPU is fastest on what fits its cache, an accelerator on all at once.
        return jax.lax.map(one, items) if on_cpu() else jax.vmap(one)(items)

    on_one_device.__name__ = function.__name__
    if jax.local_device_count() == 1:
        return jax.jit(on_one_device)
    split, whole = PartitionSpec(_AXIS), PartitionSpec()
    specs: Any = {"in_specs": (split, whole), "out_specs": split, "check_vma": False}
    compiled = jax.jit(jax.shard_map(on_one_device, mesh=_mesh(), **specs))

    def one_at_a_time(items: Any, shared: Any) -> Any:
        with _spanning_devices:
            results = compiled(items, shared)
            # CPU devices share a pool of threads, which waiting programs would fill.
            return jax.block_until_ready(results) if on_cpu() else results

    return one_at_a_time


def stack(items: Sequence[PyTree], length: int) -> PyTree:
    """Stacks pytrees into a batch of this length, filling up with the last."""
    if length == 1:
        return jax.tree.map(lambda x: np.asarray(x)[None], items[0])
    filled = [*items, *[items[-1]] * (length - len(items))]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *filled)


def map_items(
    function: Callable[[PyTree, PyTree], PyTree],
    items: Sequence[PyTree],
    shared: PyTree,
    threads: int = 0,
) -> Iterator[PyTree]:
    """Applies a `batched` function to items of one shape, one on each device."""
    starts, shared = range(0, len(items), jax.local_device_count()), replicate(shared)
    run = functools.partial(_run_group, function, shared)
    for results in thread_map(lambda x: run(_placed(items, x)), starts, threads):
        yield from results


def _placed(items: Sequence[PyTree], start: int) -> tuple[PyTree, int]:
    devices = jax.local_device_count()
    group = [items[i] for i in range(start, min(start + devices, len(items)))]
    return distribute(stack(group, devices)), len(group)


def _run_group(
    function: Callable[..., PyTree], shared: PyTree, placed: tuple[PyTree, int]
) -> list[PyTree]:
    return unstack(function(placed[0], shared), placed[1])


def unstack(batch: PyTree, length: int) -> list[PyTree]:
    """The first items of a batch, on the host."""
    leaves, structure = jax.tree.flatten(batch)
    arrays = list(map(np.asarray, leaves))
    return [
        jax.tree.unflatten(structure, [array[i] for array in arrays])
        for i in range(length)
    ]


def host_share(length: int) -> range:
    """Returns this host's range of `length` items."""
    index, hosts = jax.process_index(), jax.process_count()
    return range(length * index // hosts, length * (index + 1) // hosts)


def gather_rows(rows: np.ndarray) -> np.ndarray:
    """Joins every host's rows, in the order of the hosts."""
    if jax.process_count() == 1:
        return rows
    lengths = multihost_utils.process_allgather(np.int32(len(rows)))
    padded = np.zeros((max(1, lengths.max()), *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    parts = multihost_utils.process_allgather(padded)
    return np.concatenate([part[:n] for part, n in zip(parts, lengths, strict=True)])


def gather_lists(values: Iterable[T]) -> list[T]:
    """Joins every host's values. They are pickled, within one job only."""
    if jax.process_count() == 1:
        return list(values)
    pickled = np.frombuffer(pickle.dumps(list(values)), np.uint8)
    content = io.BytesIO(gather_rows(pickled).tobytes())
    return [x for _ in range(jax.process_count()) for x in pickle.load(content)]


def from_first_host(make: Callable[[], T]) -> T:
    """What `make` gives on process 0."""
    return gather_lists([make()] if jax.process_index() == 0 else [])[0]


def padded(points: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Points padded with zeros to `length` rows, and the mask of the real ones."""
    mask = np.arange(length) < len(points)
    if len(points) < length:
        points = np.pad(points, ((0, length - len(points)), (0, 0)))
    return points, mask
