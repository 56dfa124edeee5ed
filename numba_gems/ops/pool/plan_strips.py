"""Plans the strip kernels, in which a thread takes a strip of several windows.

Every problem is seen as three axes: a strip runs along the first, and a thread keeps one place on the other two.
A thread goes straight to global memory, or, if that would waste much of each access, its block stages a run
of strips in shared memory.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.gpu import SECTOR_BYTES, Gpu
from numba_gems.core.images import Strided, channels_are_innermost
from numba_gems.core.params import INT32_MAX, Address, Int64, ceil_div, fast_divmod, round_up
from numba_gems.core.program import WORKSPACE, Kernel, Program
from numba_gems.core.window import Axis, Window

from .kernels.divisor import AvgDivisor
from .kernels.strip_layout import PoolPass, StagedRows, Stages, StripConfig, StripGeometry, StripGrid
from .kernels.strips import pool_staged_strips, pool_strips

# (kernel, stride) on every axis. Other windows get a variant of their own only for a large problem.
COMMON_WINDOWS = {(2, 2), (3, 2), (3, 1), (2, 1), (3, 3), (4, 4)}
LARGE = 1 << 16  # elements; a launch costs more than pooling fewer, whatever the kernel
THREADS = 128
MIN_BLOCKS = 4  # or the assembler spends every register on starting loads early
MAX_UNROLLED = 1400  # comparisons in one thread, which bounds the time to compile

_BLOCKS_PER_SM = 8
_MAX_SHARED_BYTES = 48 * 1024
_FEW_WINDOWS = 8  # across a plane, or down it
# The bytes that each resident block moves, above which a choice pays.
_LONG_CHANNEL_STRIPS_BYTES = 16384
_STAGING_BYTES = 8192
_FOUR_ROWS_BYTES = 24576
_EIGHT_ROWS_BYTES = 65536
# Shared memory of a block that stages.
_MIN_STAGED_BYTES = 16384
_MAX_STAGED_BYTES = 27000
_MAX_SCATTERED_BYTES = 40000

NO_FLAG = Address(WORKSPACE, 0, "int32")


class StripTiling(NamedTuple):
    rows: int
    vector: int
    threads: int
    staged_bytes: int  # 0 to go straight to global memory


def is_large(image: Array) -> bool:
    return image.size >= LARGE


@dataclass(frozen=True)
class StripProblem:
    """The arrays are (batch, channels, first, middle, last)."""

    direction: PoolPass
    axes: tuple[Axis, ...]
    pitch: tuple[int, int]
    window_axes: tuple[bool, bool, bool]  # which of the three are the window's own
    image: Array
    pooled: Array
    indices: Array

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.image, self.pooled, self.indices

    @property
    def channels_inner(self) -> bool:
        return channels_are_innermost(self.image)

    @property
    def extents(self) -> tuple[int, ...]:
        """Windows along each axis; backwards, the strides that cover the image, and for unpooling both."""
        if self.direction.is_forward:
            return tuple(a.output for a in self.axes)
        return tuple(max(ceil_div(a.size, a.stride), a.output * (self.direction is PoolPass.UNPOOL)) for a in self.axes)

    @property
    def max_vector(self) -> int:
        if any(array.element_strides[1] != 1 for array in self.arrays):
            return 1
        fits = (array.alignment((0, 2, 3, 4)) // array.itemsize for array in (self.image, self.pooled))
        vector = math.gcd(self.image.shape[1], *fits)
        while self.indices.alignment((0, 2, 3, 4)) < min(16, vector * self.indices.itemsize):
            vector //= 2
        return vector

    @property
    def can_store_vectors(self) -> bool:
        last, size = self.axes[2], self.axes[2].stride * self.image.itemsize
        aligned = size in (2, 4, 8, 16) and self.image.alignment(range(4)) >= size
        return (
            not self.direction.is_forward
            and aligned
            and self.image.element_strides[4] == 1
            and last.size % last.stride == 0
        )

    def unrolled(self, rows: int, vector: int) -> int:
        first, middle, last = self.axes
        if self.direction.is_forward:
            return vector * (len(first.inputs_of(rows)) * middle.kernel * last.kernel + rows * first.kernel)
        windows = len(first.outputs_of(rows * first.stride)) * math.prod(
            len(a.outputs_of(a.stride)) for a in (middle, last)
        )
        cell = rows * math.prod(a.stride for a in self.axes)
        return vector * max(windows * math.prod(a.kernel for a in self.axes) // 4, 16 * cell)

    def stages(self, rows: int, strips: int) -> tuple[Stages, int]:
        """Where a run of `strips` lies in each array and in shared memory, and the bytes of that."""
        first, per_plane = self.axes[0], ceil_div(self.extents[0], rows)
        if self.direction.is_forward:
            reached = first.inputs_of(rows)
            image, pooled = (rows * first.stride, reached.start, len(reached), first.dilation), (rows, 0, rows, 0)
        else:
            reached = first.outputs_of(rows * first.stride)
            image, pooled = (rows * first.stride, 0, rows * first.stride, 0), (rows, reached.start, len(reached), 1)
        stages, used = [], 0
        for array, (step, start, length, margin) in zip(self.arrays, (image, pooled, pooled), strict=True):
            height, row_size = array.shape[2], array.shape[3] * array.shape[4]
            stages.append(StagedRows(step, start, length, margin, height, row_size, used // array.itemsize))
            if strips % per_plane == 0:
                held = strips // per_plane * height
            else:  # the run may begin and end anywhere in a plane
                skipped = max(height - per_plane * step, 0) * ceil_div(strips, per_plane)
                held = (strips - 1) * step + max(length, step) + skipped + abs(start) + 2 * margin
            if len(stages) < 3 or self.direction.has_indices:
                used += round_up(held * row_size * array.itemsize, 16) + 16
        return Stages(*stages), used


def choose_tiling(gpu: Gpu, problem: StripProblem) -> StripTiling:
    """Longer strips share more rows and setup; shorter ones fill the GPU sooner."""
    (first, _, last), direction = problem.axes, problem.direction
    only_values = direction.is_forward and not direction.has_indices
    moved = sum(array.size * array.itemsize for array in problem.arrays[: 2 + direction.has_indices])
    block_bytes = moved // (_BLOCKS_PER_SM * gpu.multiprocessors)  # bytes for each block that can run at once
    dense = first.stride == 1 and first.kernel > 1  # every row is in several windows

    if problem.channels_inner:
        vector = 8 if only_values else 2 if direction is PoolPass.INDICES and not dense else 4
        vector = 2 if direction is PoolPass.AVERAGE_BACKWARD and first.kernel > 3 else vector  # more would spill
        rows = (8 if direction.is_forward else 4) if dense else 4 if only_values else 2
        rows = rows if block_bytes > _LONG_CHANNEL_STRIPS_BYTES else rows // 2
        if math.prod(problem.extents[1:]) * problem.image.shape[1] * problem.image.itemsize < SECTOR_BYTES:
            rows = min(rows, 2)  # a warp spans many strips, and each of its accesses would take a sector of each
        return StripTiling(rows, min(vector, problem.max_vector), THREADS, 0)

    # Straight from global memory, neighbours reread each other's taps, and strided stores fill no sector.
    rereads = last.stride == 1 and last.kernel > 1
    scatters = not (direction.is_forward or problem.can_store_vectors or last.stride == 1)
    if block_bytes > _STAGING_BYTES and (rereads or scatters):
        most = 4 if not dense else 5 if direction.is_forward and first.kernel < 5 else 7
        rows = ceil_div(problem.extents[0], ceil_div(problem.extents[0], most))
        limit = _MAX_SCATTERED_BYTES if scatters else _MAX_STAGED_BYTES
        return StripTiling(rows, 1, THREADS, min(max(block_bytes * 7 // 8, _MIN_STAGED_BYTES), limit))
    is_narrow = math.prod(problem.extents[1:]) < _FEW_WINDOWS
    if direction.is_forward and not dense and is_narrow:
        # A warp spans many strips, and the longer they are, the more cache lines each of its loads touches.
        staged_bytes = _MIN_STAGED_BYTES if block_bytes > _FOUR_ROWS_BYTES else 0
        if first.stride > 2:
            return StripTiling(1, 1, THREADS, staged_bytes)
        if problem.extents[0] > _FEW_WINDOWS:  # a short plane would leave much of its last strip empty
            return StripTiling(3 if staged_bytes else 2, 1, THREADS, staged_bytes)
    if block_bytes > _EIGHT_ROWS_BYTES and problem.axes[1] == Axis() and (dense or only_values):
        return StripTiling(8, 1, THREADS, 0)
    return StripTiling(4 if dense or block_bytes > _FOUR_ROWS_BYTES else 2, 1, THREADS, 0)


@dataclass(frozen=True)
class StripPlan:
    problem: StripProblem
    tiling: StripTiling

    def _strips_per_block(self) -> int:
        """As many as fit the tiling's shared memory and keep its threads busy; 0 if staging is not possible."""
        problem, (rows, _, threads, budget) = self.problem, self.tiling
        if not budget or problem.channels_inner or not all(array.is_contiguous for array in problem.arrays):
            return 0
        one = problem.stages(rows, 1)[1]
        if one > _MAX_SHARED_BYTES:
            return 0
        per_plane, width = ceil_div(problem.extents[0], rows), problem.extents[1] * problem.extents[2]
        planes = budget // problem.stages(rows, per_plane)[1]
        if planes:
            options = range(ceil_div(planes, 2) * per_plane, planes * per_plane + 1, per_plane)
        else:
            most = 1 + max(budget - one, 0) * per_plane // problem.stages(rows, per_plane)[1]
            options = range(ceil_div(most, 2), most + 1)
        return max(options, key=lambda strips: (round(strips * width / round_up(strips * width, threads), 1), strips))

    @property
    def leaves_gaps(self) -> bool:
        """Whether the stores of a gradient's warp lie several elements apart, and so fill little of each sector."""
        problem = self.problem
        is_direct = not (problem.channels_inner or problem.can_store_vectors or self._strips_per_block())
        return is_direct and problem.axes[2].stride > 2

    def launch(self, program: Program, extra: Address | AvgDivisor = NO_FLAG) -> None:
        """`extra` is unpooling's flag for stray indices, or an average's `AvgDivisor`."""
        problem, (rows, vector, threads, _) = self.problem, self.tiling
        per_block = self._strips_per_block()
        config = StripConfig(
            problem.direction,
            problem.image.dtype.name,
            problem.indices.dtype.name,
            tuple(axis._replace(size=0, output=0) for axis in problem.axes),
            problem.axes[1] != Axis(),
            problem.channels_inner,
            rows,
            vector,
            problem.can_store_vectors and vector == 1 and not per_block,
            threads,
        )
        sizes, outputs = zip(*((axis.size, axis.output) for axis in problem.axes), strict=True)
        geometry = StripGeometry(
            sizes, outputs, problem.pitch, (fast_divmod(problem.pitch[0] or INT32_MAX), fast_divmod(problem.pitch[1]))
        )
        batch, channels = problem.image.shape[:2]
        counts = (channels // vector, ceil_div(problem.extents[0], rows), *problem.extents[1:])
        images = [
            Strided(a.pointer, Int64(a.element_strides[0]), Int64(a.element_strides[1]), a.element_strides[2:])
            for a in problem.arrays
        ]
        program.algorithm, program.config = "staged strips" if per_block else "strips", config
        if per_block:
            stages, shared_bytes = problem.stages(rows, per_block)
            grid = StripGrid(batch * channels * counts[1], *map(fast_divmod, counts))
            kernel = Kernel(pool_staged_strips, config, threads, MIN_BLOCKS)
            arguments = (*images, geometry, grid, stages, per_block, extra)
            program.launch(kernel, ceil_div(grid.total, per_block), *arguments, shared_bytes=shared_bytes)
        else:
            grid = StripGrid(batch * math.prod(counts), *map(fast_divmod, counts))
            kernel = Kernel(pool_strips, config, threads, MIN_BLOCKS)
            program.launch(kernel, ceil_div(grid.total, threads), *images, geometry, grid, extra)


def _in_three_axes(direction: PoolPass, window: Window, arrays: tuple[Array, Array, Array]) -> StripProblem:
    axes, plane = window.axes, math.prod(window.size[1:])
    if len(axes) == 3:
        return StripProblem(direction, axes, (plane, axes[2].size), (True, True, True), *arrays)
    if len(axes) == 2:
        return StripProblem(
            direction,
            (axes[0], Axis(), axes[1]),
            (plane, plane),
            (True, False, True),
            *(a.with_axis(3) for a in arrays),
        )
    if channels_are_innermost(arrays[0]):
        return StripProblem(
            direction,
            (axes[0], Axis(), Axis()),
            (1, 1),
            (True, False, False),
            *(a.with_axis(3).with_axis(3) for a in arrays),
        )
    # A signal's strips run across its channels, which add nothing to an index.
    channels = Axis(size=arrays[0].shape[1], output=arrays[0].shape[1])
    lifted = (a.with_axis(1).with_axis(3) for a in arrays)
    return StripProblem(direction, (channels, Axis(), axes[0]), (0, axes[0].size), (False, False, True), *lifted)


def fit(gpu: Gpu, direction: PoolPass, window: Window, image: Array, pooled: Array, indices: Array) -> StripPlan | None:
    """None if the problem is one for the general kernels."""
    first = window.axes[0]
    uniform = all((a.kernel, a.stride, a.dilation) == (first.kernel, first.stride, 1) for a in window.axes)
    if not (is_large(image) or (uniform and (first.kernel, first.stride) in COMMON_WINDOWS)):
        return None
    if any(axis.dilation > axis.size for axis in window.axes):  # a window might have no tap inside
        return None
    problem = _in_three_axes(direction, window, (image, pooled, indices))
    reaches = [
        sum(n * abs(step) for n, step in zip(a.shape[2:], a.element_strides[2:], strict=True)) for a in problem.arrays
    ]
    reaches.append(math.prod(axis.size + 16 * (axis.stride + axis.span) * (axis != Axis()) for axis in problem.axes))
    if max(reaches) > INT32_MAX:  # offsets within a plane are 32-bit
        return None
    rows, vector, threads, staged_bytes = choose_tiling(gpu, problem)
    while rows >= 2 * problem.extents[0] > 0:
        rows //= 2
    while problem.unrolled(rows, vector) > MAX_UNROLLED and rows * vector > 1:
        rows, vector = (rows, vector // 2) if vector > rows else (rows // 2, vector)
    count = (
        math.prod(problem.image.shape[:2])
        // vector
        * ceil_div(problem.extents[0], rows)
        * math.prod(problem.extents[1:])
    )
    if problem.unrolled(rows, vector) > MAX_UNROLLED or count > INT32_MAX - threads:
        return None
    return StripPlan(problem, StripTiling(rows, vector, threads, staged_bytes))
