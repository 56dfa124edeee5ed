"""Plans the data gradient of a few input channels on the tensor cores."""

import functools
import math
from dataclasses import dataclass, replace

from numba_gems.core.gpu import RESERVED_SHARED_BYTES, Feature, Gpu
from numba_gems.core.params import INT32_MAX, ceil_div, fast_divmod
from numba_gems.core.program import Candidate, Kernel, Program
from numba_gems.ops.gemm.copies import Copies
from numba_gems.ops.gemm.costs import CYCLES_PER_US, LAUNCH_US, copy_us, memory_us, soft_max

from . import polyphase
from .direct import plan_epilogue
from .direct_problem import DirectProblem, lies_along_channels, most_in_a_vector
from .kernels import data_mma as kernels
from .kernels.data_mma import CHUNK_BYTES, DataMmaKernelConfig, Filters, Segments, column_pitch
from .kernels.direct_tile import RowAccess
from .problem import Convolution
from .spec import OUTPUT

_MOST_CHANNELS = 8
_MOST_ACCUMULATORS = 64

_SEGMENT_CYCLES = 60  # of a multiprocessor, as are the next three
_LOAD_CYCLES = 8.6  # for 8 windows of a chunk
_MMA_CYCLES = 0.6
_FOLD_CYCLES = 2.81  # for a warp's term or store
_LOAD_LATENCY_CYCLES = 630


def _with_aligned_gradient(problem: Convolution, copies: Copies) -> Convolution:
    """Channels-last, with zeros up to a whole vector."""
    gradient = problem.output
    if gradient.dtype == problem.dtype and gradient.vector(gradient.ndim - 1) * gradient.itemsize == 16:
        return problem
    return replace(problem, output=copies.add(problem.names[OUTPUT], gradient, problem.dtype))


def _m_tiles(problem: Convolution) -> int:
    return ceil_div(problem.window.axes[-1].kernel * problem.image.shape[-1], 16)


