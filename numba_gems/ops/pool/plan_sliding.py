"""Plans sliding maxima and means, and the means' gradient, as one pass along each axis.

The last axis goes first, so that of equal values the first in row-major order wins.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from numba_gems.core.array import Array, dense_strides
from numba_gems.core.boundary import Boundary, Mode
from numba_gems.core.dtypes import DTYPES, compute_type, is_float
from numba_gems.core.gpu import BANKS, Gpu
from numba_gems.core.params import INT32_MAX, balanced, ceil_div, fast_divmod
from numba_gems.core.program import Kernel, Program
from numba_gems.core.types import Shape
from numba_gems.core.window import Axis, Window

from . import passes, plan_box
from .filter_spec import Side
from .kernels.combining import identity_of
from .kernels.divisor import in_accumulator_type
from .kernels.packed import as_word
from .kernels.results import Reduction
from .kernels.sliding import slide_along_axis
from .kernels.sliding_layout import SlidingAxis, SlidingConfig, SlidingDivisor, SlidingOp, SlidingTile, TapCount
from .kernels.strip_layout import PoolPass
from .passes import LineSet
from .windows import Windows

CHUNKS = (7, 15)
BLOCK_SIZES = (256, 512)
FUSED_AXES = (0, 2)  # of the first pass
MAX_KERNEL = 512  # of one pass; it bounds the halo, and the totals that are added without compensation
_MIN_COLUMNS = 16  # with fewer side by side, accesses are interleaved along the line
_POSITION_SM_US = {
    SlidingOp.MAX: 2.8e-4,
    SlidingOp.MIN: 2.8e-4,
    SlidingOp.MAX_WITH_INDICES: 7e-4,
    SlidingOp.MEAN: 2.4e-4,
    SlidingOp.MEAN_BACKWARD: 2.4e-4,
}
_PLAIN_MAX_SM_US = 2.2e-4  # one instruction, where floats that keep their order take three
_PARTIAL_SECTOR_BYTES = 12  # what each contiguous run of accesses wastes
_LARGE_BLOCK_COST = 1.15  # barriers hold up more warps


class Tiling(NamedTuple):
    threads: int
    chunk: int
    rows: int
    chunks: int
    columns: int
    stored_chunks: int
    grid: tuple[int, int, int]  # blocks for the rows, along a line, and for the columns
    interleaves: bool

    def positions(self, gpu: Gpu) -> float:
        """That each multiprocessor works on, with halos and idle threads."""
        return max(math.prod(self.grid) / gpu.multiprocessors, 1) * self.threads * self.chunk

    def cost(self, gpu: Gpu, itemsize: int) -> float:
        """Only to compare tilings by."""
        run_bytes = itemsize * min(self.columns * (self.chunks if self.interleaves else 1), 32)
        barriers = _LARGE_BLOCK_COST if self.threads > BLOCK_SIZES[0] else 1
        return self.positions(gpu) * (1 + _PARTIAL_SECTOR_BYTES / run_bytes) * barriers

    def shared_layout(self, itemsize: int, has_indices: bool) -> tuple[int, int, int, int]:
        """The last three fields of `SlidingTile`, and the size in bytes."""
        length = self.rows * self.chunks * self.chunk
        pitch = length + (self.chunk * ceil_div(BANKS, self.columns) - length) % BANKS
        totals = self.columns * pitch + 2 * self.chunk  # windows that are not stored read beyond the last column
        entries = totals + self.threads
        return pitch, totals, entries * itemsize // 4, entries * (itemsize + 4 * has_indices)


def _tilings(kernel: int, starts: int, outer: int, inner: int) -> Iterator[Tiling]:
    """For lines with a window at each of `starts` positions."""
    chunk = CHUNKS[kernel >= CHUNKS[1]]
    halo, stored, whole = ceil_div(kernel, chunk), ceil_div(starts, chunk), ceil_div(starts + kernel, chunk)
    for threads in BLOCK_SIZES:
        widths = {min(inner, 2**power) for power in range(8)} | {balanced(inner, 32)}
        for columns in sorted(widths, reverse=True):
            room = threads // columns
            for most in {room, room // 2, room // 3, room // 4}:
                if whole <= most:
                    along, chunks, own = 1, whole, whole
                elif halo < most:
                    along = ceil_div(stored, most - halo)
                    own = ceil_div(stored, along)
                    chunks = own + halo
                else:
                    continue
                rows, interleaves = min(room // chunks, outer), columns == inner < _MIN_COLUMNS
                grid = ceil_div(outer, rows), along, ceil_div(inner, columns)
                yield Tiling(threads, chunk, rows, chunks, columns, own, grid, interleaves)


class Divisor(NamedTuple):
    constant: int = 1
    counts: tuple[TapCount, ...] = (TapCount(),) * 3

    @property
    def counts_taps(self) -> bool:
        return any(count != TapCount() for count in self.counts)


class Operand(NamedTuple):
    values: Array
    indices: Array | None = None


@dataclass
class SlidingPlanner:
    program: Program
    op: SlidingOp
    dtype: str  # of the arrays between passes
    image: Array  # whose memory order they have
    indexed: Shape  # whose planes are numbered: by the indices of maxima, or to find the divisors of windows
    mode: Mode | None = None  # a filter's
    fill: float | None = None  # what padding holds, if it is to count
    microseconds: float = 0

    @property
    def has_indices(self) -> bool:
        return self.op is SlidingOp.MAX_WITH_INDICES

    def _scratch(self, like: Array, axis: int, size: int) -> Operand:
        types = [self.dtype, "int32"] if self.has_indices else [self.dtype]
        order = passes.memory_order(self.image)
        return Operand(*(passes.scratch(self.program, like, axis, size, DTYPES[name], order) for name in types))

    def _own_indices(self) -> Array:
        """No memory: its offsets are the indices within a plane."""
        if math.prod(self.indexed[2:]) > INT32_MAX:
            raise passes.TooLarge
        return Array(self.indexed, (0, 0, *dense_strides(self.indexed[2:], 1)), DTYPES["uint8"])

    def _packed(self, divisor: Divisor, number: int) -> SlidingDivisor:
        counts, own = list(divisor.counts), number - len(self.indexed) if divisor.counts_taps else 0
        counts[own] = TapCount()
        constant = in_accumulator_type(divisor.constant, self.dtype if self.op.is_sum else "float32")
        height, width = self.indexed[-2:] if divisor.counts_taps else (1, 1)
        return SlidingDivisor(constant, divisor.counts[own], tuple(counts), fast_divmod(height), fast_divmod(width))

    def _as_words(self, number: int, source: Array, target: Array) -> list[Array]:
        """Both as int32, if lines of narrow extrema lie side by side in whole words."""
        arrays, inner = [source, target.as_numbers()], passes.memory_order(source)[-1]
        count, is_same = 4 // source.itemsize, source.dtype == arrays[1].dtype
        is_exact = compute_type(self.dtype) == compute_type(source.dtype.name)
        if self.op not in (SlidingOp.MAX, SlidingOp.MIN) or count < 2 or inner == number or not (is_same and is_exact):
            return []
        if not all(array.can_move(inner, count) for array in arrays):
            return []
        return [array.sliced(inner, 0, array.shape[inner] // count, count).viewed_as("int32") for array in arrays]

    def _launch(
        self, number: int, axis: Axis, source: Operand, target: Operand, divisor: Divisor, addend: Array | None
    ) -> None:
        gpu, is_backward = self.program.gpu, self.op is SlidingOp.MEAN_BACKWARD
        starts = axis.output if is_backward else (axis.output - 1) * axis.stride + 1
        dtype, packed_type = self.dtype, ""
        fill = identity_of(self.op, dtype) if self.fill is None else self.fill
        if words := self._as_words(number, source.values, target.values):
            dtype, packed_type = "int32", source.values.dtype.name
            fill = as_word(identity_of(self.op, packed_type) if self.fill is None else fill, packed_type)
            source, target = map(Operand, words)
        target_type, written = target.values.dtype.name, target.values.as_numbers()
        arrays = (
            source.values,
            source.indices or (self._own_indices() if self.has_indices or divisor.counts_taps else source.values),
            written,
            target.indices or addend or written,
        )
        reach = starts + axis.span + abs(axis.before) + 2 * CHUNKS[1] * axis.dilation
        lines = LineSet.along(number, arrays, written, reach)
        itemsize, narrowest = DTYPES[compute_type(dtype)].itemsize, min(a.itemsize for a in arrays[::2])
        phases = min(axis.dilation, starts)
        tiling = min(
            (
                tiling
                for tiling in _tilings(axis.kernel, ceil_div(starts, axis.dilation), lines.outer, lines.inner * phases)
                if tiling.shared_layout(itemsize, self.has_indices)[-1] <= gpu.shared_bytes
            ),
            key=lambda tiling: tiling.cost(gpu, narrowest),
        )
        tile_span = tiling.chunks * tiling.chunk * axis.dilation
        if max(reach + tile_span, lines.inner * phases + tiling.columns, math.prod(tiling.grid)) > INT32_MAX:
            raise passes.TooLarge
        config = SlidingConfig(
            self.op,
            dtype,
            tiling.chunk,
            axis.kernel >= tiling.chunk,
            tiling.interleaves,
            axis.stride > 1,
            divisor.counts_taps,
            source.indices is not None,
            addend is not None,
            target_type if is_float(dtype) and not is_float(target_type) else "",
            len(lines.axes),
            self.mode is not None,
            packed_type,
        )
        *layout, shared_bytes = tiling.shared_layout(itemsize, self.has_indices)
        tile = SlidingTile(
            tiling.rows,
            fast_divmod(tiling.chunks),
            fast_divmod(tiling.columns),
            tiling.stored_chunks,
            fast_divmod(tiling.grid[1]),
            fast_divmod(tiling.grid[2]),
            lines.outer,
            fast_divmod(lines.inner),
            *layout,
        )
        extension = Boundary.of(axis.size, self.mode or Mode.CONSTANT), passes.parameter(fill, dtype)
        self.program.launch(
            Kernel(slide_along_axis, config, tiling.threads),
            math.prod(tiling.grid),
            lines.first,
            lines.axes,
            SlidingAxis(
                axis.size, axis.kernel, fast_divmod(axis.stride), axis.before, axis.dilation, starts, *extension
            ),
            tile,
            self._packed(divisor, number),
            shared_bytes=shared_bytes,
        )
        moved = [array for array in (*source, *target, addend) if array]
        is_plain_max = self.op in (SlidingOp.MAX, SlidingOp.MIN) and (self.mode or not is_float(self.dtype))
        working_us = tiling.positions(gpu) * (_PLAIN_MAX_SM_US if is_plain_max else _POSITION_SM_US[self.op])
        self.microseconds += passes.LAUNCH_US + max(working_us, passes.moving_us(gpu, *moved))

    def along(self, number: int, axis: Axis, source: Operand, target: Operand, divisor: Divisor) -> None:
        """A window that is too long for one pass is a row of shorter ones, which a dilated pass combines."""
        if axis.kernel <= MAX_KERNEL:
            self._launch(number, axis, source, target, divisor, None)
            return
        pieces = min(math.isqrt(axis.kernel), MAX_KERNEL)
        length, rest = divmod(axis.kernel, pieces)
        is_backward = self.op is SlidingOp.MEAN_BACKWARD  # its stride and divisor belong to the source
        inner_stride, outer_stride = (axis.stride, 1) if is_backward else (1, axis.stride)
        inner_divisor, outer_divisor = (divisor, Divisor()) if is_backward else (Divisor(), divisor)
        starts = (axis.output - 1) * outer_stride + (pieces - 1) * length * axis.dilation + 1
        with self.program.lending_scratch():
            # Maxima of pieces may overlap, and so cover the rest. A sum takes it as an addend.
            inner = axis._replace(kernel=length + rest * (not self.op.is_sum), stride=inner_stride, output=starts)
            combined, addend = self._scratch(source.values, number, starts), None
            self.along(number, inner, source, combined, inner_divisor)
            if rest and self.op.is_sum:
                addend = self._scratch(source.values, number, axis.output).values
                tail = axis._replace(kernel=rest, before=axis.before - pieces * length * axis.dilation)
                self._launch(number, tail, source, Operand(addend), inner_divisor, None)
            outer = Axis(starts, pieces, outer_stride, 0, length * axis.dilation, axis.output)
            self._launch(number, outer, combined, target, outer_divisor, addend)

    def _box(self, axes: dict[int, Axis], result: Operand | None, divisor: Divisor) -> Operand:
        """The first pass, over two axes. Without a `result`, it writes to scratch memory."""
        plain = all(axis.stride == axis.dilation == 1 and axis.kernel <= MAX_KERNEL for axis in axes.values())
        keeps_order = self.has_indices or (self.op is SlidingOp.MAX and is_float(self.dtype))
        if keeps_order or not plain or divisor.counts_taps or not 0 < divisor.constant <= INT32_MAX:
            raise passes.Unsuited
        shape = tuple(axes[n].output if n in axes else size for n, size in enumerate(self.image.shape))
        result = result or self._scratch(replace(self.image, shape=shape), 0, shape[0])
        op, fill = SlidingOp.MEAN if self.op.is_sum else self.op, identity_of(self.op, self.dtype)
        statistic = plan_box.Statistic(op, compute_type(self.dtype), fill, divisor.constant, is_filter=False)
        sides = [Side(n, axis.kernel, axis.before, Mode.CONSTANT) for n, axis in axes.items()]
        if not (box := plan_box.fastest(self.program.gpu, statistic, self.image, result.values, sides)):
            raise passes.Unsuited
        box.launch(self.program)
        self.microseconds += box.microseconds(self.program.gpu)
        return result

    def all_axes(self, axes: Sequence[Axis], result: Operand, divisor: Divisor, fused: int) -> float:
        """Returns the estimate. The pass that writes or reads the pooled array divides.

        The first pass takes `fused` axes as a box, unless that is 0.
        """
        numbers = [n for n, axis in enumerate(axes) if axis != Axis(axis.size, output=axis.size)][::-1] or [0]
        source, dividing = Operand(self.image), numbers[0 if self.op is SlidingOp.MEAN_BACKWARD else -1]
        if fused > len(numbers):
            raise passes.Unsuited
        if boxed := {2 + n: axes[n] for n in numbers[:fused]}:
            own_divisor = divisor if 2 + dividing in boxed else Divisor()
            source = self._box(boxed, result if fused == len(numbers) else None, own_divisor)
        for n in numbers[fused:]:
            target = result if n == numbers[-1] else self._scratch(source.values, 2 + n, axes[n].output)
            self.along(2 + n, axes[n], source, target, divisor if n == dividing else Divisor())
            source = target
        return self.microseconds


def maxima(program: Program, window: Window, image: Array, pooled: Array, indices: Array | None) -> bool:
    """Plans the passes, if they are the fastest way. The arrays are standard images."""
    op, direction = (SlidingOp.MAX_WITH_INDICES, PoolPass.INDICES) if indices else (SlidingOp.MAX, PoolPass.VALUES)

    def plan(fused: int, program: Program) -> float:
        planner = SlidingPlanner(program, op, image.dtype.name, image, image.shape)
        return planner.all_axes(window.axes, Operand(pooled, indices), Divisor(), fused)

    rival_us = passes.time_to_beat(program.gpu, direction, window, image, pooled, indices or pooled)
    return passes.launch_if_faster(program, [partial(plan, fused) for fused in FUSED_AXES], rival_us)


def _divisor(windows: Windows, window: Window) -> Divisor:
    """An axis whose windows all count the same goes into the constant."""
    counts, constant = [], windows.override or 1
    for axis, (low, high) in zip(window.axes, windows.counted, strict=True):
        reached = axis.inputs_of(axis.output)
        if windows.override or (low <= reached.start and reached.stop <= high):
            counts.append(TapCount())
            constant *= 1 if windows.override else axis.kernel
        else:
            counts.append(TapCount(axis.stride, axis.before, axis.kernel, low, high))
    return Divisor(constant, (TapCount(),) * (3 - len(counts)) + tuple(counts))


def means(
    program: Program, direction: PoolPass, reduction: Reduction, windows: Windows, image: Array, pooled: Array
) -> bool:
    """`maxima` for averages and their gradient. Integers are summed in the quotient's type, which holds their sums."""
    if (window := windows.fixed) is None:
        return False
    op, source, result, axes = SlidingOp.MEAN, image, pooled, window.axes
    if not direction.is_forward:
        op, source, result = SlidingOp.MEAN_BACKWARD, pooled, image
        axes = tuple(a._replace(size=a.output, before=a.kernel - 1 - a.before, output=a.size) for a in axes)

    def plan(fused: int, program: Program) -> float:
        planner = SlidingPlanner(program, op, reduction.quotient_type, source, pooled.shape)
        return planner.all_axes(axes, Operand(result), _divisor(windows, window), fused)

    rival_us = passes.time_to_beat(program.gpu, direction, window, image, pooled, pooled)
    return passes.launch_if_faster(program, [partial(plan, fused) for fused in FUSED_AXES], rival_us)
