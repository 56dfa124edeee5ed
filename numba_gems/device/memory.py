"""Registers, shared memory, and moving data between them and global memory.

Kernels see all three as pointers: `p + n` steps by elements and `p[n]` reads or writes one.
"""

import functools
import threading

import numpy as np

from numba_gems.core.dtypes import is_float
from numba_gems.core.gpu import Feature
from numba_gems.core.params import Pointer

from .arithmetic import i32, select, unrolled
from .declare import Assembly, builtin, device_function, if_supported, ptx
from .emulation import AsyncCopy, SimulatedPointer, SimulatedRegisters, this_thread

_atomic = threading.Lock()


@builtin
def registers(count: int, dtype: str) -> SimulatedPointer:
    """A private array. It stays in registers if every index is a constant once `unrolled` loops unroll."""
    return SimulatedRegisters([float("nan") if is_float(dtype) else -1] * count, 0, dtype)


@builtin
def shared_memory(dtype: str) -> SimulatedPointer:
    """The start of the block's shared memory, whose size the launch gives."""
    memory = this_thread().block.shared
    return SimulatedPointer(memory, memory.low, dtype)


@ptx("mov.b32 $result, $pointer;", pure=True, result="r", pointer="r")
def shared_address(pointer: SimulatedPointer) -> int:
    return pointer.address - pointer.memory.low


@builtin
def viewed_as(pointer: SimulatedPointer, dtype: str) -> SimulatedPointer:
    return SimulatedPointer(pointer.memory, pointer.address, dtype)


@builtin
def stepped(pointer: SimulatedPointer, count: int) -> SimulatedPointer:
    """`pointer + count` in one instruction. LLVM would regroup a chain of such sums into 64-bit arithmetic."""
    return pointer + count


@builtin
def strided_by(pointer: SimulatedPointer, index: int, stride: int) -> SimulatedPointer:
    """The element `index` of a line in global memory, in one instruction. Both are i32, and `stride` is in bytes."""
    return SimulatedPointer(pointer.memory, pointer.address + index * stride, pointer.dtype)


@builtin
def pinned(pointer: SimulatedPointer) -> SimulatedPointer:
    """The same pointer, computed as it stands, so that constants added to it become part of each access."""
    return pointer


@builtin
def misalignment(pointer: SimulatedPointer) -> int:
    """How many elements lie between the last 16-byte boundary and `pointer`."""
    return pointer.address % 16 // ((pointer + 1).address - pointer.address)


@builtin
def move(target: SimulatedPointer, source: SimulatedPointer, count: int) -> None:
    """Copy and convert `count` elements as vectors, so memory must be aligned to their size, up to 16 bytes."""
    in_memory = [p.elements(count) for p in (target, source) if not isinstance(p, SimulatedRegisters)]
    if len(in_memory) == 2 and target.dtype == source.dtype:
        in_memory[0][:] = in_memory[1]
    else:
        for i in range(count):
            target[i] = source[i]


@builtin
def load_if(target: Pointer, source: Pointer, count: int, condition: bool) -> None:
    """`move` from global memory, or zeros, without a branch. It stays where it is written, so that loads overlap."""
    if condition:
        move(target, source, count)
    else:
        for i in range(count):
            target[i] = 0


@builtin
def lazy_load_if(target: Pointer, source: Pointer, count: int, condition: bool) -> None:
    """`load_if` that the compiler may share with its like, drop, or delay until its use."""
    load_if(target, source, count, condition)


@ptx("shf.r.wrap.b32 $result, $low, $high, $bits;", pure=True, result="r", low="r", high="r", bits="r")
def _funnel(low: int, high: int, bits: int) -> int:
    return i32((high << 32 | low % 2**32) >> bits % 32)


@device_function
def realign(words: Pointer, skipped: int) -> None:
    """Of eight words, brings to the front the four that begin `skipped` 16-bit elements in, which is at most seven."""
    for i in unrolled(6):
        words[i] = select(skipped & 4, words[i + 2], words[i])
    for i in unrolled(5):
        words[i] = select(skipped & 2, words[i + 1], words[i])
    for i in unrolled(4):
        words[i] = _funnel(words[i], words[i + 1], 16 * skipped)


