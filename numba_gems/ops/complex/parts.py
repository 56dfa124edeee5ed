"""Real views of a complex array, and sums of such views."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.checks import is_complex
from numba_gems.core.dtypes import DTYPES, real_type
from numba_gems.core.matrix import merged_alike
from numba_gems.core.params import Int64, ceil_div, fast_divmod64
from numba_gems.core.program import Kernel, Program

from .kernels.combine import THREADS, CombineConfig, Interleaved, combine_parts

_FEWEST_AXES = 3  # so that most arrays share a kernel


def parts(array: Array) -> list[Array]:
    """The real and the imaginary part as they are stored, or only a real array itself."""
    if not is_complex(array):
        return [array]
    real = replace(array, dtype=DTYPES[real_type(array.dtype.name)], is_conjugated=False)
    return [real, replace(real, offset=real.offset + real.itemsize)]


def units(array: Array) -> tuple[complex, ...]:
    """What each of its `parts` is a multiple of."""
    return (1, -1j if array.is_conjugated else 1j) if is_complex(array) else (1,)


def with_part_axis(array: Array) -> Array:
    """Both parts along a new last axis."""
    real = parts(array)[0]
    return replace(real, shape=(*real.shape, 2), strides=(*real.strides, real.itemsize))


def interleaved(array: Array, axis: int) -> Array | None:
    """Both parts in turn along `axis`, if its elements are neighbours."""
    if not is_complex(array) or (array.shape[axis] > 1 and array.strides[axis] != array.itemsize):
        return None
    real, shape, strides = parts(array)[0], list(array.shape), list(array.strides)
    shape[axis], strides[axis] = 2 * shape[axis], real.itemsize
    return replace(real, shape=tuple(shape), strides=tuple(strides))


def part_of(number: complex, part: int) -> float:
    return number.imag if part else number.real


def combine(
    program: Program,
    sources: Sequence[Array],
    matrix: Sequence[Sequence[float]],
    targets: Sequence[Array],
    accumulates: bool = False,
) -> None:
    """`targets = matrix @ sources`, element by element. The sources differ only in offset, and so do the targets."""
    source, target = sources[0], targets[0]
    if target.size == 0:
        return
    order = target.memory_order
    read, written = merged_alike(*(tuple((a.shape[i], a.element_strides[i]) for i in order) for a in (source, target)))
    read, written = (index[::-1] + ((1, 0),) * (_FEWEST_AXES - len(index)) for index in (read, written))
    number = np.float64 if "float64" in (source.dtype.name, target.dtype.name) else np.float32
    with np.errstate(over="ignore"):
        scales = tuple(number(scale) for row in matrix for scale in row)
    program.launch(
        Kernel(combine_parts, CombineConfig(number.__name__, len(sources), len(targets), accumulates), THREADS),
        ceil_div(target.size, THREADS),
        Interleaved(tuple(each.pointer for each in sources), tuple(Int64(step) for _, step in read)),
        Interleaved(tuple(each.pointer for each in targets), tuple(Int64(step) for _, step in written)),
        scales,
        tuple(fast_divmod64(size) for size, _ in written),
    )


def scale_into(program: Program, source: Array, scale: complex, result: Array, accumulates: bool = False) -> None:
    """`result = scale * source`, or `+=`. `source` may be `result` itself."""
    matrix = [[part_of(scale * unit, part) for unit in units(source)] for part in range(2)]
    combine(program, parts(source), matrix, parts(result), accumulates)


def conjugate_like(program: Program, source: Array, result: Array) -> None:
    """Conjugates `result` if `source` is lazily conjugated, since the sum that made it read the stored values."""
    if source.is_conjugated:
        scale_into(program, replace(result, is_conjugated=True), 1, result)
