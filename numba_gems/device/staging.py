"""A block clears a run of elements, or copies it between global and shared memory, 16 bytes at a time.

Any alignment will do. The copy in shared memory is shifted to have the same misalignment as the original; `mirror`
finds it.
"""

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.params import Pointer

from .arithmetic import unrolled
from .declare import device_function
from .memory import cp_async, misalignment, move, registers, viewed_as
from .threads import thread_index


@device_function
def mirror(shared: Pointer, original: Pointer) -> Pointer:
    return shared + misalignment(original)


@device_function
def _store_vector(target: Pointer, source: Pointer) -> None:
    move(viewed_as(target, "int32"), viewed_as(source, "int32"), 4)


def run_copier(dtype: str, threads: int, to_shared: bool) -> device_function:
    """Copies to shared memory are asynchronous: follow them with `cp_async_wait_all`."""
    per_vector = 16 // DTYPES[dtype].itemsize
    copy_vector = cp_async if to_shared else _store_vector

    @device_function
    def copy_run(target: Pointer, source: Pointer, count: int) -> None:
        thread = thread_index()
        head = min(-misalignment(source) & (per_vector - 1), count)
        tail = count - (count - head) % per_vector
        for at in range(head + thread * per_vector, tail, threads * per_vector):
            copy_vector(target + at, source + at)
        edge = thread if thread < head else tail + thread - head
        if edge < count:
            move(target + edge, source + edge, 1)

    return copy_run


def run_clearer(dtype: str, threads: int) -> device_function:
    vector = 16 // DTYPES[dtype].itemsize

    @device_function
    def clear(start: Pointer, count: int) -> None:
        """By the whole block."""
        thread, head, zeros = thread_index(), min(-misalignment(start) & (vector - 1), count), registers(4, "int32")
        for i in unrolled(4):
            zeros[i] = 0
        tail = count - (count - head) % vector
        for place in range(head + thread * vector, tail, threads * vector):
            move(viewed_as(start + place, "int32"), zeros, 4)
        if thread < head:
            start[thread] = 0
        if tail + thread < count:
            start[tail + thread] = 0

    return clear
