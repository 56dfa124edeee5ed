"""Each element of a few real arrays, as a linear combination of the same element of a few others."""

from typing import NamedTuple

from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide64, i64, select, unrolled
from numba_gems.device.memory import registers
from numba_gems.device.threads import block_index, thread_index

THREADS = 256


class CombineConfig(NamedTuple):
    compute_type: str
    sources: int
    targets: int
    accumulates: bool


class Interleaved(NamedTuple):
    """Arrays with the same steps, innermost axis first."""

    data: tuple[Pointer, ...]
    steps: tuple[int, ...]


def combine_parts(config: CombineConfig) -> KernelFunction:
    compute_type, sources, targets, accumulates = config

    @cuda.jit
    def kernel(
        source: Interleaved, target: Interleaved, matrix: tuple[float, ...], sizes: tuple[FastDivmod, ...]
    ) -> None:
        index, read, written = i64(block_index()) * THREADS + thread_index(), i64(0), i64(0)
        for axis in unrolled(len(sizes)):
            index, position = divide64(index, sizes[axis])
            read, written = read + position * source.steps[axis], written + position * target.steps[axis]
        if index == 0:
            values, sums = registers(sources, compute_type), registers(targets, compute_type)
            for j in unrolled(sources):
                values[j] = source.data[j][read]
            for i in unrolled(targets):
                sums[i] = 0
                if accumulates:
                    sums[i] = target.data[i][written]
                for j in unrolled(sources):
                    scale = matrix[i * sources + j]  # a zero must not turn the other part's infinity into NaN
                    sums[i] = select(scale == 0, sums[i], sums[i] + scale * values[j])
            for i in unrolled(targets):
                target.data[i][written] = sums[i]

    return kernel
