"""Convolution of arrays on the host."""

import numpy as np

from numba_gems.ops.gemm.on_numpy import epilogue_of

from . import numpy_conv
from .spec import IMAGE, OUTPUT, WEIGHT, BiasGradientSpec, ConvSpec

# For each role that can be computed, the function and the roles of its operands.
_PASSES = {
    OUTPUT: (numpy_conv.conv, IMAGE, WEIGHT),
    IMAGE: (numpy_conv.conv_input, OUTPUT, WEIGHT),
    WEIGHT: (numpy_conv.conv_weight, IMAGE, OUTPUT),
}


def conv(spec: ConvSpec[np.ndarray] | BiasGradientSpec[np.ndarray], result: np.ndarray) -> None:
    if isinstance(spec, BiasGradientSpec):
        numpy_conv.sum_channels(spec.format.standard_view(spec.grad_output), result)
        return
    geometry, (function, *roles) = spec.geometry, _PASSES[spec.computes]
    format = geometry.format_of(spec.computes)
    first, second = (geometry.format_of(role).standard_view(spec.operands[role]) for role in roles)
    bias = None if spec.bias is None else spec.bias.reshape(-1, *[1] * format.rank)
    residual = None if spec.residual is None else format.standard_view(np.broadcast_to(spec.residual, result.shape))
    epilogue = epilogue_of(spec.math, (bias, 1.0), (residual, spec.math.beta))
    function(first, second, geometry.window.axes, geometry.groups, epilogue, format.standard_view(result))
