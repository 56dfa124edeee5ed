"""The epilogue of every GEMM and convolution: scale, add the terms, activate, round once, store."""

from typing import Generic, NamedTuple

from typing_extensions import TypeVar

from numba_gems.core.matrix import View
from numba_gems.core.params import Pointer, Registers
from numba_gems.core.user_function import UserFunction
from numba_gems.device.arithmetic import i32, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.memory import move, registers
from numba_gems.device.threads import sync_warp, thread_index
from numba_gems.device.views import entry

from .activations import activation_function

STRIP_ROWS = 16  # a warp stages its accumulators in shared memory in strips of this many rows
ViewT = TypeVar("ViewT", default=View)  # the direct convolution kernels have their own


class EpilogueConfig(NamedTuple):
    """What a kernel's epilogue is compiled for."""

    accumulator_type: str
    vector: int  # neighbours in a row that a thread finishes together
    terms: tuple[str, ...]  # how each is read: as a "vector", as "scalars", or once for each channel as a "bias"
    activation: str | UserFunction | None


class Term(NamedTuple, Generic[ViewT]):
    view: ViewT
    scale: float


class EpilogueParams(NamedTuple, Generic[ViewT]):
    """An `Epilogue` as a kernel receives it."""

    view: ViewT
    rows: int
    columns: int
    alpha: float
    parameters: tuple[float, float]  # the activation's
    terms: tuple[Term[ViewT], Term[ViewT]]  # one that the config does not list is 0


def _term_adder(epilogue: EpilogueConfig, number: int) -> device_function:
    vector, accumulator_type = epilogue.vector, epilogue.accumulator_type
    as_vector = epilogue.terms[number : number + 1] == ("vector",)

    @device_function
    def add_term(extra: Registers, term: Term, batch: int, row: int, column: int) -> None:
        source, values = entry(term.view, batch, row, column), registers(vector, accumulator_type)
        if as_vector:
            move(values, source, vector)
        for i in unrolled(vector):
            if not as_vector:
                values[i] = source[i * term.view.columns.steps[0]]
            extra[i] = extra[i] + term.scale * values[i] if number else term.scale * values[i]

    return add_term if number < len(epilogue.terms) else device_function(lambda extra, term, batch, row, column: None)


def result_computer(epilogue: EpilogueConfig) -> device_function:
    activate = activation_function(epilogue.activation, epilogue.accumulator_type)
    vector, has_terms = epilogue.vector, bool(epilogue.terms)

    @device_function
    def compute_results(sums: Registers, extra: Registers, output: EpilogueParams) -> None:
        """In place. `extra` holds the scaled terms."""
        for i in unrolled(vector):
            value = output.alpha * sums[i] + extra[i] if has_terms else output.alpha * sums[i]
            sums[i] = activate(value, output.parameters[0], output.parameters[1])

    return compute_results


def epilogue_steps(epilogue: EpilogueConfig) -> tuple[device_function, device_function]:
    """Two steps, so that a thread can start the loads of many vectors before it stores any."""
    add_first, add_second = _term_adder(epilogue, 0), _term_adder(epilogue, 1)
    compute_results, vector = result_computer(epilogue), epilogue.vector

    @device_function
    def fetch_terms(extra: Registers, output: EpilogueParams, batch: int, row: int, column: int) -> None:
        row, column = min(row, output.rows - 1), min(column, output.columns - vector)
        add_first(extra, output.terms[0], batch, row, column)
        add_second(extra, output.terms[1], batch, row, column)

    @device_function
    def finish(sums: Registers, extra: Registers, output: EpilogueParams, batch: int, row: int, column: int) -> None:
        compute_results(sums, extra, output)
        if (row < output.rows) & (column < output.columns):
            move(entry(output.view, batch, row, column), sums, vector)

    return fetch_terms, finish


@device_function
def strip_offset(row: int, column: int, width: int) -> int:
    """Columns are swizzled, to avoid bank conflicts."""
    return row * width + (column ^ (row & 3) << 3)


@device_function
def fill_strip(strip: Pointer, fragments: Registers, width: int) -> None:
    """From the results of matrix instructions that lie side by side."""
    lane = thread_index() % 32
    for i in unrolled(width // 4):
        move(strip + strip_offset(lane // 4 + i % 2 * 8, i // 2 * 8 + lane % 4 * 2, width), fragments + 2 * i, 2)


def strip_storer(epilogue: EpilogueConfig, width: int, spare_registers: int = 32) -> device_function:
    fetch_terms, finish = epilogue_steps(epilogue)
    vector, accumulator_type = epilogue.vector, epilogue.accumulator_type
    across = min(32, width // vector)  # lanes
    in_row = width // (vector * across)
    turns = STRIP_ROWS * width // (32 * vector)
    at_once = max(in_row, min(turns, 8, spare_registers // vector))
    held = at_once * vector

    @device_function
    def place_of(first: int, turn: int) -> tuple[int, int]:
        lane = thread_index() % 32
        row = (first // in_row + turn // in_row) * (32 // across) + lane // across
        return row, (turn % in_row * across + lane % across) * vector

    @device_function
    def drain(strip: Pointer, output: EpilogueParams, batch: int, top: int, left: int) -> None:
        """Neighbouring lanes take neighbours in a row, whichever lanes computed them."""
        extra, sums = registers(held, accumulator_type), registers(vector, accumulator_type)
        sync_warp()
        for first in range(i32(0), turns, at_once):
            for turn in unrolled(at_once):
                row, column = place_of(first, turn)
                fetch_terms(extra + turn * vector, output, batch, top + row, left + column)
            for turn in unrolled(at_once):
                row, column = place_of(first, turn)
                move(sums, strip + strip_offset(row, column, width), vector)
                finish(sums, extra + turn * vector, output, batch, top + row, left + column)
        sync_warp()

    return drain
