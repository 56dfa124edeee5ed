"""What `FlopCounterMode` counts for our products and convolutions. It passes shapes in place of tensors."""

import math
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from numba_gems.ops.conv.spec import OUTPUT, WEIGHT

from . import conv, gemm


@register_flop_formula(torch.ops.numba_gems.product)
def _product(*values: Any, out_shape: torch.Size) -> int:
    return 2 * math.prod(out_shape) * gemm.Product(*values).left[-1]


@register_flop_formula(torch.ops.numba_gems.convolution)
def _convolution(*values: Any, out_shape: torch.Size) -> int:
    call = conv.Convolution(*values)
    form = conv.FORMS[call.form]
    shapes = {form.first: call.first, form.second: call.second, form.computes: out_shape}
    return 2 * math.prod(shapes[OUTPUT]) * math.prod(shapes[WEIGHT][1:])
