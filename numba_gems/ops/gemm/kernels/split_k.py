"""Adds the parts of a split sum in a fixed order. Where there are many, teams of threads share them."""

from typing import Any

from numba_gems.core.matrix import View
from numba_gems.core.params import FastDivmod
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide64, i32, i64, unrolled
from numba_gems.device.memory import load_if, move, registers, shared_memory
from numba_gems.device.reduction import compensate
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.views import entry

from ..epilogue import EpilogueConfig, EpilogueParams
from ..split_k import THREADS
from .epilogue import epilogue_steps

_AT_ONCE = 8  # parts that a thread has in flight


def sum_parts(config: tuple[EpilogueConfig, int, bool]) -> Any:
    ending, teams, compensates = config
    (fetch_terms, finish), vector, accumulator_type = epilogue_steps(ending), ending.vector, ending.accumulator_type
    team_size, held = THREADS // teams, _AT_ONCE * vector

    @cuda.jit
    def kernel(
        parts: View,
        count: int,
        part_step: int,
        output: EpilogueParams,
        across: FastDivmod,
        down: FastDivmod,
        vectors: int,
    ) -> None:
        team, member = thread_index() // team_size, thread_index() % team_size
        index = i64(block_index()) * team_size + member
        line, column = divide64(min(index, vectors - 1), across)
        batch, row = divide64(line, down)
        place = i32(batch), i32(row), i32(column) * vector
        source = entry(parts, *place)
        sums, extra, loaded = (
            registers(vector, accumulator_type),
            registers(vector, accumulator_type),
            registers(held, accumulator_type),
        )
        fetch_terms(extra, output, *place)
        totals = registers(vector, accumulator_type)
        for i in unrolled(vector):
            sums[i] = totals[i] = 0
        for first in range(team, count, _AT_ONCE * teams):
            for turn in unrolled(_AT_ONCE):
                load_if(
                    loaded + turn * vector,
                    source + (first + turn * teams) * part_step,
                    vector,
                    first + turn * teams < count,
                )
            for i in unrolled(held):
                sums[i % vector] += loaded[i]
            if compensates:
                compensate(totals, sums, vector)
        if compensates:
            move(sums, totals, vector)
        if teams > 1:
            shared = shared_memory(accumulator_type)
            move(shared + thread_index() * vector, sums, vector)
            sync_block()
            for other in unrolled(teams - 1):
                move(loaded, shared + ((other + 1) * team_size + member) * vector, vector)
                for i in unrolled(vector):
                    sums[i] += loaded[i]
        if (team == 0) & (index < vectors):
            finish(sums, extra, output, *place)

    return kernel