@ptx(
    if_supported(
        Feature.CP_ASYNC,
        "cp.async.cg.shared.global [$target], [$source], 16;",
        "{ .reg .b32 t<4>; ld.global.v4.b32 {t0, t1, t2, t3}, [$source];"
        " st.shared.v4.b32 [$target], {t0, t1, t2, t3}; }",
    ),
    target="r",
    source="l",
)
def cp_async(target: Pointer, source: Pointer) -> None:
    """Start copying 16 bytes from global to shared memory."""
    this_thread().copies[-1].append((viewed_as(target, "uint8").elements(16), viewed_as(source, "uint8").elements(16)))


def _partial_copy(size: int) -> Assembly:
    @ptx(
        f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$target], [$source], {size}, $real;",
        target="r",
        source="l",
        real="r",
    )
    def cp_async_partial(target: Pointer, source: SimulatedPointer, real: int) -> None:
        """`cp_async` of which only the first `real` bytes are read, and the rest are zero. Needs sm_80."""
        data = np.zeros(size, np.uint8)
        if real:
            assert source.address % size == 0, "misaligned copy"
            data[:real] = [viewed_as(source, "uint8")[i] for i in range(real)]
        this_thread().copies[-1].append((viewed_as(target, "uint8").elements(size), data))

    return cp_async_partial


def _optional_copy(size: int) -> Assembly:
    @ptx(
        f"{{ .reg .pred p; setp.eq.u32 p, $real, 0; cp.async.{'cg' if size == 16 else 'ca'}.shared.global"
        f" [$target], [$source], {size}, p; }}",
        target="r",
        source="l",
        real="r",
    )
    def cp_async_if(target: Pointer, source: Pointer, real: int) -> None:
        """All of the bytes, or zeros, which takes fewer instructions than a part of them."""
        CP_ASYNC_PARTIAL[size](target, source, size if real else 0)

    return cp_async_if


CP_ASYNC_PARTIAL = {size: _partial_copy(size) for size in (4, 8, 16)}
CP_ASYNC_IF = {size: _optional_copy(size) for size in (4, 8, 16)}


def _complete_copies(groups: list[list[AsyncCopy]]) -> None:
    """The simulator delays each copy until it is awaited, so that a missing wait shows."""
    for group in groups:
        for target, source in group:
            target[:] = source


@ptx(if_supported(Feature.CP_ASYNC, "cp.async.wait_all;", ""))
def cp_async_wait_all() -> None:
    """Wait for this thread's copies. Other threads see them after `sync_block`."""
    thread = this_thread()
    _complete_copies(thread.copies)
    thread.copies = [[]]


@ptx(if_supported(Feature.CP_ASYNC, "cp.async.commit_group;", ""))
def cp_async_commit() -> None:
    """Close a group of copies."""
    this_thread().copies.append([])


@functools.cache
def cp_async_waiter(pending: int) -> Assembly:
    @ptx(if_supported(Feature.CP_ASYNC, f"cp.async.wait_group {pending};", ""))
    def cp_async_wait_group() -> None:
        """Wait for all groups but the last `pending`."""
        groups = this_thread().copies
        _complete_copies(groups[: -1 - pending])
        del groups[: -1 - pending]

    return cp_async_wait_group


def _atomic_max(target: Pointer, value: int) -> None:
    with _atomic:
        target[0] = max(target[0], value)


ATOMIC_MAX = {
    "int32": ptx("red.global.max.s32 [$target], $value;", target="l", value="r")(_atomic_max),
    "int64": ptx("red.global.max.s64 [$target], $value;", target="l", value="l")(_atomic_max),
}
shared_atomic_max = ptx("red.shared.max.s32 [$target], $value;", target="r", value="r")(_atomic_max)
