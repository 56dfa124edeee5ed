"""Convolution and its gradients. `epilogue.py` adds the bias and the rest.

A weight is (out, in / groups, *kernel_size). Each pass is one product of two of these, in which n is the batch,
g the group, o a group's output channel, k a tap of one of its input channels, and w the window:

    patches  ngkw        weight  gok        output  ngow
"""

import math
from collections.abc import Sequence

import numpy as np

from .window import Ints, Padding, doubled, gather, padding_pairs, per_axis, scatter_add, slide


def _by_group(array: np.ndarray, groups: int, rank: int) -> np.ndarray:
    """An output as ngow, or patches as ngkw."""
    rows, windows = math.prod(array.shape[1:-rank]), math.prod(array.shape[-rank:])
    return doubled(array).reshape(len(array), groups, rows // groups, windows)


def _weight_by_group(weight: np.ndarray, groups: int) -> np.ndarray:
    return doubled(weight).reshape(groups, len(weight) // groups, math.prod(weight.shape[1:]))


def conv(
    input: np.ndarray, weight: np.ndarray, stride: Ints = 1, padding: Padding = 0, dilation: Ints = 1, groups: int = 1
) -> np.ndarray:
    """A correlation: the filter is not flipped. Padding is zeros that get multiplied like any other value."""
    axes = slide(input.shape[2:], weight.shape[2:], stride, padding, dilation)
    patches = gather(input, axes)
    output = np.einsum("gok,ngkw->ngow", _weight_by_group(weight, groups), _by_group(patches, groups, len(axes)))
    return output.reshape(len(input), len(weight), *patches.shape[3:])


def conv_input(
    input_size: Sequence[int],
    weight: np.ndarray,
    grad_output: np.ndarray,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> np.ndarray:
    """The gradient of the input."""
    axes = slide(input_size[2:], weight.shape[2:], stride, padding, dilation)
    patches = np.einsum("gok,ngow->ngkw", _weight_by_group(weight, groups), _by_group(grad_output, groups, len(axes)))
    return scatter_add(patches.reshape(*input_size[:2], math.prod(weight.shape[2:]), *grad_output.shape[2:]), axes)


def conv_weight(
    input: np.ndarray,
    weight_size: Sequence[int],
    grad_output: np.ndarray,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> np.ndarray:
    """The gradient of the weight."""
    axes = slide(input.shape[2:], weight_size[2:], stride, padding, dilation)
    patches = _by_group(gather(input, axes), groups, len(axes))
    return np.einsum("ngow,ngkw->gok", _by_group(grad_output, groups, len(axes)), patches).reshape(weight_size)


def conv_transpose(
    input: np.ndarray,
    weight: np.ndarray,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> np.ndarray:
    """The gradient of a convolution's input, for the smallest one that gives an output like `input`.

    `output_padding` makes the result larger, at the end of each axis.
    """
    rank = input.ndim - 2
    before, after = np.transpose(padding_pairs(padding, rank))
    last_start = np.subtract(input.shape[2:], 1) * per_axis(stride, rank)
    last_tap = np.subtract(weight.shape[2:], 1) * per_axis(dilation, rank)
    sizes = last_start + last_tap + 1 - before - after + output_padding
    # A large `output_padding` makes room for windows that `input` does not have. They add nothing.
    axes = slide(sizes, weight.shape[2:], stride, padding, dilation)
    missing = [(0, axis.positions.shape[1] - n) for axis, n in zip(axes, input.shape[2:], strict=True)]
    grad_output = np.pad(doubled(input), [(0, 0), (0, 0), *missing])
    shape = len(input), weight.shape[1] * groups, *sizes
    return conv_input(shape, weight, grad_output, stride, padding, dilation, groups)
