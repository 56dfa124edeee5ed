"""How a sliding pass loads and stores a thread's elements. Padding, strides and divisors are applied here."""

from numba_gems.core.dtypes import compute_type
from numba_gems.core.params import Registers
from numba_gems.device.arithmetic import divide, inside, select, unrolled
from numba_gems.device.boundary import source_index, truncator
from numba_gems.device.declare import device_function
from numba_gems.device.memory import load_if, registers, strided_by

from .divisor import quotient_by_count
from .lines import Lines, on_line
from .results import rounder
from .sliding_layout import SlidingAxis, SlidingConfig, SlidingDivisor, SlidingOp, TapCount


@device_function
def _taps(window: int, count: TapCount) -> int:
    start = window * count.stride - count.before
    return max(min(start + count.kernel, count.high) - max(start, count.low), 1)


def _divider(config: SlidingConfig) -> device_function:
    value_type, counts_taps = compute_type(config.dtype), config.counts_taps
    divided = quotient_by_count(value_type)

    @device_function
    def mean_of(total: float, window: int, first_index: int, divisor: SlidingDivisor) -> float:
        """`first_index` is that of the line's first window in its plane. All but one count is the same for a line."""
        if not counts_taps:
            return divided(total, divisor.constant)
        rest, x = divide(first_index, divisor.width)
        z, y = divide(rest, divisor.height)
        counts, others = registers(4, value_type), divisor.others
        counts[0], counts[1], counts[2] = _taps(z, others[0]), _taps(y, others[1]), _taps(x, others[2])
        counts[3] = _taps(window, divisor.own)
        return divided(total, divisor.constant * counts[0] * counts[1] * counts[2] * counts[3])

    @device_function
    def unchanged(total: float, window: int, first_index: int, divisor: SlidingDivisor) -> float:
        return total

    return mean_of if config.op.is_sum else unchanged


@device_function
def _unrounded(value: float) -> float:
    return value


def loader(config: SlidingConfig) -> device_function:
    chunk, value_type = config.chunk, compute_type(config.dtype)
    is_backward, has_indices = config.op is SlidingOp.MEAN_BACKWARD, config.op is SlidingOp.MAX_WITH_INDICES
    spreads, loads_indices, is_sum = is_backward and config.is_strided, config.loads_indices, config.op.is_sum
    mean_of, is_filter = _divider(config), config.is_filter

    @device_function
    def locate(padded: int, axis: SlidingAxis) -> tuple[int, bool]:
        """The element at a position of the padded line, and whether there is one."""
        position = padded - axis.before
        if is_filter:
            element = source_index(position, axis.boundary)
            return element, element >= 0
        if spreads:
            element, rest = divide(max(position, 0), axis.stride)
            return element, (position >= 0) & (rest == 0) & (element < axis.size)
        return position, inside(position, axis.size)

    @device_function
    def load(
        values: Registers,
        indices: Registers,
        lines: Lines,
        first_index: int,
        first: int,
        step: int,
        axis: SlidingAxis,
        divisor: SlidingDivisor,
    ) -> None:
        """A chunk's worth of positions, `step` apart. Padding has the index -1."""
        source, source_indices, padding = lines.source, lines.source_indices, registers(1, value_type)
        padding[0] = axis.fill
        first_element = first - axis.before
        if not spreads and (first_element >= 0) & (first_element + (chunk - 1) * step < axis.size):
            # Away from the edges, which is most of a long line, this takes half the instructions.
            value_at, index_at = on_line(source, first_element), on_line(source_indices, first_element)
            for i in unrolled(chunk):
                element = first_element + i * step
                values[i] = value_at[0]
                if loads_indices:
                    indices[i] = index_at[0]
                else:
                    indices[i] = first_index + element * source_indices.stride
                value_at = strided_by(value_at, step, source.stride)
                index_at = strided_by(index_at, step, source_indices.stride)
            for i in unrolled(chunk if is_backward else 0):
                values[i] = mean_of(values[i], first_element + i * step, first_index, divisor)
            return
        for i in unrolled(chunk):
            element, exists = locate(first + i * step, axis)
            load_if(values + i, on_line(source, element), 1, exists)
            if loads_indices:
                load_if(indices + i, on_line(source_indices, element), 1, exists)
            else:
                indices[i] = first_index + element * source_indices.stride
        for i in unrolled(chunk):
            element, exists = locate(first + i * step, axis)
            if is_backward:
                values[i] = mean_of(values[i], element, first_index, divisor)
            if is_filter or not is_sum:
                values[i] = select(exists, values[i], padding[0])
            indices[i] = select(exists & has_indices, indices[i], -1)

    return load


def storer(config: SlidingConfig) -> device_function:
    chunk, mean_of, has_addend = config.chunk, _divider(config), config.has_addend
    is_mean, has_indices = config.op is SlidingOp.MEAN, config.op is SlidingOp.MAX_WITH_INDICES
    skips, value_type = config.is_strided and config.op is not SlidingOp.MEAN_BACKWARD, compute_type(config.dtype)
    to_integer = truncator if config.is_filter else rounder
    rounded = to_integer(value_type, config.rounded_type) if config.rounded_type else _unrounded

    @device_function
    def store(
        values: Registers,
        indices: Registers,
        lines: Lines,
        first_index: int,
        first: int,
        step: int,
        stop: int,
        axis: SlidingAxis,
        divisor: SlidingDivisor,
    ) -> None:
        """The windows that start at `first` and each `step` after it, before `stop` and at multiples of the stride."""
        target, other, addend = lines.target, lines.target_indices, registers(1, value_type)
        value_at, other_at = on_line(target, first), on_line(other, first)
        for i in unrolled(chunk):
            start = first + i * step
            window, rest = divide(start, axis.stride) if skips else (start, start * 0)
            is_stored = (i * step < stop - first) & (rest == 0)
            if skips:
                value_at, other_at = on_line(target, window), on_line(other, window)
            if has_addend:
                load_if(addend, other_at, 1, is_stored)
                values[i] += addend[0]
            value = mean_of(values[i], window, first_index, divisor) if is_mean else values[i]
            if is_stored:
                value_at[0] = rounded(value)
                if has_indices:
                    other_at[0] = indices[i]
            value_at, other_at = strided_by(value_at, step, target.stride), strided_by(other_at, step, other.stride)

    return store
