"""Runs repeat_interleave by counts, which must be summed before its result can be allocated."""

from typing import Any

import numpy as np

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentValueError
from numba_gems.core.op import Op, Options
from numba_gems.core.types import Shaped
from numba_gems.ops.repeat import REPEAT_EVENLY, SUM_COUNTS
from numba_gems.ops.repeat.kernels.prefix_sum import SATURATED
from numba_gems.ops.repeat.spec import RepeatSpec, check_total

from . import captures, dispatch, error_flag, foreign, gpus, host, libraries
from .call import inspection
from .dispatch import Operands


def run(op: Op, operands: Operands, options: Options, out: object = None) -> Any:
    """`dispatch.run`, where the last operand may be counts whose sum is not known."""
    if op is REPEAT_EVENLY:
        return dispatch.run(op, operands, options, out)
    repeats, (dim, output_size) = operands[-1], options
    if foreign.is_on_device(repeats):
        if output_size is None and foreign.is_on_device(operands[0]):
            options = dim, _sum_on_device(_parse(op, operands, options), repeats)
        return dispatch.run(op, operands, options, out)

    counts = _host_counts(repeats)
    inputs = [
        x if foreign.is_on_device(x) or libraries.library_of(x) else host.as_array("input", x) for x in operands[:-1]
    ]
    spec = _parse(op, (*inputs, counts), options)
    total = _sum_on_host(counts, spec.length)
    check_total(total, spec.total)
    if not inputs:  # a tensor of counts gives a tensor of indices
        return dispatch.run(op, (repeats if libraries.library_of(repeats) else counts,), (dim, total), out)
    if counts.size == 1:
        return dispatch.run(REPEAT_EVENLY, tuple(inputs), (int(counts.item()), dim, total), out)
    library, device = dispatch.home_of("input", inputs[0])
    if library and device != libraries.HOST:
        uploaded = library.upload(counts.astype(counts.dtype.newbyteorder("="), copy=False), device)
        return dispatch.run(op, (*inputs, uploaded), (dim, total), out)
    return dispatch.run(op, (*inputs, counts), (dim, total), out)


def _parse(op: Op, operands: Operands, options: Options) -> RepeatSpec[Shaped]:
    def layout(name: str, array: object) -> Shaped:
        library, device = dispatch.home_of(name, array)
        if library is None or device == libraries.HOST:
            return host.as_array(name, array)
        return foreign.borrow(name, array, library).layout

    spec = op.parse(*map(layout, op.operands, operands), *options)
    assert isinstance(spec, RepeatSpec)
    return spec


def _host_counts(repeats: object) -> np.ndarray:
    counts = host.as_array("repeats", checks.integer("repeats", repeats, 0) if isinstance(repeats, int) else repeats)
    return counts.astype(np.int64) if isinstance(repeats, list | tuple) and counts.size == 0 else counts


def _sum_on_host(counts: np.ndarray, length: int) -> int:
    if counts.min(initial=0) < 0:
        raise ArgumentValueError(f"repeat_interleave: repeats must not be negative, got {counts.min()}")
    if counts.size == 1:
        return int(counts.item()) * length
    if counts.sum(dtype=np.float64) >= 2**62:
        raise ArgumentValueError("repeat_interleave: the sum of repeats must be below 2**62")
    return int(counts.sum(dtype=np.int64))


def _sum_on_device(spec: RepeatSpec[Shaped], repeats: object) -> int:
    """Waits for the device."""
    library, device = dispatch.home_of("repeats", repeats)
    assert library is not None and not isinstance(spec.counts, int)
    with gpus.device_at(device).current():
        stream = library.stream(device)
        if captures.is_capturing(stream):
            raise ArgumentValueError(
                "to be captured in a CUDA graph, repeat_interleave with an array of counts needs output_size"
            )
        token = inspection.set(None)  # even `explain` needs the size
        try:
            dispatch.run(SUM_COUNTS, (repeats,), ())
        finally:
            inspection.reset(token)
        with captures.outside():
            gpus.wait_for(stream)
        total = error_flag.mapped().answer.value
    if total == SATURATED:
        raise ArgumentValueError("repeat_interleave: repeats must not be negative, and their sum must be below 2**62")
    return total * spec.length if spec.counts.shape in ((), (1,)) else total
