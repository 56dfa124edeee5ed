"""The way out for every product and convolution: scale, add the terms, activate, round once, store."""

from typing import Any

from numba import cuda

from ..device.arithmetic import divide_wide, i32, i64, unrolled
from ..device.declare import device_function
from ..device.memory import load_if, move, registers, shared_memory
from ..device.threads import block_index, sync_block, sync_warp, thread_index
from ..device.views import entry
from ..plan.arguments import Divisor
from ..plan.epilogue import Ending, Output, Term
from ..plan.gemm.parts import THREADS
from ..plan.gemm.tiled import PATCH_ROWS
from ..plan.matrix import View
from .activations import activation_function

_AT_ONCE = 8  # parts that a thread has in flight


def _term_adder(ending: Ending, number: int) -> device_function:
    vector, sum_type = ending.vector, ending.sum_type
    as_vector = ending.terms[number : number + 1] == ("vector",)

    @device_function
    def add_term(extra: Any, term: Term, batch: int, row: int, column: int) -> None:
        source, values = entry(term.view, batch, row, column), registers(vector, sum_type)
        if as_vector:
            move(values, source, vector)
        for i in unrolled(vector):
            if not as_vector:
                values[i] = source[i * term.view.columns.steps[0]]
            extra[i] = extra[i] + term.scale * values[i] if number else term.scale * values[i]

    return add_term if number < len(ending.terms) else device_function(lambda extra, term, batch, row, column: None)


def finishers(ending: Ending) -> tuple[device_function, device_function]:
    """Two steps, so that a thread can start the loads of many vectors before it stores any."""
    add_first, add_second = _term_adder(ending, 0), _term_adder(ending, 1)
    activate = activation_function(ending.activation, ending.sum_type)
    vector = ending.vector
    has_terms = bool(ending.terms)

    @device_function
    def fetch_terms(extra: Any, output: Output, batch: int, row: int, column: int) -> None:
        row, column = min(row, output.rows - 1), min(column, output.columns - vector)
        add_first(extra, output.terms[0], batch, row, column)
        add_second(extra, output.terms[1], batch, row, column)

    @device_function
    def finish(sums: Any, extra: Any, output: Output, batch: int, row: int, column: int) -> None:
        for i in unrolled(vector):
            value = output.alpha * sums[i] + extra[i] if has_terms else output.alpha * sums[i]
            sums[i] = activate(value, output.parameters[0], output.parameters[1])
        if (row < output.rows) & (column < output.columns):
            move(entry(output.view, batch, row, column), sums, vector)

    return fetch_terms, finish


@device_function
def patch_place(row: int, column: int, width: int) -> int:
    """A patch is a warp's 16 rows of sums in shared memory, with their columns shuffled to suit the banks."""
    return row * width + (column ^ (row & 3) << 3)


@device_function
def fill_patch(patch: Any, fragments: Any, width: int) -> None:
    """From the results of matrix instructions that lie side by side."""
    lane = thread_index() % 32
    for i in unrolled(width // 4):
        move(patch + patch_place(lane // 4 + i % 2 * 8, i // 2 * 8 + lane % 4 * 2, width), fragments + 2 * i, 2)


def patch_drainer(ending: Ending, width: int, spare_registers: int = 32) -> device_function:
    (fetch_terms, finish), vector, sum_type = finishers(ending), ending.vector, ending.sum_type
    across = min(32, width // vector)  # lanes
    in_row = width // (vector * across)
    turns = PATCH_ROWS * width // (32 * vector)
    at_once = max(in_row, min(turns, 8, spare_registers // vector))
    held = at_once * vector

    @device_function
    def place_of(first: int, turn: int) -> tuple[int, int]:
        lane = thread_index() % 32
        row = (first // in_row + turn // in_row) * (32 // across) + lane // across
        return row, (turn % in_row * across + lane % across) * vector

    @device_function
    def drain(patch: Any, output: Output, batch: int, top: int, left: int) -> None:
        """Neighbouring lanes take neighbours in a row, whichever lanes computed them."""
        extra, sums = registers(held, sum_type), registers(vector, sum_type)
        sync_warp()
        for first in range(i32(0), turns, at_once):
            for turn in unrolled(at_once):
                row, column = place_of(first, turn)
                fetch_terms(extra + turn * vector, output, batch, top + row, left + column)
            for turn in unrolled(at_once):
                row, column = place_of(first, turn)
                move(sums, patch + patch_place(row, column, width), vector)
                finish(sums, extra + turn * vector, output, batch, top + row, left + column)
        sync_warp()

    return drain


def sum_parts(config: tuple[Ending, int]) -> Any:
    ending, teams = config
    (fetch_terms, finish), vector, sum_type = finishers(ending), ending.vector, ending.sum_type
    team_size, held = THREADS // teams, _AT_ONCE * vector

    @cuda.jit
    def kernel(
        parts: View, count: int, part_step: int, output: Output, across: Divisor, down: Divisor, vectors: int
    ) -> None:
        """Adds the parts of a split sum in a fixed order. Where there are many, teams of threads share them."""
        team, member = thread_index() // team_size, thread_index() % team_size
        index = i64(block_index()) * team_size + member
        line, column = divide_wide(min(index, vectors - 1), across)
        batch, row = divide_wide(line, down)
        place = i32(batch), i32(row), i32(column) * vector
        source = entry(parts, *place)
        sums, extra, loaded = registers(vector, sum_type), registers(vector, sum_type), registers(held, sum_type)
        fetch_terms(extra, output, *place)
        for i in unrolled(vector):
            sums[i] = 0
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
        if teams > 1:
            shared = shared_memory(sum_type)
            move(shared + thread_index() * vector, sums, vector)
            sync_block()
            for other in unrolled(teams - 1):
                move(loaded, shared + ((other + 1) * team_size + member) * vector, vector)
                for i in unrolled(vector):
                    sums[i] += loaded[i]
        if (team == 0) & (index < vectors):
            finish(sums, extra, output, *place)

    return kernel
