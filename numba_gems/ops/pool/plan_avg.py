"""Describes the windows of average pooling for the planner of their sums."""

from numba_gems.core.array import Array
from numba_gems.core.images import standard
from numba_gems.core.program import Program

from .kernels.strip_layout import PoolPass
from .spec import AvgPoolBackwardSpec, AvgPoolSpec
from .window_sums import launch
from .windows import Windows


def _windows(spec: AvgPoolSpec[Array]) -> Windows:
    if spec.fixed is None:
        return Windows.adaptive(spec.format.spatial(spec.input.shape), spec.output_size)
    window = spec.fixed.window
    counted = [
        (-before, size + after) if spec.fixed.count_include_pad else (0, size)
        for size, (before, after) in zip(window.size, spec.fixed.padding, strict=True)
    ]
    return Windows.of(window, counted, spec.fixed.divisor_override or 0)


def avg_pool(program: Program, spec: AvgPoolSpec[Array], result: Array) -> None:
    if result.size:
        launch(
            program, PoolPass.AVERAGE, _windows(spec), standard(spec.input, spec.format), standard(result, spec.format)
        )


def avg_pool_backward(program: Program, spec: AvgPoolBackwardSpec[Array], result: Array) -> None:
    if result.size:
        image, pooled = standard(result, spec.format), standard(spec.grad_output, spec.format)
        launch(program, PoolPass.AVERAGE_BACKWARD, _windows(spec), image, pooled)
