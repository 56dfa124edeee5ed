"""When a rewrite may compute float32 in tf32.

torch's flags only permit tf32. cuBLAS and cuDNN then choose by heuristics, and stay in float32 for most small or thin
problems. So must we. The bounds are where they chose tf32 for nine in ten random shapes on Hopper.
"""

import functools
import math
import os

import torch
from torch import Tensor

from numba_gems.runtime import torch_private

from .strides import PLAIN

_MIN_MATRIX_SIZE, _MIN_BATCHED_MATRIX_SIZE = 8, 64  # of M, N and K
_MIN_CHANNELS = 16  # in and out, for each group
_MIN_FMAS, _MIN_FMAS_CHANNELS_LAST_FORWARD = 2**28, 2**22


@functools.cache
def is_overridden() -> bool:
    """Whether the environment forbids tf32 to NVIDIA's libraries, whatever the flags say."""
    return os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"


def allows_tf32(tensor: Tensor, with_cudnn: bool = False) -> bool:
    if tensor.dtype is not torch.float32:
        return False
    flag = torch_private.conv_precision() if with_cudnn else torch_private.matmul_precision()
    return flag == "tf32" and not is_overridden()


def of_product(left: Tensor, right: Tensor) -> str:
    if not allows_tf32(left) or type(left) not in PLAIN:  # a graph must not keep what the flags say now
        return "ieee"
    shape = right.shape
    least = _MIN_BATCHED_MATRIX_SIZE if len(shape) == 3 else _MIN_MATRIX_SIZE
    return "tf32" if min(shape[-2:] + left.shape[-2:], default=0) >= least else "ieee"


def of_convolution(
    input: Tensor, weight: Tensor, windows: int, groups: int, with_cudnn: bool, channels_last_forward: bool = False
) -> str:
    """`windows` is how often the filter is applied to each image."""
    if not allows_tf32(input, with_cudnn) or type(input) not in PLAIN:
        return "ieee"
    is_wide = min(weight.shape[0] // max(groups, 1), weight.shape[1]) >= _MIN_CHANNELS
    fmas = input.shape[0] * windows * math.prod(weight.shape)
    is_large = fmas >= (_MIN_FMAS_CHANNELS_LAST_FORWARD if channels_last_forward else _MIN_FMAS)
    return "tf32" if is_wide and is_large else "ieee"
