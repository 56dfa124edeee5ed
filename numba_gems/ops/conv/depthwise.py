"""Plans the strip kernels, for 16-bit depthwise filters of up to 7x7 whose channels are last."""

import functools
import itertools
from dataclasses import dataclass, replace

from numba_gems.core.array import dense_strides
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import REGISTERS_PER_SM, Gpu
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod, round_up
from numba_gems.core.program import Candidate, Kernel, Program, cheapest_first
from numba_gems.core.window import Axis, Window
from numba_gems.ops.gemm import split_k
from numba_gems.ops.gemm.costs import CYCLES_PER_US, LAUNCH_US, memory_us, pass_us, soft_max

from .direct import plan_epilogue
from .direct_problem import DirectProblem, most_in_a_vector
from .kernels.depthwise import (
    CHANNELS,
    VECTOR,
    DepthwiseKernelConfig,
    DepthwiseWeights,
    StripGrid,
    depthwise_strips,
    depthwise_wgrad_strips,
)
from .kernels.direct_tile import THREADS, RowAccess
from .problem import Convolution, by_filters, with_channels_exchanged
from .spec import IMAGE, OUTPUT, WEIGHT

_KERNEL_SIZES = range(4, 8)  # smaller filters wait for memory in the other direct kernels too
_COLUMNS = 4, 7
_WGRAD_COLUMNS = 2, 4, 7, 1  # narrow strips are slower, but these must divide the gradient's width
_LONGEST_SUM = 4096  # of a thread, which does not compensate
_MOST_REGISTERS = 206
_OFFERED = 6

# Fitted to timings on Hopper. Instructions are a thread's.
_BASE_REGISTERS = 21  # besides the filters and the rows
_SPARE_REGISTERS = 26  # for a weight gradient, and so that no epilogue or generation spills
_INSTRUCTIONS_PER_CYCLE = 0.73  # of one of a multiprocessor's four schedulers
_CYCLES_PER_INSTRUCTION_ALONE = 2.14
_LOAD_INSTRUCTIONS = 5.9
_STORE_INSTRUCTIONS = 7.6
_STEP_INSTRUCTIONS = 51
_BLOCK_INSTRUCTIONS_PER_TAP = 6
_STRIP_LATENCY_CYCLES = 200
_BLOCK_LATENCY_CYCLES = 3400


def _as_fprop(problem: Convolution) -> Convolution:
    """A data gradient at stride 1 is a forward pass with the filter reversed."""
    if problem.computes != IMAGE:
        return problem
    weight, axes = with_channels_exchanged(problem.weight), problem.window.axes
    for number, axis in enumerate(axes, 2):
        weight = weight.sliced(number, axis.kernel - 1, axis.kernel, -1)
    window = Window(tuple(Axis(a.output, a.kernel, 1, a.kernel - 1 - a.before, 1, a.size) for a in axes))
    return replace(problem, image=problem.output, weight=weight, output=problem.image, computes=OUTPUT, window=window)


def _registers(config: DepthwiseKernelConfig) -> int:
    return (
        _BASE_REGISTERS
        + config.kernel[0]
        + CHANNELS * (config.open_rows * config.columns + config.taps + config.loaded_columns)
    )


def _resident_blocks(config: DepthwiseKernelConfig, spare: int = _SPARE_REGISTERS) -> int:
    return REGISTERS_PER_SM // (THREADS * round_up(_registers(config) + spare, 8))


