"""The arguments of unfold and fold, checked and named."""

import math
from dataclasses import dataclass
from typing import Generic

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.op import Result, Spec
from numba_gems.core.types import OperandT, Shape
from numba_gems.core.window import Window
from numba_gems.core.window_arguments import Pairs, conv_window


@dataclass(frozen=True)
class UnfoldSpec(Spec, Generic[OperandT]):
    input: OperandT
    window: Window
    padding: Pairs

    @property
    def results(self) -> tuple[Result, ...]:
        *batch, channels, _, _ = self.input.shape
        return (Result((*batch, channels * self.window.taps, math.prod(self.window.output)), self.input.dtype),)


@dataclass(frozen=True)
class FoldSpec(UnfoldSpec[OperandT]):
    @property
    def results(self) -> tuple[Result, ...]:
        *batch, rows, _ = self.input.shape
        return (Result((*batch, rows // self.window.taps, *self.window.size), self.input.dtype),)


def _window(
    sizes: Shape, kernel_size: object, dilation: object, padding: object, stride: object
) -> tuple[Window, Pairs]:
    window, pairs = conv_window(sizes, checks.per_axis("kernel_size", kernel_size, 2), stride, padding, dilation)
    if any(axis.output < 1 for axis in window.axes):
        raise ArgumentValueError(
            f"kernel_size={kernel_size!r} with dilation={dilation!r} must fit into {sizes} with padding={padding!r}"
        )
    return window, pairs


def unfold(
    input: OperandT, kernel_size: object, dilation: object, padding: object, stride: object
) -> UnfoldSpec[OperandT]:
    checks.any_numbers("input", input, or_bool=True)
    if len(input.shape) not in (3, 4) or any(n == 0 for n in input.shape[-3:]):
        raise ArgumentValueError(
            f"input must be ([batch,] channels, height, width), of which only batch may be 0; got {input.shape}"
        )
    return UnfoldSpec(input, *_window(input.shape[-2:], kernel_size, dilation, padding, stride))


def fold(
    input: OperandT, output_size: object, kernel_size: object, dilation: object, padding: object, stride: object
) -> FoldSpec[OperandT]:
    window, pairs = _window(checks.per_axis("output_size", output_size, 2), kernel_size, dilation, padding, stride)
    checks.any_numbers("input", input)
    shape, taps, windows = input.shape, window.taps, math.prod(window.output)
    if len(shape) not in (2, 3) or shape[-2] % taps != 0 or shape[-2] == 0 or shape[-1] != windows:
        raise ArgumentValueError(f"input must have shape ([batch,] channels * {taps}, {windows}), got {shape}")
    return FoldSpec(input, window, pairs)
