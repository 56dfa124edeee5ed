"""Memory and warps as the simulator sees them. Every access checks its bounds and alignment."""

import ctypes
import threading
from collections.abc import Callable
from typing import Protocol, TypeAlias, TypeVar, cast

import numpy as np

from numba_gems.core.dtypes import DTYPES, compute_type, is_float

WARP = 32
_TIMEOUT_SECONDS = 120

Element: TypeAlias = int | float | np.floating
AsyncCopy: TypeAlias = tuple[np.ndarray, np.ndarray]  # the target's bytes, and the source's
ValueT = TypeVar("ValueT")
ResultT = TypeVar("ResultT")


class Memory:
    """The host bytes from address `low` up to `high`."""

    def __init__(self, low: int, high: int, owner: object = None) -> None:
        self.low, self.high, self.owner = low, high, owner
        self.origin = low & ~15
        raw = (ctypes.c_uint8 * (-(-(high - self.origin) // 16) * 16)).from_address(self.origin)
        self._bytes = np.frombuffer(memoryview(raw), np.uint8)
        self._views: dict[str, np.ndarray] = {}

    @classmethod
    def fresh(cls, size: int) -> "Memory":
        """All ones, so that reading before writing shows as NaN or -1."""
        owner = np.full(size + 1040, 0xFF, np.uint8)
        low = -(-owner.ctypes.data // 1024) * 1024
        return cls(low, low + size, owner)

    def elements(self, address: int, dtype: str, count: int) -> np.ndarray:
        if dtype not in self._views:
            self._views[dtype] = self._bytes.view(DTYPES[dtype])
        view = self._views[dtype]
        size = view.itemsize * count
        if not self.low <= address <= self.high - size:
            raise IndexError(f"{size} bytes at offset {address - self.low} of a buffer of {self.high - self.low}")
        if address % min(size, 16):
            raise IndexError(f"misaligned access of {size} bytes")
        first = (address - self.origin) // view.itemsize
        return view[first : first + count]


def _widened(stored: np.number, dtype: str) -> Element:
    if not is_float(dtype):
        return int(stored)
    return DTYPES[compute_type(dtype)].type(stored)


def _narrowed(value: Element, dtype: str) -> np.number:
    if not is_float(dtype):
        return np.uint64(int(value) % 2**64).astype(DTYPES[dtype])
    return DTYPES[dtype].type(value)


class SimulatedPointer:
    """The address of elements of one type. Reading widens to 32 or 64 bits, and writing rounds or wraps."""

    __slots__ = ("address", "dtype", "memory")

    def __init__(self, memory: Memory, address: int, dtype: str) -> None:
        self.memory, self.address, self.dtype = memory, address, dtype

    def __add__(self, count: int) -> "SimulatedPointer":
        return SimulatedPointer(self.memory, self.address + count * DTYPES[self.dtype].itemsize, self.dtype)

    def __sub__(self, count: int) -> "SimulatedPointer":
        return self + -count

    def __getitem__(self, index: int) -> Element:
        return _widened((self + index).elements(1)[0], self.dtype)

    def __setitem__(self, index: int, value: Element) -> None:
        (self + index).elements(1)[0] = _narrowed(value, self.dtype)

    def elements(self, count: int) -> np.ndarray:
        return self.memory.elements(self.address, self.dtype, count)


class SimulatedRegisters(SimulatedPointer):
    """A thread's private array; a list, because kernels use these far more often than memory."""

    __slots__ = ("first", "values")

    def __init__(self, values: list[Element], first: int, dtype: str) -> None:
        self.values, self.first, self.dtype = values, first, dtype

    def __add__(self, count: int) -> "SimulatedRegisters":
        return SimulatedRegisters(self.values, self.first + count, self.dtype)

    def __getitem__(self, index: int) -> Element:
        if self.first + index < 0:
            raise IndexError("register index below zero")
        return self.values[self.first + index]

    def __setitem__(self, index: int, value: Element) -> None:
        if self.first + index < 0:
            raise IndexError("register index below zero")
        exact = type(value) is DTYPES[self.dtype].type or (self.dtype == "int32" and -(2**31) <= value < 2**31)
        self.values[self.first + index] = value if exact else _widened(_narrowed(value, self.dtype), self.dtype)


class Block:
    """What the threads of one simulated block share."""

    def __init__(self, threads: int, shared_bytes: int, grid_size: int) -> None:
        self.shared = Memory.fresh(shared_bytes)
        self.grid_size = grid_size
        self.barrier = threading.Barrier(threads, timeout=_TIMEOUT_SECONDS)
        self._warps = [_Warp() for _ in range(0, threads, WARP)]

    def warp_of(self, thread: int) -> "_Warp":
        return self._warps[thread // WARP]

    def abort(self) -> None:
        self.barrier.abort()
        for warp in self._warps:
            warp.barrier.abort()


class _Warp:
    def __init__(self) -> None:
        self.values: list[object] = [None] * WARP
        self.combine: Callable[..., object] = list
        self.result: object = None
        self.barrier = threading.Barrier(WARP, self._combine_values, _TIMEOUT_SECONDS)

    def _combine_values(self) -> None:
        self.result = self.combine(self.values)


class _Dim3(Protocol):
    x: int


class SimulatedThread(Protocol):
    """Numba's simulated thread, to which the launcher adds `block` and `copies`."""

    thread_id: int
    blockIdx: _Dim3
    block: Block
    copies: list[list[AsyncCopy]]  # the cp.async groups in flight; the last is still open


def this_thread() -> SimulatedThread:
    return cast(SimulatedThread, threading.current_thread())


def lane() -> int:
    return int(this_thread().thread_id % WARP)


def across_warp(value: ValueT, combine: Callable[[list[ValueT]], ResultT]) -> ResultT:
    """Wait for the values of all 32 lanes, and give every lane `combine(values)`."""
    thread = this_thread()
    warp = thread.block.warp_of(thread.thread_id)
    warp.values[lane()], warp.combine = value, combine
    warp.barrier.wait()
    return cast(ResultT, warp.result)
