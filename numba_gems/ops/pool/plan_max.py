"""Plans max pooling and its gradient: chooses among strips and the other kernels."""

from collections.abc import Callable

from numba_gems.core.array import Array
from numba_gems.core.dtypes import compute_type
from numba_gems.core.formats import ImageFormat
from numba_gems.core.images import index_space, standard, strided
from numba_gems.core.params import ceil_div
from numba_gems.core.program import Kernel, KernelFunction, Program
from numba_gems.core.window import Window

from . import plan_gradients, plan_reductions, plan_scatter, plan_sliding, plan_strips
from .kernels import max_general
from .kernels.max_general import MaxPoolConfig
from .kernels.results import Reduction
from .kernels.strip_layout import PoolPass
from .spec import AdaptiveMaxPoolBackwardSpec, AdaptiveMaxPoolSpec, MaxPoolBackwardSpec, MaxPoolSpec
from .windows import Windows


def _signless(array: Array) -> Array:
    """Moving and adding integers does not depend on their sign, so one variant serves both."""
    return array.viewed_as(array.dtype.name.removeprefix("u"))


def _launch_general(
    program: Program,
    build: Callable[[MaxPoolConfig], KernelFunction],
    config: MaxPoolConfig,
    result: Array,
    window: Window,
    *arrays: Array,
) -> None:
    program.algorithm, program.config = "general", config
    kernel = Kernel(build, config, max_general.THREADS)
    program.launch(
        kernel, ceil_div(result.size, kernel.threads), *map(strided, arrays), index_space(result), window.at_run_time
    )


def _standard_numbers(format: ImageFormat, *arrays: Array) -> list[Array]:
    return [standard(array.as_numbers(), format) for array in arrays]


def _maxima(program: Program, windows: Windows, with_indices: bool, image: Array, *results: Array) -> None:
    window, reduction = windows.fixed, Reduction(compute_type(image.dtype.name), with_indices=with_indices)
    direction = PoolPass.INDICES if with_indices else PoolPass.VALUES
    if plan_reductions.suits_few_windows(program.gpu, windows, image, results[0]):
        window = None
    if window and plan_sliding.maxima(program, window, image, results[0], results[1] if with_indices else None):
        return
    if window is None or (_is_binning(windows) and plan_reductions.beats_strips(reduction, windows, image, results[0])):
        plan_reductions.launch(program, reduction, windows, image, *results)
    elif strips := plan_strips.fit(program.gpu, direction, window, image, *results):
        strips.launch(program)
    else:
        config = MaxPoolConfig(image.dtype.name, with_indices)
        _launch_general(program, max_general.max_pool_general, config, results[0], window, image, *results)


def _gradient(program: Program, windows: Windows, format: ImageFormat, *arrays: Array) -> None:
    window, (image, pooled, indices) = windows.fixed, (_signless(standard(array, format)) for array in arrays)
    if image.size == 0 or (window and plan_scatter.gradient(program, window, image, pooled, indices)):
        return
    strips = plan_strips.fit(program.gpu, PoolPass.BACKWARD, window, image, pooled, indices) if window else None
    if window is None or (_is_binning(windows) and plan_gradients.scatter_beats(strips, windows, image)):
        plan_gradients.maximum(program, windows, image, pooled, indices)
    elif strips:
        strips.launch(program)
    else:
        config = MaxPoolConfig(image.dtype.name)
        _launch_general(program, max_general.max_pool_backward_general, config, image, window, image, pooled, indices)


def _is_binning(windows: Windows) -> bool:
    """Whether fixed windows neither overlap nor have gaps between their taps."""
    return windows.are_disjoint and not windows.are_dilated


def max_pool(program: Program, spec: MaxPoolSpec[Array], maxima: Array, positions: Array | None = None) -> None:
    if maxima.size:
        arrays = _standard_numbers(spec.format, spec.input, maxima, positions or maxima)
        _maxima(program, Windows.of(spec.window), spec.return_indices, *arrays)


def adaptive_max_pool(
    program: Program, spec: AdaptiveMaxPoolSpec[Array], maxima: Array, positions: Array | None = None
) -> None:
    if maxima.size:
        arrays = _standard_numbers(spec.format, spec.input, maxima, positions or maxima)
        _maxima(program, Windows.adaptive(arrays[0].shape[2:], spec.output_size), spec.return_indices, *arrays)


def max_pool_backward(program: Program, spec: MaxPoolBackwardSpec[Array], result: Array) -> None:
    _gradient(program, Windows.of(spec.window).for_gradient(), spec.format, result, spec.grad_output, spec.indices)


def adaptive_max_pool_backward(program: Program, spec: AdaptiveMaxPoolBackwardSpec[Array], result: Array) -> None:
    windows = Windows.adaptive(spec.format.spatial(result.shape), spec.format.spatial(spec.indices.shape))
    _gradient(program, windows, spec.format, result, spec.grad_output, spec.indices)