@dataclass(frozen=True)
class DepthwiseConfig:
    rows: int
    columns: int
    slots: int
    stripes: int  # the blocks that share a slab of channels, which for a weight gradient are split-K parts
    algorithm = "direct"

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, "strips", self.columns

    def __str__(self) -> str:
        return f"direct strips {self.rows}x{self.columns}, {CHANNELS * self.slots} channels, {self.stripes} stripes"

    def launch(self, program: Program, problem: Convolution) -> None:
        direct = DirectProblem(_as_fprop(problem))
        (_, down, across), channels = direct.axes, direct.channels[0]
        config, tiles = (
            _kernel_config(direct, self.columns, self.slots),
            (ceil_div(across.output, self.columns), ceil_div(down.output, self.rows)),
        )
        grid = StripGrid(
            channels,
            fast_divmod(ceil_div(channels, CHANNELS * self.slots)),
            direct.source.shape[0] * tiles[0] * tiles[1],
            self.stripes * (THREADS // self.slots),
            fast_divmod(tiles[0]),
            fast_divmod(tiles[1]),
            self.rows,
            len(down.inputs_of(self.rows)),
            (down.size, across.size),
            (down.before, across.before),
            (down.output, across.output),
        )
        blocks, image, weight = grid.slabs.value * self.stripes, direct.strided(direct.source), direct.problem.weight
        if problem.computes == WEIGHT:
            partials = program.scratch((self.stripes * weight.size,), DTYPES["float32"])
            kernel = Kernel(depthwise_wgrad_strips, config, THREADS, _resident_blocks(config))
            arguments = image, direct.strided(direct.other), partials.pointer, grid
            program.launch(kernel, blocks, *arguments, shared_bytes=config.shared_bytes)
            first = by_filters(replace(partials, shape=weight.shape, strides=dense_strides(weight.shape, 4)))
            split_k.add_up(program, first, self.stripes, weight.size, problem.epilogue(by_filters), "float32")
        else:
            epilogue, output = plan_epilogue(direct, RowAccess(self.columns, CHANNELS, True, CHANNELS))
            config = config._replace(epilogue=epilogue)
            kernel = Kernel(depthwise_strips, config, THREADS, _resident_blocks(config))
            channel, _, row, column, _ = map(Int64, weight.element_strides)
            weights = DepthwiseWeights(weight.pointer, channel, row, column)
            program.launch(kernel, blocks, image, weights, output, grid, shared_bytes=config.shared_bytes)


def _kernel_config(direct: DirectProblem, columns: int, slots: int) -> DepthwiseKernelConfig:
    _, down, across = direct.axes
    kernel = down.kernel, across.kernel
    return DepthwiseKernelConfig(direct.source.dtype.name, kernel, down.stride, columns, slots, None)


def _candidate(
    gpu: Gpu, direct: DirectProblem, config: DepthwiseKernelConfig, rows: int, most_stripes: int
) -> Candidate | None:
    (_, down, across), is_wgrad = direct.axes, direct.problem.computes == WEIGHT
    slabs, resident = (
        ceil_div(direct.channels[0], CHANNELS * config.slots),
        _resident_blocks(config, _SPARE_REGISTERS * is_wgrad),
    )
    strips = direct.source.shape[0] * ceil_div(down.output, rows) * ceil_div(across.output, config.columns)
    stripes = ceil_div(strips, THREADS // config.slots)
    each = ceil_div(stripes, min(most_stripes, max(1, resident * gpu.multiprocessors // slabs)))
    if is_wgrad and each * rows * config.columns > _LONGEST_SUM:
        each = max(_LONGEST_SUM // (rows * config.columns), ceil_div(stripes, most_stripes))
    stripes = ceil_div(stripes, each)
    if strips > INT32_MAX // 2 or (is_wgrad and each * rows * config.columns > _LONGEST_SUM):
        return None

    step = _STEP_INSTRUCTIONS + _LOAD_INSTRUCTIONS * config.loaded_columns
    row = config.columns * (CHANNELS * config.taps + _STORE_INSTRUCTIONS)
    steps = len(down.inputs_of(rows))
    instructions = each * (rows * row + steps * step) + _BLOCK_INSTRUCTIONS_PER_TAP * config.taps
    blocks = ceil_div(slabs * stripes, gpu.multiprocessors)
    alone = _BLOCK_LATENCY_CYCLES + each * _STRIP_LATENCY_CYCLES + _CYCLES_PER_INSTRUCTION_ALONE * instructions
    cycles = soft_max(blocks * instructions / _INSTRUCTIONS_PER_CYCLE, ceil_div(blocks, resident) * alone)
    workspace = 4 * stripes * direct.problem.weight.size * is_wgrad
    time = LAUNCH_US + soft_max(cycles / CYCLES_PER_US, memory_us(gpu, direct.problem.moved_bytes))
    return Candidate(
        time + is_wgrad * pass_us(gpu, workspace),
        DepthwiseConfig(rows, config.columns, config.slots, stripes),
        workspace,
    )


def _suits(gpu: Gpu, problem: Convolution) -> bool:
    axes = problem.window.axes
    if len(axes) != 2 or problem.weight.shape[1] * problem.weight.shape[-1] != 1 or not gpu.arch.depthwise_strips:
        return False
    if problem.dtype.itemsize != 2 or any(array.dtype != problem.dtype for array in problem.arrays):
        return False
    stride_suits = axes[0].stride == axes[1].stride <= (1 if problem.computes == IMAGE else 2)
    return stride_suits and all(axis.kernel in _KERNEL_SIZES and axis.dilation == 1 for axis in axes)


@functools.lru_cache(64)
def options(gpu: Gpu, problem: Convolution, most_parts: int | None, workspace_limit: int) -> list[Candidate]:
    if not _suits(gpu, problem):
        return []
    direct, is_wgrad = DirectProblem(_as_fprop(problem)), problem.computes == WEIGHT
    (_, down, across), pairs = direct.axes, direct.channels[0] // CHANNELS
    most_stripes = (
        min(most_parts or INT32_MAX, min(workspace_limit, INT32_MAX) // (4 * problem.weight.size))
        if is_wgrad
        else INT32_MAX
    )
    is_aligned = most_in_a_vector(direct.source, True) == VECTOR and most_in_a_vector(direct.other, True) >= (
        VECTOR if is_wgrad else CHANNELS
    )
    if direct.wide or not most_stripes or not is_aligned:
        return []
    slots = min((32, 16, 8), key=lambda slots: round(round_up(pairs, slots) / pairs * (1.1 if slots == 8 else 1), 1))
    heights = sorted({ceil_div(down.output, pieces) for pieces in (1, 2, 3, 4, 6, 8, 16)} | {min(down.output, 16)})
    found = []
    for columns, rows in itertools.product(_WGRAD_COLUMNS if is_wgrad else _COLUMNS, heights):
        config = _kernel_config(direct, columns, slots)
        if _registers(config) <= _MOST_REGISTERS and not (is_wgrad and across.output % columns):
            found.append(_candidate(gpu, direct, config, rows, most_stripes))
    return cheapest_first(filter(None, found))[:_OFFERED]
