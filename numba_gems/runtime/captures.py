"""Keeps to the driver's rules while a CUDA graph is being captured."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from .gpus import LEGACY_STREAM, checked, driver

if TYPE_CHECKING:
    from cuda.bindings.driver import CUgraph
    from cupy.cuda import MemoryPointer


def is_capturing(stream: int) -> bool:
    return bool(checked(driver.cuStreamIsCapturing(stream or LEGACY_STREAM)))


@contextlib.contextmanager
def outside() -> Iterator[None]:
    """For work that belongs to no graph. Allocating or waiting would otherwise break a capture in any thread."""
    mode = checked(driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(mode)


class _GraphMemory:
    """Blocks that a graph uses. The driver tells of the graph's end by releasing a lock, which needs no GIL."""

    def __init__(self, graph: CUgraph) -> None:
        self.blocks: list[MemoryPointer] = []
        self.last_size = 0
        self._lock = ctypes.c_void_p(ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))())
        ctypes.pythonapi.PyThread_acquire_lock(self._lock, 0)
        release = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value
        flags = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        user_object = checked(driver.cuUserObjectCreate(self._lock.value, release, 1, flags))
        moved = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        checked(driver.cuGraphRetainUserObject(graph, user_object, 1, moved))

    def release_if_unused(self) -> bool:
        if is_unused := bool(ctypes.pythonapi.PyThread_acquire_lock(self._lock, 0)):
            ctypes.pythonapi.PyThread_free_lock(self._lock)
        return is_unused


_graph_memory: dict[tuple[int, int], _GraphMemory] = {}  # by capture and stream
_graph_memory_lock = threading.Lock()


def release_unused() -> None:
    with _graph_memory_lock:
        for key in [key for key, memory in _graph_memory.items() if memory.release_if_unused()]:
            del _graph_memory[key]


def _node_count(graph: CUgraph) -> int:
    checked(found := driver.cuGraphGetNodes(graph))
    return int(found[2])


def workspace(allocate: Callable[[int], MemoryPointer], size: int, stream: int) -> MemoryPointer:
    """For a pool that knows nothing of graphs, and would hand out again what each replay overwrites."""
    if not (stream and is_capturing(stream)):
        return allocate(size)
    status, number, graph = (found := driver.cuStreamGetCaptureInfo(stream))[1:4]
    checked(found)
    if status != driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
        return allocate(size)
    if (key := (int(number), stream)) not in _graph_memory:
        release_unused()
        with _graph_memory_lock:
            _graph_memory[key] = _GraphMemory(graph)
    memory = _graph_memory[key]
    if memory.last_size >= size:
        return memory.blocks[-1]
    nodes, block = _node_count(graph), allocate(size)
    if _node_count(graph) == nodes:  # or else the graph allocates it in each replay, and must free it too
        memory.blocks.append(block)
        memory.last_size = size
    return block
