"""Batches of more than 2**31 elements, whose last two entries are checked against torch in double precision."""

import math
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

import numba_gems as ng

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("large")]
ELEMENTS, DEVICE = 2**31, "cuda"


class Case(NamedTuple):
    name: str
    kernel: str  # on Hopper
    dtype: torch.dtype
    entry: tuple[int, ...]
    arguments: tuple  # a list is the shape of a weight
    options: dict | None = None  # ours alone
    channels_last: bool = False


CASES = [
    Case("adaptive_max_pool2d", "reduce_bands", torch.float16, (2, 128, 128), (7,)),
    Case("adaptive_max_pool2d", "reduce_windows", torch.float16, (64, 28, 28), (3,), None, True),
    Case("max_pool2d", "pool_strips", torch.bool, (2, 128, 128), (2,)),
    Case("max_pool2d", "slide_along_axis", torch.float16, (2, 128, 128), (31, 1, 15)),
    Case("avg_pool2d", "reduce_bands", torch.uint8, (2, 128, 128), (4,)),
    Case("conv2d", "filter_planes", torch.float32, (1, 128, 128), ([1, 1, 21, 21],)),
    Case("conv2d", "depthwise_strips", torch.float16, (64, 28, 28), ([64, 1, 7, 7], None, 1, 3, 1, 64), None, True),
    Case("conv2d", "combine_parts", torch.complex64, (16, 32, 32), ([8, 16, 3, 3], None, 2), None, True),
    Case("conv_transpose1d", "gather_phases", torch.float16, (512, 64), ([512, 1, 64], None, 32)),
    Case("linear", "gemm_thin", torch.float16, (1024,), ([1, 1024],)),
    Case("linear", "gemm_skinny", torch.float16, (250,), ([10, 250],)),
    Case("linear", "gemm_shallow", torch.float32, (23,), ([25, 23],)),
    Case("conv1d", "gemm_thin", torch.float16, (1, 4096), ([1, 1, 99], None, 99, 49)),
    Case("linear", "combine_parts", torch.complex64, (256,), ([2, 256],)),
    Case("linear", "gemm_warpgroups", torch.complex64, (256,), ([64, 256],)),
    Case("linear", "gemm_warpgroups", torch.float32, (256,), ([128, 256],), {"precision": "bf16x6"}),
]


def bits(shape, dtype):
    """Sums of zeros and ones are exact."""
    drawn = torch.empty(shape, dtype=torch.uint8, device=DEVICE).random_(0, 2)
    return drawn.to(dtype).mul_(1 + 1j) if dtype.is_complex else drawn.to(dtype)


def doubled(value):
    return value.to(torch.promote_types(value.dtype, torch.float64)) if torch.is_tensor(value) else value


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.name}-{case.kernel}-{case.dtype}")
def test_the_last_entries(case):
    batch, (channels, *spatial) = ELEMENTS // math.prod(case.entry) + 2, case.entry
    if case.channels_last:
        input = bits((batch, *spatial, channels), case.dtype).movedim(-1, 1)
    else:
        input = bits((batch, *case.entry), case.dtype)
    arguments = [bits(each, case.dtype) if isinstance(each, list) else each for each in case.arguments]
    function, options = getattr(ng, case.name), case.options or {}
    plan = ng.explain(function, input, *arguments, **options)
    assert case.kernel in [kernel.name for kernel in plan.kernels]
    assert ("bf16x6" in str(plan.config)) == ("precision" in options)
    ours = function(input, *arguments, **options)[-2:].clone()
    expected = getattr(F, case.name)(*map(doubled, (input[-2:], *arguments)))
    del input
    torch.cuda.empty_cache()
    torch.testing.assert_close(doubled(ours), expected, rtol=0, atol=1e-6)
