"""Times several programs for one call, on scratch buffers and a stream of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from numba_gems.core.program import FIRST_OPERAND, WORKSPACE, Program

from . import gpus, native
from .call import Call
from .gpus import checked, driver
from .launching import packed
from .libraries import Library

if TYPE_CHECKING:
    from cuda.bindings.driver import CUgraphExec, CUstream

_ROTATED_BYTES = 2**27  # more than the L2 cache, which would otherwise flatter some programs
_MAX_SETS, _ROUNDS = 16, 3


def _buffer_sets(
    call: Call, programs: Sequence[Program], library: Library, device: int, addresses: list[int], stream: CUstream
) -> tuple[list[list[int]], list[object]]:
    """Sets of addresses, and their owners. The first set reads the caller's operands, and the others copies."""
    owners: list[object] = []

    def allocate(size: int) -> int:
        owners.append(library.workspace_allocator(size + 256, device)())
        return library.workspace_address(owners[-1])

    operands, results = call.layouts[: len(call.op.operands)], programs[0].results
    extents = [array.extent if array else (0, 0) for array in (*operands, *results)]
    count = max(1, min(_MAX_SETS, _ROTATED_BYTES // max(1, sum(high - low for low, high in extents))))
    workspace, sets = allocate(max(program.workspace_bytes for program in programs)), []
    for copy in range(count):
        sets.append(found := [0] * FIRST_OPERAND)
        found[WORKSPACE] = workspace
        for buffer, (low, high) in enumerate(extents, FIRST_OPERAND):
            given, is_operand = addresses[buffer] if buffer < len(addresses) else 0, buffer < programs[0].first_result
            if is_operand and (copy == 0 or low == high):
                found.append(given)
                continue
            found.append(allocate(high - low) + (given + low) % 256 - low)
            if is_operand:
                gpus.wait_for(library.stream(device))  # the allocator may have recycled memory that is still in use
                checked(driver.cuMemcpyDtoDAsync(found[-1] + low, given + low, high - low, stream))
    return sets, owners


def _graph(launches: tuple[bytes, ...], sets: list[list[int]], stream: CUstream) -> CUgraphExec:
    planned = native.Planned(launches=launches, get_stream=lambda: int(stream))
    checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        for addresses in sets:
            planned.start(addresses)
    finally:
        graph = checked(driver.cuStreamEndCapture(stream))
    try:
        return checked(driver.cuGraphInstantiate(graph, 0))
    finally:
        driver.cuGraphDestroy(graph)


def microseconds(
    call: Call, programs: Sequence[Program], library: Library, device: gpus.Device, addresses: list[int]
) -> list[float]:
    """Each program's best of a few rounds. They take turns, so that a drifting clock favours none."""
    with device.current(), contextlib.ExitStack() as cleanup:
        with device.primary():
            launches = [tuple([packed(launch, device) for launch in program.launches]) for program in programs]
        stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        cleanup.callback(driver.cuStreamDestroy, stream)
        sets, owners = _buffer_sets(call, programs, library, device.index, addresses, stream)
        cleanup.callback(owners.clear)
        cleanup.callback(driver.cuStreamSynchronize, stream)
        gpus.wait_for(library.stream(device.index))
        graphs, events = [], []
        for each in launches:
            graphs.append(_graph(each, sets, stream))
            cleanup.callback(driver.cuGraphExecDestroy, graphs[-1])
        for graph in [*graphs * (_ROUNDS + 1), None]:
            events.append(checked(driver.cuEventCreate(0)))
            cleanup.callback(driver.cuEventDestroy, events[-1])
            checked(driver.cuEventRecord(events[-1], stream))
            if graph:
                checked(driver.cuGraphLaunch(graph, stream))
        gpus.wait_for(stream)
        times = [checked(driver.cuEventElapsedTime(*events[i : i + 2])) for i in range(len(graphs), len(events) - 1)]
    return [1e3 * min(times[i :: len(graphs)]) / len(sets) for i in range(len(graphs))]
