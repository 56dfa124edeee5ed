"""Plans the gradient of max pooling in which each block scatters into a box of its own, and estimates its time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product, starmap
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES, compute_type, is_float
from numba_gems.core.gpu import RESERVED_SHARED_BYTES, SECTOR_BYTES, Gpu
from numba_gems.core.images import channels_are_innermost, fits_32_bits, strided32
from numba_gems.core.params import ceil_div, fast_divmod
from numba_gems.core.program import Kernel, Program
from numba_gems.core.window import Axis, Window

from . import passes
from .kernels.box_scatter import UNROLL, Boxes, BoxScatterConfig, ScatterWindow, scatter_in_boxes

_WARPS = 4, 8  # of a block
_MOST_BOX_BYTES = 49152
_LEAST_BOX = 64  # elements
_MOST_OVERLAPS = 4096  # which a box adds 32 at a time, without compensation
_MOST_WARPS_PER_SM = 32

# Times are those of an H200. Those in SM-microseconds are for a warp, and for its turn at 32 windows or elements.
_LAUNCH_US = 1.9
_WARP_SM_US, _WINDOWS_SM_US, _SECTOR_SM_US = 0.042, 0.018, 0.0002
_STORED_RUN_SM_US = 0.00093
_ELEMENTS_SM_US = {False: 0.0054, True: 0.00069}  # by whether a box is one run
_LOADS_LATENCY_US, _WINDOWS_LATENCY_US, _TURN_LATENCY_US = 0.26, 0.42, 0.13
_ELEMENTS_LATENCY_US = {False: 0.098, True: 0.021}

Lengths = tuple[int, ...]  # of a box, along the channels and the spatial axes


class Box(NamedTuple):
    lengths: Lengths
    warps: int


def _at_run_time(axis: Axis) -> ScatterWindow:
    size, stride, dilation = map(fast_divmod, (axis.size, axis.stride, min(axis.dilation, axis.span)))
    return ScatterWindow(size, axis.span, stride, axis.before, dilation, axis.output)


@dataclass(frozen=True)
class BoxScatter:
    gpu: Gpu
    axes: tuple[Axis, ...]  # with one for the channels
    arrays: tuple[Array, Array, Array]  # the image, the gradients and their indices

    @classmethod
    def of(cls, gpu: Gpu, window: Window, image: Array, pooled: Array, indices: Array) -> "BoxScatter | None":
        axes = Axis(image.shape[1], output=image.shape[1]), *window.axes
        overlaps = math.prod(min(ceil_div(axis.span, axis.stride), axis.kernel, axis.output) for axis in axes)
        ends = (2 * axis.size + axis.before + axis.span + 2 * axis.stride for axis in axes)
        arrays = image, pooled, indices
        fits = max(image.size, pooled.size, *ends) <= passes.MAX_POSITION and all(map(fits_32_bits, arrays))
        return cls(gpu, axes, arrays) if fits and is_float(image.dtype.name) and overlaps <= _MOST_OVERLAPS else None

    @cached_property
    def _innermost_first(self) -> list[int]:
        spatial = range(len(self.axes) - 1, 0, -1)
        return [0, *spatial] if channels_are_innermost(self.arrays[0]) else [*spatial, 0]

    @cached_property
    def _sum_bytes(self) -> int:
        return DTYPES[compute_type(self.arrays[0].dtype.name)].itemsize

    def _counts(self, lengths: Lengths) -> list[int]:
        return [ceil_div(axis.size, length) for axis, length in zip(self.axes, lengths, strict=True)]

    def _reaching(self, lengths: Lengths) -> list[int]:
        return [min(ceil_div(n - 1 + a.span, a.stride), a.output) for a, n in zip(self.axes, lengths, strict=True)]

    def _runs(self, box: Sequence[int], array: Array) -> tuple[float, float]:
        """Into how many runs of memory a box falls, and the sectors that each touches."""
        run = 1
        for axis in self._innermost_first:
            run *= box[axis]
            if box[axis] < array.shape[1 + axis]:
                break
        return math.prod(box) / run, 1 + (run - 1) * array.itemsize / SECTOR_BYTES

    def _is_run(self, lengths: Lengths) -> bool:
        run, steps = 1, self.arrays[0].element_strides[1:]
        for axis in self._innermost_first:
            if lengths[axis] > 1 and steps[axis] != run:
                return False
            run *= lengths[axis]
        return True

    def _shared_bytes(self, lengths: Lengths) -> int:
        """With room to begin and end within a vector."""
        return (math.prod(lengths) + 16) * self._sum_bytes

    def _accessing_sm_us(self, lengths: Lengths) -> float:
        """What a box's shape decides: its windows, and the sectors that those and the box touch."""
        reaching, (image, *sources) = self._reaching(lengths), self.arrays
        read = sum(math.prod(self._runs(reaching, source)) for source in sources)
        runs, sectors = self._runs(lengths, image)
        writing = runs * (sectors * _SECTOR_SM_US + _STORED_RUN_SM_US)
        return ceil_div(math.prod(reaching), 32) * _WINDOWS_SM_US + read * _SECTOR_SM_US + writing

    def microseconds(self, box: Box) -> float:
        (lengths, warps), reaching, is_run = box, self._reaching(box.lengths), self._is_run(box.lengths)
        turns, stores = ceil_div(math.prod(reaching), 32), ceil_div(math.prod(lengths), 32)
        each = ceil_div(self.arrays[0].shape[0] * math.prod(self._counts(lengths)), self.gpu.multiprocessors)
        fitting = self.gpu.shared_bytes / (self._shared_bytes(lengths) + RESERVED_SHARED_BYTES)
        working = warps * _WARP_SM_US + self._accessing_sm_us(lengths) + stores * _ELEMENTS_SM_US[is_run]
        alone = ceil_div(turns, warps * UNROLL) * (_LOADS_LATENCY_US + min(turns, warps) * _TURN_LATENCY_US)
        alone += ceil_div(turns, warps) * _WINDOWS_LATENCY_US + stores / warps * _ELEMENTS_LATENCY_US[is_run]
        waves = max(1, each / min(_MOST_WARPS_PER_SM // warps, fitting))
        return _LAUNCH_US + math.hypot(each * working, waves * alone, passes.moving_us(self.gpu, *self.arrays))

    def _halvings(self, is_run: bool) -> Iterator[Lengths]:
        """From a whole image to a tiny box. Each step halves the outermost axis, or the one that adds least to read."""
        lengths = tuple(axis.size for axis in self.axes)
        while True:
            yield lengths
            if math.prod(lengths) <= _LEAST_BOX:
                return
            axes = [axis for axis in reversed(self._innermost_first) if lengths[axis] > 1]
            halved = [(*lengths[:i], ceil_div(lengths[i], 2), *lengths[i + 1 :]) for i in axes]
            timed = ((math.prod(self._counts(each)) * self._accessing_sm_us(each), each) for each in halved)
            lengths = halved[0] if is_run else min(timed)[1]

    def timed_boxes(self) -> list[tuple[float, Box]]:
        found = {*self._halvings(True), *self._halvings(False)}
        fitting = (lengths for lengths in found if self._shared_bytes(lengths) <= _MOST_BOX_BYTES)
        return [(self.microseconds(box), box) for box in starmap(Box, product(fitting, _WARPS))]

    def launch(self, program: Program, box: Box) -> None:
        (image, _, indices), (lengths, warps) = self.arrays, box
        counts, reaching = self._counts(lengths), self._reaching(lengths)
        is_dilated = any(axis.span > axis.kernel for axis in self.axes)
        kinds = channels_are_innermost(image), is_dilated, warps, self._is_run(lengths)
        config = BoxScatterConfig(image.dtype.name, indices.dtype.name, len(self.axes) - 1, *kinds)
        by_counts, by_lengths, by_reaching = (tuple(map(fast_divmod, each)) for each in (counts, lengths, reaching))
        program.algorithm, program.config = "scatter in boxes", config
        program.launch(
            Kernel(scatter_in_boxes, config, 32 * warps),
            image.shape[0] * math.prod(counts),
            *map(strided32, self.arrays),
            tuple(map(_at_run_time, self.axes)),
            Boxes(by_counts, by_lengths, math.prod(lengths), by_reaching, math.prod(reaching)),
            shared_bytes=self._shared_bytes(lengths),
        )
