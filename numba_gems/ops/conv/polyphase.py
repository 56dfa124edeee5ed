"""Plans the polyphase gather: a direct data gradient at any stride, or the fold that follows a GEMM."""

import math
from dataclasses import dataclass
from functools import cached_property

from numba_gems.core.array import Array
from numba_gems.core.gpu import LINE_BYTES, Gpu
from numba_gems.core.params import INT32_MAX, Int64, balanced, ceil_div, fast_divmod, fast_divmod64
from numba_gems.core.program import Candidate, Kernel, Program
from numba_gems.core.window import Axis, Window
from numba_gems.ops.gemm.costs import CYCLES_PER_US, LAUNCH_US, memory_us, soft_max
from numba_gems.ops.gemm.footprints import Accesses, footprint

from .direct import plan_epilogue
from .direct_problem import DirectProblem, lies_along_channels, most_in_a_vector
from .kernels import polyphase as kernels
from .kernels.direct_tile import RowAccess
from .kernels.polyphase import THREADS, ChannelRead, PhaseAxis, PolyphaseGrid, PolyphaseKernelConfig, TapOperand
from .phases import period, spacing
from .problem import Convolution
from .spec import IMAGE

_LOADS_IN_FLIGHT = 32  # elements of each operand, in one thread
_LONGEST_SUM = 4096  # without compensation

_THREAD_INSTRUCTIONS = 120
_PIXEL_INSTRUCTIONS = 18
_RESULT_INSTRUCTIONS = 2.79
_LOAD_INSTRUCTIONS = 6.9
_TURN_INSTRUCTIONS = 16.8
_INSTRUCTIONS_PER_CYCLE = 2.67  # of warps, on one multiprocessor
_LOAD_LATENCY_CYCLES = 400
_FURTHER_LINE_CYCLES = 2  # of a multiprocessor, for each cache line of a load but the first
_RESIDENT_WARPS = 32


def most_taps(axis: Axis) -> int:
    """That reach one position."""
    return min(ceil_div(axis.kernel, period(axis)), ceil_div(axis.output, spacing(axis)))


def largest_position(axis: Axis) -> int:
    """A bound on what the kernel computes in order to find a position's taps."""
    padded = axis.size + abs(axis.before) + axis.kernel + axis.output + axis.stride + axis.dilation
    return padded + (axis.dilation > 1) * period(axis) * (period(axis) + spacing(axis))


def supports(problem: Convolution) -> bool:
    return problem.computes == IMAGE and max(map(largest_position, problem.window.axes)) < 2**40