@dataclass(frozen=True)
class DataMmaConfig:
    windows: int  # of one warp
    algorithm = "direct"
    kind = "direct", "mma rows"

    def __str__(self) -> str:
        return f"direct mma by rows of {self.windows}"

    def _filters(self, problem: Convolution) -> Filters:
        _, out_step, *tap_steps, channel_step = problem.weight.element_strides
        (deep, down, across), outs = problem.window.in_three_axes, problem.weight.shape[1]
        chunks = ceil_div(outs * problem.dtype.itemsize, CHUNK_BYTES)
        return Filters(
            problem.weight.pointer,
            out_step,
            (0, 0, *tap_steps)[-3:],
            channel_step,
            outs,
            across.kernel * problem.image.shape[-1],
            fast_divmod(down.kernel),
            fast_divmod(chunks),
            deep.kernel * down.kernel * chunks * 64 * _m_tiles(problem),
        )

    def _warps(self, problem: Convolution) -> int:
        """As many as leave two blocks enough registers."""
        return 8 if self.windows * _m_tiles(problem) <= _MOST_ACCUMULATORS else 6

    def advance(self, problem: Convolution) -> int:
        """The windows from one segment to the next. The others are computed twice."""
        across = problem.window.axes[-1]
        return self.windows + 1 - len(across.outputs_of(across.stride))

    def _segments(self, problem: Convolution) -> Segments:
        across, advance = problem.window.axes[-1], self.advance(problem)
        total = math.prod(problem.image.shape[1:-2]) * ceil_div(across.size, advance * across.stride)
        return Segments(total, advance * across.stride, advance, across.outputs_of(1).start, across.size)

    def shared_bytes(self, problem: Convolution) -> int:
        filters = self._filters(problem)
        return 16 * filters.vectors + 4 * self._warps(problem) * filters.columns * column_pitch(self.windows // 8)

    def _resident_blocks(self, gpu: Gpu, problem: Convolution) -> int:
        return 2 if 2 * (self.shared_bytes(problem) + RESERVED_SHARED_BYTES) <= gpu.shared_bytes else 1

    def microseconds(self, gpu: Gpu, problem: Convolution) -> float:
        filters, segments, (*outer, across) = self._filters(problem), self._segments(problem), problem.window.axes
        chunks = filters.chunks.value * math.prod(axis.kernel / axis.stride for axis in outer)
        chunk = self.windows / 8 * (_LOAD_CYCLES + 2 * _m_tiles(problem) * _MMA_CYCLES)
        terms = problem.image.shape[-1] * (polyphase.most_taps(across) + 2)
        fold = ceil_div(min(segments.pixels, segments.width), 32) * terms * _FOLD_CYCLES
        each = segments.total / gpu.multiprocessors
        round_trips = math.ceil(each / (self._warps(problem) * self._resident_blocks(gpu, problem))) * (chunks + 1)
        cycles = soft_max(each * (_SEGMENT_CYCLES + chunks * chunk + fold), round_trips * _LOAD_LATENCY_CYCLES)
        cycles += ceil_div(filters.vectors, 32 * self._warps(problem)) * _LOAD_LATENCY_CYCLES
        return LAUNCH_US + soft_max(cycles / CYCLES_PER_US, memory_us(gpu, problem.moved_bytes))

    def launch(self, program: Program, problem: Convolution) -> None:
        copies = Copies(program)
        direct, segments = DirectProblem(_with_aligned_gradient(problem, copies)), self._segments(problem)
        copies.launch()
        channels, along_channels = problem.image.shape[-1], lies_along_channels(direct.other)
        vector = math.gcd(most_in_a_vector(direct.other, True), channels)
        access = RowAccess(1, channels, along_channels, vector)
        epilogue, output = plan_epilogue(direct, access)
        dilated = any(axis.dilation > 1 for axis in direct.axes)
        config = DataMmaKernelConfig(
            problem.dtype.name, _m_tiles(problem), self.windows // 8, self._warps(problem), access, dilated, epilogue
        )
        axes = polyphase.phase_axes(problem.window, segments.pixels, wide=False)
        resident = self._resident_blocks(program.gpu, problem)
        program.launch(
            Kernel(kernels.fold_few_channels, config, 32 * self._warps(problem), 2),
            min(ceil_div(segments.total, self._warps(problem)), resident * program.gpu.multiprocessors),
            direct.strided(direct.source),
            self._filters(problem),
            output,
            axes,
            segments,
            shared_bytes=self.shared_bytes(problem),
        )


def _suits(gpu: Gpu, problem: Convolution) -> bool:
    is_mma_type = problem.dtype.itemsize == 2 or (problem.tf32 and problem.dtype.itemsize == 4)
    has_few_channels = problem.image.shape[0] == 1 and problem.image.shape[-1] <= _MOST_CHANNELS
    if not (polyphase.supports(problem) and gpu.has(Feature.MMA_SYNC) and is_mma_type and has_few_channels):
        return False
    low, high = problem.weight.extent
    reaches = high - low, *(polyphase.largest_position(axis) + 64 * axis.stride for axis in problem.window.axes)
    return problem.weight.dtype == problem.dtype and max(reaches) <= INT32_MAX // 2


@functools.lru_cache(64)
def options(gpu: Gpu, problem: Convolution, workspace_limit: int) -> list[Candidate]:
    if not _suits(gpu, problem):
        return []
    trial = Program(gpu, 0)
    aligned, copied = _with_aligned_gradient(problem, Copies(trial, plans_only=True)), trial.workspace_bytes
    if copied > workspace_limit or DirectProblem(aligned).wide:
        return []
    return [
        Candidate(config.microseconds(gpu, problem) + (copy_us(gpu, copied) if copied else 0), config, copied)
        for config in map(DataMmaConfig, (32, 64))
        if config.windows * _m_tiles(problem) <= 2 * _MOST_ACCUMULATORS
        and 2 * config.advance(problem) >= config.windows
        and config.shared_bytes(problem) <= gpu.shared_bytes
    ]
