"""Plans max pooling, its gradient and unpooling: on strips where they apply, else on the general kernels."""

import math
from typing import NamedTuple

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.images import standard, strided, walk
from numba_gems.core.params import INT32_MAX, Address, Int64, ceil_div, fast_divmod64
from numba_gems.core.program import WORKSPACE, ByName, Kernel, Program
from numba_gems.core.window import Window

from . import plan_strips
from .spec import MaxPoolBackwardSpec, MaxPoolSpec, MaxUnpoolSpec
from .strip_layout import Pass

THREADS = 128
CLEAR, CLAIM, WRITE = range(3)  # the phases of `unpool_anywhere`


class GeneralPool(NamedTuple):
    dtype: str
    with_indices: bool = True


def _signless(array: Array) -> Array:
    """Moving and adding integers does not depend on their sign, so one variant serves both."""
    return array.viewed_as(array.dtype.name.removeprefix("u"))


def _launch_general(
    program: Program, name: str, config: GeneralPool, result: Array, window: Window, *arrays: Array
) -> None:
    program.algorithm, program.config = "general", config
    kernel = Kernel(ByName("pool.kernels.max_general", name), config, THREADS)
    program.launch(kernel, ceil_div(result.size, THREADS), *map(strided, arrays), walk(result), window.at_run_time)


def max_pool(program: Program, spec: MaxPoolSpec[Array], maxima: Array, positions: Array | None = None) -> None:
    image, pooled, indices = (standard(array, spec.format) for array in (spec.input, maxima, positions or maxima))
    window, with_indices = spec.window, spec.return_indices
    if pooled.size == 0:
        return
    if strips := plan_strips.fit(
        program.gpu, Pass.INDICES if with_indices else Pass.VALUES, window, image, pooled, indices
    ):
        strips.launch(program)
    else:
        config = GeneralPool(image.dtype.name, with_indices)
        _launch_general(program, "max_pool_general", config, pooled, window, image, pooled, indices)


def max_pool_backward(program: Program, spec: MaxPoolBackwardSpec[Array], result: Array) -> None:
    image, pooled, indices = (_signless(standard(a, spec.format)) for a in (result, spec.grad_output, spec.indices))
    window = spec.window
    if image.size == 0:
        return
    if strips := plan_strips.fit(program.gpu, Pass.BACKWARD, window, image, pooled, indices):
        strips.launch(program)
    else:
        config = GeneralPool(image.dtype.name)
        _launch_general(program, "max_pool_backward_general", config, image, window, image, pooled, indices)


def max_unpool(program: Program, spec: MaxUnpoolSpec[Array], result: Array) -> None:
    image, pooled = (
        standard(array, spec.format).viewed_as(f"int{8 * result.itemsize}") for array in (result, spec.input)
    )
    indices, window, shape = standard(spec.indices, spec.format), spec.window, pooled.shape
    if image.size == 0:
        return

    winners = program.scratch([image.size], DTYPES["int32" if math.prod(shape[2:]) <= INT32_MAX else "int64"])
    # Indices from pooling lie in their own windows, which strips handle at full speed. They report
    # any other, and only then does the general kernel do its work.
    strips = (
        plan_strips.fit(program.gpu, Pass.UNPOOL, window, image, pooled, indices)
        if plan_strips.is_large(image)
        else None
    )
    strays = Address(WORKSPACE, 0, "int32")
    program.algorithm = "general"
    if strips:
        strays = program.scratch([1], np.dtype("int32")).address
        program.launch(Kernel(ByName("pool.kernels.unpool", "clear_flag"), None, 1), 1, strays)
        strips.launch(program, strays)

    # A block can take a plane through all phases alone. A few large planes need more blocks, and so more launches.
    planes, resident = math.prod(shape[:2]), 8 * program.gpu.multiprocessors
    parts = max(1, min(resident // planes, math.prod(window.size) // (64 * THREADS)))
    kernel = Kernel(ByName("pool.kernels.unpool", "unpool_anywhere"), (winners.dtype.name, bool(strips)), THREADS)
    for phases in [(CLEAR, WRITE)] if parts == 1 else [(phase, phase) for phase in (CLEAR, CLAIM, WRITE)]:
        program.launch(
            kernel,
            min(planes * parts, resident),
            *map(strided, (image, pooled, indices)),
            winners.address,
            walk(image),
            walk(pooled),
            Int64(planes),
            fast_divmod64(shape[1]),
            fast_divmod64(parts),
            phases,
            strays,
            program.fault(f"max_unpool{spec.format.rank}d"),
        )
