"""Describes the windows of average pooling for the planner of their sums."""

from numba_gems.core.array import Array
from numba_gems.core.images import standard
from numba_gems.core.program import Program
from numba_gems.ops.complex.parts import conjugate_like, interleaved, parts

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


def _by_planes(image: Array) -> Array:
    planes = image.merged(0, 2)
    return planes.with_axis(1) if planes.ndim < image.ndim else image


def _real_views(image: Array, pooled: Array) -> list[tuple[Array, Array]]:
    """The parts of complex images are channels where the strides allow it, and otherwise pooled one after the other."""
    for pair in ((image, pooled), (_by_planes(image), _by_planes(pooled))):
        first, second = (interleaved(each, 1) for each in pair)
        if first and second and first.shape[:2] == second.shape[:2]:
            return [(first, second)]
    return list(zip(parts(image), parts(pooled), strict=True))


def _launch(program: Program, direction: PoolPass, spec: AvgPoolSpec[Array], image: Array, pooled: Array) -> None:
    windows = _windows(spec) if direction.is_forward else _windows(spec).for_gradient()
    for pair in _real_views(standard(image, spec.format), standard(pooled, spec.format)):
        with program.lending_scratch():
            launch(program, direction, windows, *pair)


def avg_pool(program: Program, spec: AvgPoolSpec[Array], result: Array) -> None:
    if result.size:
        _launch(program, PoolPass.AVERAGE, spec, spec.input, result)
        conjugate_like(program, spec.input, result)


def avg_pool_backward(program: Program, spec: AvgPoolBackwardSpec[Array], result: Array) -> None:
    if result.size:
        _launch(program, PoolPass.AVERAGE_BACKWARD, spec, result, spec.grad_output)
        conjugate_like(program, spec.grad_output, result)