def phase_axes(window: Window, tile_pixels: int, wide: bool) -> tuple[PhaseAxis, ...]:
    number, divisor = (Int64, fast_divmod64) if wide else (int, fast_divmod)
    return tuple(
        PhaseAxis(
            divisor(ceil_div(axis.size, tile)),
            number(axis.before),
            number(axis.kernel),
            number(axis.output),
            divisor(axis.stride // period(axis)),
            divisor(period(axis)),
            divisor(spacing(axis)),
            number(pow(spacing(axis), -1, period(axis))),
            number(most_taps(axis)),
        )
        for axis, tile in zip(window.in_three_axes, (1, 1, tile_pixels), strict=True)
    )


def _as_tap_operand(array: Array, rank: int, missing: range) -> Array:
    """Inserts the axes that it lacks of (groups, batch, *windows, *taps, channels, depth)."""
    for axis in missing:
        array = array.with_axis(axis)
    assert array.ndim == 2 * rank + 4
    return array.as_numbers()


@dataclass(frozen=True)
class Gather:
    """Each operand is (groups, batch, *windows, *taps, channels, depth), where an axis may be broadcast."""

    problem: Convolution  # of which only the result, the window and the epilogue count
    operands: tuple[Array, ...]

    @classmethod
    def of_columns(cls, problem: Convolution, columns: Array) -> "Gather":
        """`columns` is (groups, batch, *windows, *taps, channels)."""
        return cls(problem, (columns.with_axis(columns.ndim),))

    @classmethod
    def of_operands(cls, problem: Convolution) -> "Gather":
        rank = len(problem.window.axes)
        source = _as_tap_operand(problem.output, rank, range(2 + rank, 3 + 2 * rank))
        weight = _as_tap_operand(problem.weight.transposed((0, *range(2, 3 + rank), 1)), rank, range(1, 2 + rank))
        return cls(problem, (source, weight))

    @cached_property
    def _direct(self) -> DirectProblem:
        return DirectProblem(self.problem)

    @cached_property
    def _by_channels(self) -> tuple[Array, ...]:
        """Groups of one channel become the channels of one group, so that a thread can take several."""
        if self.problem.image.shape[-1] > 1:
            return self.operands
        last = self.operands[0].ndim - 1
        return tuple(array.transposed((last - 1, *range(1, last - 1), 0, last)) for array in self.operands)

    @cached_property
    def _terms(self) -> int:
        return math.prod(map(most_taps, self.problem.window.axes)) * self.operands[-1].shape[-1]

    @cached_property
    def _access(self) -> RowAccess:
        result, channels = self._direct.other, self._by_channels[-1].shape[-2]
        along_channels = lies_along_channels(result)
        vector = math.gcd(most_in_a_vector(result, along_channels), 8 if self._terms == 1 or along_channels else 4)
        few = next(n for n in (4, 3, 2, 1) if channels % n == 0)
        if not along_channels:
            return RowAccess(vector, few, False, vector)
        vector = math.gcd(vector, channels)
        return RowAccess(1, vector if vector >= 4 else few, True, vector if vector >= 4 else math.gcd(vector, few))

    def _read(self, array: Array) -> ChannelRead:
        channels, axis = self._access.channels, array.ndim - 2
        if array.element_strides[axis] == 0:
            return "broadcast"
        is_vector = channels in (2, 4, 8) and array.vector(axis) >= min(channels, 16 // array.itemsize)
        return "vector" if is_vector else "scalars"

    @cached_property
    def _taps_at_once(self) -> int:
        taps, each = most_taps(self.problem.window.axes[-1]), self._access.pixels * self._access.channels
        room = _LOADS_IN_FLIGHT // len(self.operands) // (2 if self.problem.accumulator_type == "float64" else 1)
        return balanced(taps, max(1, min(room // each, 8)))

    @cached_property
    def _threads(self) -> int:
        return self.problem.image.size // (self._access.pixels * self._access.channels)

    def _is_wide(self) -> bool:
        axes, rank = self.problem.window.axes, len(self.problem.window.axes)
        reaches = [self._threads + THREADS, *map(largest_position, axes)]
        for array in self._by_channels:
            steps = [abs(step) for step in array.element_strides]
            reach = 8 * steps[-2] + array.shape[-1] * steps[-1]
            for axis, window_step, tap_step in zip(axes, steps[2:], steps[2 + rank :], strict=False):
                reach += (axis.output + spacing(axis)) * window_step + (axis.kernel + period(axis)) * tap_step
            reaches.append(reach)
        return self._direct.wide or max(reaches) > INT32_MAX

    def _lines_per_load(self) -> float:
        """Neighbours begin at different taps within a stride and past the start of the last window."""
        axes, source, lanes = self.problem.window.axes, self._by_channels[0], 32.0
        if self._access.along_channels:
            lanes = max(lanes * self._access.channels / self._direct.other.shape[1], 1)
        most, strides, accesses = lanes, list(map(abs, source.strides)), list[Accesses]()
        for number, tile in zip(reversed(range(len(axes))), (self._access.pixels, 1, 1), strict=False):
            axis = axes[number]
            along = min(lanes, ceil_div(axis.size, tile))
            past = min(max(axis.size + axis.before - axis.output * axis.stride, 0) / axis.size, 1)
            windows = min(max(along * tile / axis.stride, 1), along, axis.output)
            taps = min(max(along * past * min(tile / axis.dilation, 1), period(axis)), along, axis.kernel)
            accesses += [(windows, strides[2 + number]), (taps, strides[2 + len(axes) + number])]
            lanes /= along
        if not self._access.along_channels:
            accesses.append((lanes, strides[-2] * self._access.channels))
        return min(math.prod(footprint(accesses, source.itemsize, LINE_BYTES)) / LINE_BYTES, most)

    def microseconds(self, gpu: Gpu) -> float:
        (pixels, channels, _, _), last_taps = self._access, most_taps(self.problem.window.axes[-1])
        turns = self._terms // last_taps * ceil_div(last_taps, self._taps_at_once)
        loads = sum(channels if self._read(array) == "scalars" else 1 for array in self._by_channels)
        turn = _TURN_INSTRUCTIONS + self._taps_at_once * pixels * (_LOAD_INSTRUCTIONS * loads + channels)
        instructions = _THREAD_INSTRUCTIONS + pixels * (_PIXEL_INSTRUCTIONS + _RESULT_INSTRUCTIONS * channels)
        instructions += turns * turn
        warps = self._threads / 32 / gpu.multiprocessors
        waiting = math.ceil(warps / _RESIDENT_WARPS) * ((turns + 1) * _LOAD_LATENCY_CYCLES + instructions)
        scattered = turns * self._taps_at_once * pixels * loads * (self._lines_per_load() - 1)
        cycles = soft_max(
            warps * instructions / _INSTRUCTIONS_PER_CYCLE, waiting, warps * scattered * _FURTHER_LINE_CYCLES
        )
        arrays = *self.operands, self.problem.image
        moved = sum(array.size * array.itemsize for array in arrays)
        moved += sum(high - low for low, high in (term.extent for term, _ in self.problem.terms))
        return LAUNCH_US + soft_max(cycles / CYCLES_PER_US, memory_us(gpu, moved))

    def launch(self, program: Program) -> None:
        access, window, wide = self._access, self.problem.window, self._is_wide()
        number, divisor, rank = (Int64 if wide else int), (fast_divmod64 if wide else fast_divmod), len(window.axes)
        operands = []
        for array in self._by_channels:
            group, batch, *steps, channel, depth = array.element_strides
            windows, taps = (tuple(map(number, [0] * (3 - rank) + part)) for part in (steps[:rank], steps[rank:]))
            operands.append(
                TapOperand(array.pointer, Int64(batch), Int64(group), number(channel), number(depth), windows, taps)
            )
        axes = phase_axes(window, access.pixels, wide)
        groups, *_, channels, depth = self._by_channels[-1].shape
        grid = PolyphaseGrid(
            number(self._threads), divisor(channels // access.channels), divisor(groups), number(depth)
        )
        epilogue, output = plan_epilogue(self._direct, access)
        source, *weight = map(self._read, self._by_channels)
        config = PolyphaseKernelConfig(
            rank,
            access,
            source,
            weight[0] if weight else None,
            self._taps_at_once,
            self._terms == 1,
            any(axis.dilation > 1 for axis in window.axes),
            self.problem.accumulator_type == "float32" and self._terms > _LONGEST_SUM,
            wide,
            epilogue,
        )
        kernel = Kernel(kernels.gather_phases, config, THREADS)
        program.launch(kernel, ceil_div(self._threads, THREADS), operands[0], operands[-1], output, axes, grid)


@dataclass(frozen=True)
class PolyphaseConfig:
    algorithm = "direct"
    kind = "direct", "polyphase"

    def __str__(self) -> str:
        return "direct polyphase"

    def launch(self, program: Program, problem: Convolution) -> None:
        Gather.of_operands(problem).launch(program)


def options(gpu: Gpu, problem: Convolution) -> list[Candidate]:
    """At a stride of one, the tiled direct kernel does the same sums with fewer loads."""
    if not supports(problem) or all(axis.stride == 1 for axis in problem.window.axes):
        return []
    return [Candidate(Gather.of_operands(problem).microseconds(gpu), PolyphaseConfig())]
