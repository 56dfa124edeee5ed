"""Describes the windows of average pooling for the planner of their sums."""

from numba_gems.core.array import Array
from numba_gems.core.images import standard
from numba_gems.core.program import Program
from numba_gems.core.window import Axis, Window

from .kernels.strip_layout import PoolPass
from .spec import AvgPoolBackwardSpec, AvgPoolSpec
from .window_sums import WindowRange, Windows, launch


def _windows(spec: AvgPoolSpec[Array]) -> Windows:
    if spec.fixed is None:
        pairs = list(zip(spec.format.spatial(spec.input.shape), spec.output_size, strict=True))
        even = Window(tuple(Axis(size, size // count, size // count, output=count) for size, count in pairs))
        ranges = [WindowRange(size, count, size + count - 1, 0, size, count) for size, count in pairs]
        is_even = not any(size % count for size, count in pairs)
        return Windows(ranges, [(0, size) for size, _ in pairs], 0, even if is_even else None)
    window = spec.fixed.window
    counted = [
        (-before, size + after) if spec.fixed.count_include_pad else (0, size)
        for size, (before, after) in zip(window.size, spec.fixed.padding, strict=True)
    ]
    ranges = [WindowRange(a.stride, 1, a.kernel, a.before, a.size, a.output) for a in window.axes]
    return Windows(ranges, counted, spec.fixed.divisor_override or 0, window)


def avg_pool(program: Program, spec: AvgPoolSpec[Array], result: Array) -> None:
    if result.size:
        launch(
            program, PoolPass.AVERAGE, _windows(spec), standard(spec.input, spec.format), standard(result, spec.format)
        )


def avg_pool_backward(program: Program, spec: AvgPoolBackwardSpec[Array], result: Array) -> None:
    if result.size:
        image, pooled = standard(result, spec.format), standard(spec.grad_output, spec.format)
        launch(program, PoolPass.AVERAGE_BACKWARD, _windows(spec), image, pooled)
