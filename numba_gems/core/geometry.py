"""One axis of a sliding window, for the planners and the NumPy path alike."""

from typing import NamedTuple


class Axis(NamedTuple):
    """Window `o` has its taps at `o * stride - before + t * dilation`, for `t` below `kernel`."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    before: int = 0
    dilation: int = 1
    output: int = 1

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def inputs_of(self, outputs: int) -> range:
        """The positions, padding included, that the first `outputs` windows reach."""
        return range(-self.before, (outputs - 1) * self.stride - self.before + self.span)

    def outputs_of(self, inputs: int) -> range:
        """The windows that reach the first `inputs` positions, if windows went on for ever both ways."""
        return range(-((self.span - 1 - self.before) // self.stride), (inputs - 1 + self.before) // self.stride + 1)


def sliding(
    size: int, kernel: int, stride: int, before: int, after: int, dilation: int, ceil_mode: bool = False
) -> Axis:
    room = size + before + after - Axis(size, kernel, dilation=dilation).span
    steps = -(-room // stride) if ceil_mode else room // stride
    if ceil_mode and steps * stride >= size + before:  # no window starts in the padding after the input
        steps -= 1
    return Axis(size, kernel, stride, before, dilation, steps + 1)
