"""Plans max pooling, its gradient and unpooling: chooses among strips and the other kernels."""

import math
from collections.abc import Callable

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES, compute_type
from numba_gems.core.formats import ImageFormat
from numba_gems.core.images import index_space, standard, strided
from numba_gems.core.params import INT32_MAX, Address, Int64, ceil_div, fast_divmod64
from numba_gems.core.program import FaultCode, Kernel, KernelFunction, Program
from numba_gems.core.window import Window

from . import plan_gradients, plan_reductions, plan_scatter, plan_sliding, plan_strips
from .kernels import max_general, unpool
from .kernels.max_general import MaxPoolConfig
from .kernels.results import Reduction
from .kernels.strip_layout import PoolPass
from .kernels.unpool import CLAIM, CLEAR, WRITE, Phases, UnpoolConfig
from .spec import AdaptiveMaxPoolBackwardSpec, AdaptiveMaxPoolSpec, MaxPoolBackwardSpec, MaxPoolSpec, MaxUnpoolSpec
from .windows import Windows

_BLOCKS_PER_SM = 8
_MIN_ELEMENTS_PER_THREAD = 64  # of a plane that several blocks unpool
_MAX_UNSPLIT_PLANE = (
    2**16
)  # elements; for stray indices, which are rare, a smaller plane is not worth two more launches
_INDEX_FAULTS = {1: FaultCode.UNPOOL1D_INDEX, 2: FaultCode.UNPOOL2D_INDEX, 3: FaultCode.UNPOOL3D_INDEX}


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
    assert windows.fixed
    return windows.are_disjoint and all(axis.span == axis.kernel for axis in windows.fixed.axes)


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
    _gradient(program, Windows.of(spec.window), spec.format, result, spec.grad_output, spec.indices)


def adaptive_max_pool_backward(program: Program, spec: AdaptiveMaxPoolBackwardSpec[Array], result: Array) -> None:
    windows = Windows.adaptive(spec.format.spatial(result.shape), spec.format.spatial(spec.indices.shape))
    _gradient(program, windows, spec.format, result, spec.grad_output, spec.indices)


def _unpool_within_windows(
    program: Program, window: Window, image: Array, pooled: Array, indices: Array
) -> Address | None:
    """Indices from pooling lie in their own windows, where the gradient's kernels handle them at full speed.

    Returns the flag by which they report any other. Only then does the general kernel do its work.
    """
    if not plan_strips.is_large(image):
        return None
    strips, windows = plan_strips.fit(program.gpu, PoolPass.UNPOOL, window, image, pooled, indices), Windows.of(window)
    # The scatter kernel reads only windows that reach the image.
    all_reach = all((axis.output - 1) * axis.stride - axis.before < axis.size for axis in window.axes)
    is_disjoint = all(axis.kernel <= axis.stride for axis in window.axes)
    scatters = all_reach and is_disjoint and plan_gradients.scatter_beats(strips, windows, image, unpools=True)
    if not (scatters or strips):
        return None
    stray_flag = program.scratch([1], np.dtype("int32")).address
    program.launch(Kernel(unpool.clear_flag, None, 1), 1, stray_flag)
    if strips and not scatters:
        strips.launch(program, stray_flag)
    else:
        plan_gradients.scatter(program, windows, image, pooled, indices, stray_flag)
    return stray_flag


def max_unpool(program: Program, spec: MaxUnpoolSpec[Array], result: Array) -> None:
    image, pooled = (
        standard(array, spec.format).viewed_as(f"int{8 * result.itemsize}") for array in (result, spec.input)
    )
    indices, window, shape = standard(spec.indices, spec.format), spec.window, pooled.shape
    if image.size == 0:
        return

    winners = program.scratch([image.size], DTYPES["int32" if math.prod(shape[2:]) <= INT32_MAX else "int64"])
    program.algorithm = "general"
    stray_flag = _unpool_within_windows(program, window, image, pooled, indices)

    # A block can take a plane through all phases alone. A few large planes need more blocks, and so more launches.
    planes, resident = math.prod(shape[:2]), _BLOCKS_PER_SM * program.gpu.multiprocessors
    splits = max(1, min(resident // planes, math.prod(window.size) // (_MIN_ELEMENTS_PER_THREAD * unpool.THREADS)))
    if stray_flag and math.prod(window.size) <= _MAX_UNSPLIT_PLANE:
        splits = 1
    kernel = Kernel(unpool.unpool_anywhere, UnpoolConfig(winners.dtype.name, bool(stray_flag)), unpool.THREADS)
    for phases in [Phases(CLEAR, WRITE)] if splits == 1 else [Phases(phase, phase) for phase in (CLEAR, CLAIM, WRITE)]:
        program.launch(
            kernel,
            min(planes * splits, resident),
            *map(strided, (image, pooled, indices)),
            winners.address,
            index_space(image),
            index_space(pooled),
            Int64(planes),
            fast_divmod64(shape[1]),
            fast_divmod64(splits),
            phases,
            stray_flag or plan_strips.NO_FLAG,
            program.fault(_INDEX_FAULTS[spec.format.rank]),
        )
