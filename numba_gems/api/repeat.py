"""repeat_interleave, which must know its result's size before it can allocate it."""

from typing import Any

from numba_gems.core.errors import ArgumentValueError
from numba_gems.ops.repeat import plan
from numba_gems.reference import host
from numba_gems.reference import repeat as reference
from numba_gems.runtime import captures, dispatch, foreign, gpus, libraries, mailbox, simulator
from numba_gems.runtime.dispatch import run
from numba_gems.runtime.operation import Operation, inspector

from .recording import recordable

_EVENLY = Operation(("input",), plan.repeat_evenly, reference.repeat)
_BY_COUNTS = Operation(("input", "repeats"), plan.repeat_by_counts, reference.repeat)
_INDICES = Operation(("repeats",), plan.repeat_indices, lambda *arguments: reference.repeat(None, *arguments))
_GRADIENT = Operation(("gradient", "repeats"), plan.sum_repeats, reference.sum_repeats, optional=1)
_SUM = Operation(("repeats",), plan.sum_counts, lambda *arguments: None)


@recordable(lambda given: (given[:1], given[1:]) if type(given[1]) is int else (given[:2], given[2:]))
def repeat(input: Any, repeats: Any, dim: Any, output_size: Any, out: Any) -> Any:
    if type(repeats) is int and input is not None:
        return run(_EVENLY, (input,), (repeats, dim, output_size), out)
    first = repeats if input is None else input
    if foreign.is_on_device(repeats):
        if output_size is None and foreign.is_on_device(first):
            output_size = _size_from_device(input, repeats, dim)
    elif foreign.is_on_device(first) or (simulator.simulated_gpu.get() and libraries.library_of(first) is None):
        counts = reference.host_counts(dispatch.on_host("repeats", repeats))
        total = reference.total_of(counts, _length(input, counts, dim))
        reference.matches_output_size(total, output_size)
        if counts.size == 1 and input is not None:
            return run(_EVENLY, (input,), (int(counts.item()), dim, total), out)
        library, device = dispatch.home_of("input", first)
        repeats, output_size = library.upload(counts, device) if library else counts, total
    if input is None:
        return run(_INDICES, (repeats,), (dim, output_size), out)
    return run(_BY_COUNTS, (input, repeats), (dim, output_size), out)


def sum_repeats(repeated: Any, counts: Any, length: int) -> Any:
    """The gradient, for the torch layer."""
    return run(_GRADIENT, (repeated, counts), (length,), None)


def _layout(name: str, array: Any) -> Any:
    library, _ = dispatch.home_of(name, array)
    return (
        foreign.borrow(name, array, library).layout
        if foreign.is_on_device(array) and library
        else host.as_array(name, array)
    )


def _length(input: Any, counts: Any, dim: Any) -> int:
    """How many elements there are to repeat. Checks that the counts suit them."""
    if input is None:
        reference.counts_for(counts, None)
        return int(counts.shape[0])
    layout = _layout("input", input)
    length = reference.length_along(layout, reference.chosen_axis(layout, dim))
    reference.counts_for(counts, length)
    return length


def _size_from_device(input: Any, repeats: Any, dim: Any) -> int:
    """Sums the counts on the device, and waits for that."""
    counts = _layout("repeats", repeats)
    length = _length(input, counts, dim)
    library, device = dispatch.home_of("repeats", repeats)
    assert library is not None
    with gpus.device_at(device).current():
        stream = library.stream(device)
        if captures.is_capturing(stream):
            raise ArgumentValueError(
                "to be captured in a CUDA graph, repeat_interleave with an array of counts needs output_size"
            )
        token = inspector.set(None)  # even `explain` needs the size
        try:
            run(_SUM, (repeats,), (), None)
        finally:
            inspector.reset(token)
        with captures.outside():
            gpus.wait_for(stream)
        total = mailbox.mapped().answer.value
    if total == plan.SATURATED:
        raise ArgumentValueError("repeat_interleave: repeats must not be negative, and their sum must be below 2**62")
    return total * length if counts.size == 1 else total
