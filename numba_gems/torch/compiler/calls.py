"""What generated code calls. Inductor's caches keep that code, so all that it passes here can be written as text."""

import contextlib
import functools
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from numba_gems.core.array import Array
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.errors import ArgumentError
from numba_gems.core.gpu import Gpu
from numba_gems.core.op import Options, parts_of
from numba_gems.core.program import Program
from numba_gems.core.types import Shape
from numba_gems.ops.conv import CONV, CONV_INPUT, CONV_WEIGHT
from numba_gems.ops.conv.spec import Keywords
from numba_gems.ops.gemm import GENERAL
from numba_gems.runtime import compiling, dispatch, gpus, tuning
from numba_gems.runtime.call import Call, parse_layouts
from numba_gems.runtime.torch_private import Operator

from .. import precision, rewrites
from ..translation import Translator

Kind = Literal["product", "conv", "conv_transpose", "conv_input", "conv_weight"]
Activation = tuple[str | float | None, ...] | None
_OPS = {"product": GENERAL, "conv": CONV, "conv_transpose": CONV, "conv_input": CONV_INPUT, "conv_weight": CONV_WEIGHT}


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: str
    offset: int = 0

    @property
    def array(self) -> Array:
        size = DTYPES[self.dtype].itemsize
        return Array(self.shape, tuple(size * n for n in self.strides), DTYPES[self.dtype], self.offset * size % 16)

    @property
    def meta(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=getattr(torch, self.dtype), device="meta")


Layouts = tuple[Layout | None, ...]  # of the two factors, the bias, the residual and the result


class Settings(NamedTuple):
    """Of `activation(alpha * product + bias + beta * residual)`. A product has a bias or a residual, not both."""

    kind: Kind
    window: Options = ()  # a convolution's `WindowArguments`
    alpha: float = 1
    beta: float = 1
    activation: Activation = None
    out_dtype: str | None = None
    tf32_flag: Literal["", "matmul", "cudnn"] = ""  # that of torch's flags which decides, each time the call runs

    def options(self, shape: Shape, precision: str) -> Options:
        if self.kind == "product":
            return self.alpha, self.beta, self.activation, precision, self.out_dtype, "auto", None, None
        keywords = Keywords(self.alpha, self.beta, self.activation, "auto", precision, self.out_dtype)
        first = shape if self.kind in ("conv_input", "conv_weight") else self.kind == "conv_transpose"
        return first, self.window, tuple(keywords)


@functools.lru_cache(4096)
def planned(settings: Settings, layouts: Layouts, gpu: Gpu) -> Program:
    a, b, bias, residual, result = (layout and layout.array for layout in layouts)
    assert result
    op, terms = _OPS[settings.kind], (residual or bias,) if settings.kind == "product" else (bias, residual)
    options = settings.options(result.shape, "tf32" if settings.tf32_flag else "ieee")
    parsed, numbered = parse_layouts(op, [a, b, *terms, result], options)
    (spec,) = parts_of(parsed)
    return tuning.planned(Call(op, spec, gpu, numbered))


def _start(program: Program) -> None:
    for job in compiling.missing(compiling.jobs_of([program])):
        compiling.start(job)


def start_compiling(settings: Settings, layouts: Layouts, device: int | None) -> None:
    """In the background, while Inductor compiles its own kernels."""
    if device is not None:
        _start(planned(settings, layouts, gpus.device_at(device).gpu))


def start_compiling_pooling(operation: Operator, arguments: tuple[object, ...], device: int | None) -> None:
    """`arguments` are aten's, with a `Layout` for each tensor."""
    translator = rewrites.REWRITES[operation]
    if device is None or not isinstance(translator, Translator):
        return
    layouts, others = translator.split.operands(arguments), translator.split.others(arguments)
    with contextlib.suppress(ArgumentError):
        translation = translator.translate(*(layout.meta for layout in layouts), *others)
        parsed, numbered = parse_layouts(translation.op, [layout.array for layout in layouts], translation.options)
        for spec in parts_of(parsed):
            _start(tuning.planned(Call(translation.op, spec, gpus.device_at(device).gpu, numbered)))


class Fused:
    """A product or a pass of convolution with its epilogue. `layouts` are those of the example inputs."""

    def __init__(self, settings: Settings, layouts: Layouts, device: int | None) -> None:
        self.settings, self.op, self.flag = settings, _OPS[settings.kind], settings.tf32_flag
        self.options = functools.lru_cache(64)(lambda shape, precision: settings.options(tuple(shape), precision))
        start_compiling(settings, layouts, device)  # for a graph that comes from Inductor's cache

    def __call__(self, *operands: Tensor | None, out: Tensor) -> None:
        is_tf32 = self.flag and precision.allows_tf32(operands[0], self.flag == "cudnn")
        dispatch.run(self.op, operands, self.options(out.shape, "tf32" if is_tf32 else "ieee"), out)


@functools.cache
def instead_of(operation: Operator) -> rewrites.Rewrite:
    """For pooling and repeats that Inductor cannot generate, and would leave to torch's eager kernel."""

    def call(*arguments: object, **keywords: object) -> object:
        with contextlib.suppress(ArgumentError):
            return rewrites.REWRITES[operation](*arguments, **keywords)
        return operation(*arguments, **keywords)

    return call
