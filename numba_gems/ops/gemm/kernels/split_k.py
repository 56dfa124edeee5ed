"""Adds the partial sums of split-K in a fixed order. Where there are many, groups of threads share them."""

from typing import NamedTuple

from numba_gems.core.matrix import View
from numba_gems.core.params import FastDivmod
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide64, i32, i64, unrolled
from numba_gems.device.memory import load_if, move, registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.views import entry

from .epilogue import EpilogueConfig, EpilogueParams, epilogue_steps

THREADS = 256
_AT_ONCE = 8  # partial sums that a thread has in flight


class SplitKConfig(NamedTuple):
    epilogue: EpilogueConfig
    groups: int  # threads that share the partial sums of one vector
    compensates: bool


def sum_parts(config: SplitKConfig) -> KernelFunction:
    epilogue, groups, compensates = config
    (fetch_terms, finish), vector, accumulator_type = (
        epilogue_steps(epilogue),
        epilogue.vector,
        epilogue.accumulator_type,
    )
    group_size, held = THREADS // groups, _AT_ONCE * vector

    @cuda.jit
    def kernel(
        partials: View,
        count: int,
        split_step: int,
        output: EpilogueParams,
        across: FastDivmod,
        down: FastDivmod,
        vectors: int,
    ) -> None:
        group, member = thread_index() // group_size, thread_index() % group_size
        index = i64(block_index()) * group_size + member
        line, column = divide64(min(index, vectors - 1), across)
        batch, row = divide64(line, down)
        place = i32(batch), i32(row), i32(column) * vector
        source = entry(partials, *place)
        sums, extra, loaded = (
            registers(vector, accumulator_type),
            registers(vector, accumulator_type),
            registers(held, accumulator_type),
        )
        fetch_terms(extra, output, *place)
        totals = registers(vector, accumulator_type)
        for i in unrolled(vector):
            sums[i] = totals[i] = 0
        for first in range(group, count, _AT_ONCE * groups):
            for turn in unrolled(_AT_ONCE):
                load_if(
                    loaded + turn * vector,
                    source + (first + turn * groups) * split_step,
                    vector,
                    first + turn * groups < count,
                )
            for i in unrolled(held):
                sums[i % vector] += loaded[i]
            if compensates:
                compensate(totals, sums, vector)
        if compensates:
            move(sums, totals, vector)
        if groups > 1:
            shared = shared_memory(accumulator_type)
            move(shared + thread_index() * vector, sums, vector)
            sync_block()
            for other in unrolled(groups - 1):
                move(loaded, shared + ((other + 1) * group_size + member) * vector, vector)
                for i in unrolled(vector):
                    sums[i] += loaded[i]
        if (group == 0) & (index < vectors):
            finish(sums, extra, output, *place)

    return kernel
