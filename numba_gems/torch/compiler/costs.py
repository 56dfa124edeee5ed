"""Estimates in microseconds, which decide what is fused and what stays with cuBLAS and cuDNN."""

import math
from collections.abc import Container

from torch.fx import Node

from numba_gems.core.errors import ArgumentError
from numba_gems.core.gpu import Gpu
from numba_gems.core.program import Program
from numba_gems.ops.gemm.costs import memory_us, pass_us
from numba_gems.runtime import gpus

from . import calls, graphs, inductor
from .graphs import value
from .layouts import Policy
from .products import Product

_NOMINAL_GPU = Gpu("H100", (9, 0), 132, 232448, 3_350_000)  # decides for CPU tensors, which only the tests route
_TRANSCENDENTALS_PER_US = 35_000  # on one multiprocessor
_TRANSCENDENTAL = "gelu", "silu", "sigmoid", "tanh"
# The library's time over ours, by main loop, on aligned operands that we need not copy. Elsewhere we are faster.
_LIBRARY_SHARES = {"mma": 0.85, "fma": 0.9}
_HOST_US = 8  # a shorter call waits for the host, where ours is cheaper


def gpu_of(node: Node) -> Gpu:
    return gpus.device_at(value(node).device.index).gpu if value(node).is_cuda else _NOMINAL_GPU


def size_bytes(node: Node) -> int:
    return math.prod(inductor.layout_of(value(node)).shape) * value(node).itemsize


def _program(product: Product, policy: Policy) -> Program | None:
    try:
        return calls.planned(product.settings, policy.expected(product), gpu_of(product.a))
    except ArgumentError:
        return None


def kernels_us(product: Product, policy: Policy) -> float:
    """Infinite for what we refuse, and where all windows lie in the padding, which leaves nothing to estimate."""
    if not (program := _program(product, policy)):
        return math.inf
    return next((option.microseconds for option in program.options if option.config == program.config), math.inf)


def library_us(plain: Product, policy: Policy) -> float:
    """Of the call that Inductor would make."""
    ours, program = kernels_us(plain, policy), _program(plain, policy)
    config = program and getattr(program.config, "config", program.config)  # a convolution's holds its GEMM's
    is_aligned = all(
        all(
            stride % 16 == 0
            for n, stride in zip(array.shape, array.strides, strict=True)
            if n > 1 and stride > array.itemsize
        )
        for array in (layout.array for layout in policy.expected(plain)[:2] if layout)
    )
    loop = getattr(config, "loop", "")
    # For the tensor cores, cuDNN first transposes channels-first images.
    is_transposed = loop == "mma" and plain.settings.kind != "product" and not policy.is_channels_last(plain)
    share = _LIBRARY_SHARES.get(loop, 1) if is_aligned and not is_transposed else 1
    return ours - (1 - share) * max(ours - _HOST_US, 0)


def rest_us(product: Product, longest: Product) -> float:
    """Of Inductor's work from the end of this epilogue to the end of the longest."""
    if product.end is longest.end:
        return 0
    gpu = gpu_of(product.a)
    residual_bytes = size_bytes(longest.residual) if longest.residual and not product.residual else 0
    if not graphs.is_stored(longest.end):  # it happens in a kernel that runs anyway
        return memory_us(gpu, residual_bytes)
    return pass_us(gpu, size_bytes(product.end) + residual_bytes + size_bytes(longest.end))


def fused_us(product: Product, policy: Policy, in_epilogues: Container[Node]) -> float:
    """With all that fusing adds. `in_epilogues` are the nodes that another product can store at no cost."""
    gpu, total = gpu_of(product.a), kernels_us(product, policy)
    if (activation := product.settings.activation) and activation[0] in _TRANSCENDENTAL:
        total += size_bytes(product.end) / value(product.end).itemsize / _TRANSCENDENTALS_PER_US / gpu.multiprocessors
    if product.has_scale and not graphs.is_pointwise(graphs.base(product.b)):  # else it is folded while it is cast
        total += memory_us(gpu, 2 * size_bytes(product.b))
    residual = product.residual and graphs.uncast(product.residual)
    if residual and not graphs.is_stored(residual) and graphs.base(residual) not in in_epilogues:
        total += pass_us(gpu, 2 * size_bytes(residual))
    return total
