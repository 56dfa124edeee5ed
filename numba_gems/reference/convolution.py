"""Convolution and its gradients: one matrix product for each tap of the filter, in float64."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from . import checks, conv_arguments, epilogue, host
from .conv_arguments import IMAGE, OUTPUT, WEIGHT, Finish, Pass, Sliding
from .pool_arguments import WindowAxis

Slices = tuple[slice, ...]


def count_windows(axis: WindowAxis) -> int:
    return len(range(-axis.before, axis.size + axis.after - (axis.kernel - 1) * axis.dilation, axis.stride))


def meetings(spatial: Sequence[WindowAxis], outputs: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Slices, Slices]]:
    """Each tap, the windows in which it is inside the image, and the positions that it has there."""
    per_axis: list[list[tuple[int, slice, slice]]] = [[] for _ in spatial]
    for axis, count, found in zip(spatial, outputs, per_axis, strict=True):
        for tap in range(axis.kernel):
            start = tap * axis.dilation - axis.before
            first, stop = len(range(start, 0, axis.stride)), min(count, len(range(start, axis.size, axis.stride)))
            if first < stop:
                positions = slice(start + first * axis.stride, start + stop * axis.stride, axis.stride)
                found.append((tap, slice(first, stop), positions))
    for combination in itertools.product(*per_axis):
        taps, windows, places = zip(*combination, strict=True)
        yield taps, windows, places


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(groups, ..., n) by (groups, n, m)."""
    if right.shape[1] == 1:
        return left * right.reshape(len(right), *[1] * (left.ndim - 2), right.shape[2])
    return (_as_matrices(left) @ right).reshape(*left.shape[:-1], right.shape[2])


def _as_matrices(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:-1]), array.shape[-1])


def _sums(described: Pass) -> np.ndarray:
    """Standard, in float64. Inside, each array has its groups first and a group's channels last."""
    grouped, groups = [], described.groups
    for role, shape in enumerate(described.shapes):
        whole = (
            np.zeros(shape)
            if role == described.computes
            else described.axes[role].standard_view(described.arrays[role])
        )
        if role == WEIGHT:
            split = whole.reshape(groups, shape[0] // groups, *shape[1:])
        else:
            split = whole.reshape(shape[0], groups, shape[1] // groups, *shape[2:]).swapaxes(0, 1)
        grouped.append(np.ascontiguousarray(np.moveaxis(split, 2, -1), np.float64))
    image, weight, output = grouped
    whole_axes = (slice(None),) * 2
    for taps, windows, places in meetings(described.spatial, described.shapes[OUTPUT][2:]):
        pixels, mixing, outputs = image[whole_axes + places], weight[whole_axes + taps], output[whole_axes + windows]
        if described.computes == OUTPUT:
            outputs += _times(pixels, mixing.mT)
        elif described.computes == IMAGE:
            pixels += _times(outputs, mixing)
        else:
            mixing += _as_matrices(outputs).mT @ _as_matrices(pixels)
    sums = np.moveaxis(grouped[described.computes], -1, 2)
    return (sums if described.computes == WEIGHT else sums.swapaxes(0, 1)).reshape(described.shapes[described.computes])


def _computed(described: Pass, bias: Any, residual: Any, finish: Finish) -> np.ndarray:
    finish, axes = conv_arguments.checked_finish(finish), described.axes[described.computes]
    dtype = epilogue.result_type(finish.out_dtype, epilogue.product_type(described.operands))
    conv_arguments.terms_suit(described, bias, residual)
    checks.fits_in_memory(described.result_shape, dtype)
    epilogue.no_config(finish.config)
    bias = None if bias is None else bias.reshape(-1, *[1] * axes.rank)
    residual = None if residual is None else axes.standard_view(np.broadcast_to(residual, described.result_shape))
    with np.errstate(all="ignore"):
        sums = _sums(described)
    result = epilogue.finished(sums, finish.alpha, [(bias, 1), (residual, finish.beta)], finish.activation, dtype)
    return axes.laid_out(result, *described.layout_from)


def convolve(
    name: str, operands: Sequence[Any], size: Any, sliding: Sequence[Any], finish: Sequence[Any], out: Any
) -> Any:
    """The operands are the two that are multiplied, a bias and a residual."""
    names = (*conv_arguments.FORMS[name].names, "bias", "residual")
    first, second, bias, residual = (
        None if operand is None and i > 1 else host.as_array(names[i], operand) for i, operand in enumerate(operands)
    )
    described = conv_arguments.pass_of(name, first, second, size, Sliding(*sliding), count_windows)
    return host.deliver((_computed(described, bias, residual, Finish(*finish)),), out)


def gradient(
    operands: Sequence[Any],
    wanted: str,
    transposed: bool,
    sliding: Sequence[Any],
    finish: Sequence[Any],
    out: None = None,
) -> Any:
    """One result of `convolution_backward`."""
    arrays = list(map(host.as_array, ("grad_output", "input", "weight"), operands))
    role = "weight" if wanted == "bias" else wanted
    described = conv_arguments.backward_pass_of(arrays, role, transposed, Sliding(*sliding), count_windows)
    if wanted != "bias":
        return _computed(described, None, None, Finish(*finish))
    conv_arguments.checked_finish(Finish(*finish))
    checks.floats("grad_output", arrays[0])
    return sum_channels(described.axes[OUTPUT].standard_view(arrays[0]))


def sum_channels(image: np.ndarray) -> np.ndarray:
    return host.rounded(image.astype(np.float64).sum((0, *range(2, image.ndim))), image.dtype)
