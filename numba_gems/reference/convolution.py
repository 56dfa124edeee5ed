"""Convolution and its gradients on the host: checks the arguments and allocates the result."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_gems.core import checks, geometry
from numba_gems.ops.conv import numpy_conv

from . import conv_arguments, epilogue, host
from .conv_arguments import IMAGE, OUTPUT, WEIGHT, Finish, Pass, Sliding
from .pool_arguments import WindowAxis

_PASSES = {
    OUTPUT: (numpy_conv.conv, IMAGE, WEIGHT),
    IMAGE: (numpy_conv.conv_input, OUTPUT, WEIGHT),
    WEIGHT: (numpy_conv.conv_weight, IMAGE, OUTPUT),
}


def count_windows(axis: WindowAxis) -> int:
    return geometry.sliding(*axis).output


def _computed(described: Pass, bias: Any, residual: Any, finish: Finish, out: Any) -> Any:
    finish, axes = conv_arguments.checked_finish(finish), described.axes[described.computes]
    dtype = epilogue.result_type(finish.out_dtype, epilogue.product_type(described.operands))
    conv_arguments.terms_suit(described, bias, residual)
    epilogue.no_config(finish.config)
    function, *roles = _PASSES[described.computes]
    first, second = (described.axes[role].standard_view(described.arrays[role]) for role in roles)
    counted = zip(described.spatial, described.shapes[OUTPUT][2:], strict=True)
    window = [geometry.sliding(*axis)._replace(output=count) for axis, count in counted]

    def compute(result: np.ndarray) -> None:
        terms = [
            (None if bias is None else bias.reshape(-1, *[1] * axes.rank), 1.0),
            (None if residual is None else axes.standard_view(np.broadcast_to(residual, result.shape)), finish.beta),
        ]
        ending = epilogue.on_numpy(finish.alpha, terms, finish.activation)
        function(first, second, window, described.groups, ending, axes.standard_view(result))

    order, may_fail = axes.memory_order(*described.layout_from), callable(finish.activation.kind)
    return host.deliver(compute, described.result_shape, [dtype], out, (first, second, bias), order, residual, may_fail)


def convolve(
    name: str, operands: Sequence[Any], size: Any, sliding: Sequence[Any], finish: Sequence[Any], out: Any
) -> Any:
    """The operands are the two that are multiplied, a bias and a residual."""
    names = (*conv_arguments.FORMS[name].names, "bias", "residual")
    first, second, bias, residual = (
        None if operand is None and i > 1 else host.as_array(names[i], operand) for i, operand in enumerate(operands)
    )
    described = conv_arguments.pass_of(name, first, second, size, Sliding(*sliding), count_windows)
    return _computed(described, bias, residual, Finish(*finish), out)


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
        return _computed(described, None, None, Finish(*finish), None)
    conv_arguments.checked_finish(Finish(*finish))
    checks.floats("grad_output", arrays[0])
    return sum_channels(described.axes[OUTPUT].standard_view(arrays[0]))


def sum_channels(image: np.ndarray) -> np.ndarray:
    return host.deliver(functools.partial(numpy_conv.sum_channels, image), image.shape[1:2], [image.dtype], None, ())
