"""Sends a call to where its data is."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from numba_gems.core import checks
from numba_gems.core.array import Array
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.program import MAILBOX, WORKSPACE, Program

from . import captures, foreign, gpus, libraries, mailbox, simulator, tuning
from .launching import launcher
from .libraries import HOST, Library
from .operation import Call, Operation, inspector
from .option_keys import frozen

_MAX_PREPARED = 2048
_PLAIN = frozenset({int, str, type(None)})


class Prepared:
    """A program with its kernels loaded, for one library on one device."""

    def __init__(self, call: Call, program: Program, library: Library, device: gpus.Device) -> None:
        self.library, self.device = library, device
        self.allocate: Callable[[], Any]
        self.check_overlap = call.overlap_check() if program.outs else None
        self.results = 0 if program.outs else len(program.results)
        if self.results == 2:
            one, other = (library.allocator(result, device.index) for result in program.results)
            self.allocate = library.joint_allocator(*program.results) or (lambda: (one(), other()))
        elif self.results:
            self.allocate = library.allocator(program.results[0], device.index)
        self.current_context = gpus.driver.cuCtxGetCurrent
        size = program.workspace_bytes
        self.allocate_workspace = library.workspace_allocator(size, device.index) if size else None
        self.uses_mailbox, self.is_untuned = program.uses_mailbox, program.is_untuned
        with device.primary(), captures.outside():
            self.launchers = [launcher(launch, device) for launch in program.launches]

    def __call__(self, addresses: list[int], borrowed: Sequence[foreign.Foreign] = ()) -> Any:
        """`addresses` has room for the workspace and the mailbox, then the operands' and those of `out`."""
        error, context = self.current_context()
        if error or (int(context) != self.device.context and not self.device.is_green_context_current()):
            with self.device.current():
                return self(addresses, borrowed)
        if self.check_overlap:
            self.check_overlap(addresses)
        address, made = self.library.address, self.allocate() if self.results else ()
        if self.results == 1:
            addresses.append(address(made))
        else:
            addresses += map(address, made)
        if self.allocate_workspace:
            workspace = self.allocate_workspace()
            addresses[WORKSPACE] = address(workspace)
        if self.uses_mailbox:
            addresses[MAILBOX] = mailbox.mapped().address
        stream = self.library.stream(self.device.index)
        if borrowed:
            foreign.wait_for_producers(borrowed, stream)
        for launch in self.launchers:
            launch(addresses, stream)
        if borrowed:
            foreign.hand_back(borrowed, stream)
        return made


class Run(NamedTuple):
    prepared: Prepared
    operands: tuple[Any, ...]
    made: Any


class _Trace(threading.local):
    """What `run` has run, while `ops.shortcuts` looks on."""

    runs: list[Run] | None = None


prepared_calls: dict[Hashable, Any] = {}  # and the shortcuts to them
trace = _Trace()


def run(operation: Operation, operands: tuple[Any, ...], options: tuple[Any, ...], out: Any, results: int = 1) -> Any:
    """The first operand decides where the call runs and what it returns. Later ones may be None."""
    if mailbox.mine.all:
        mailbox.raise_pending_fault()
    if foreign.in_use:
        foreign.release_finished()
    outs = () if out is None else checks.out_tuple(out, results)
    first = operands[0]
    library = libraries.by_type.get(type(first)) or libraries.library_of(first)
    if library is None:
        library, device = home_of(operation.operands[0], first)
    else:
        device = library.device(first)
    if library is None or device == HOST:
        return _run_on_host(operation, operands, options, outs)

    arrays, addresses, borrowed = [*operands, *outs], [0, 0], []
    start: list[Any] = [
        operation,
        library,
        *[option if type(option) in _PLAIN else frozen(option) for option in options],
    ]
    if (key := library.key([*start], arrays, addresses)) is None:
        arrays = [_borrow(operation, i, array, library) for i, array in enumerate(arrays)]
        addresses = [0, 0, *(array.address if array else 0 for array in arrays)]
        borrowed = [array for array in arrays if array]
        key = *start, *(array and (array.layout, array.device) for array in arrays)

    prepared, inspect = prepared_calls.get(key), inspector.get()
    if prepared is None or inspect or (tuning.active and prepared.is_untuned):
        layouts = tuple(_layout(operation, i, array, library, device) for i, array in enumerate(arrays))
        call = Call(operation, gpus.device_at(device).gpu, layouts, options)
        if inspect:
            return inspect(call)
        if len(prepared_calls) >= _MAX_PREPARED:
            prepared_calls.clear()
        prepared = prepared_calls[key] = _prepare(call, library, gpus.device_at(device), addresses, borrowed)

    made = prepared(addresses, borrowed)
    if trace.runs is not None:
        trace.runs.append(Run(prepared, operands, made))
    if not outs:
        return made
    libraries.mark_written(outs)
    return outs[0] if len(outs) == 1 else outs


def _prepare(
    call: Call, library: Library, device: gpus.Device, addresses: list[int], borrowed: list[foreign.Foreign]
) -> Prepared:
    program = tuning.planned(call)
    if tuning.active and program.is_untuned:
        with device.current(), captures.outside():
            if not captures.is_capturing(stream := library.stream(device.index)):
                foreign.wait_for_producers(borrowed, stream)
                program = tuning.tuned(call, program, library, device, addresses)
    return Prepared(call, program, library, device)


def home_of(name: str, array: Any) -> tuple[Library | None, int]:
    """The library that makes the results of a call whose first operand is `array`, and the device."""
    if library := libraries.library_of(array):
        return library, library.device(array)
    if not foreign.is_on_device(array):
        return None, HOST
    cupy = libraries.cupy()
    device = foreign.borrow(name, array, cupy).device
    return cupy, cupy.module.cuda.get_device_id() if device is None else device


def _name(operation: Operation, position: int) -> str:
    return operation.operands[position] if position < len(operation.operands) else "out"


def _borrow(operation: Operation, position: int, array: Any, library: Library) -> foreign.Foreign | None:
    if array is None or isinstance(array, foreign.Foreign):
        return array
    return foreign.borrow(_name(operation, position), array, library)


def _layout(operation: Operation, position: int, array: Any, library: Library, device: int) -> Array | None:
    other = _borrow(operation, position, array, library)
    if other is None:
        if position < operation.required or position >= len(operation.operands):
            raise ArgumentTypeError(f"{_name(operation, position)} must be an array, got None")
        return None
    if other.device not in (device, None):
        raise ArgumentValueError(
            f"{_name(operation, position)} is on GPU {other.device}, but {operation.operands[0]} is on GPU {device}"
        )
    return other.layout


def on_host(name: str, array: Any) -> Any:
    """A CPU tensor as a NumPy array, and anything else as it is."""
    return libraries.torch().to_numpy(libraries.torch().plain(name, array)) if libraries.library_of(array) else array


def _run_on_host(
    operation: Operation, operands: tuple[Any, ...], options: tuple[Any, ...], outs: tuple[Any, ...]
) -> Any:
    arrays = []
    for i, array in enumerate((*operands, *outs)):
        if array is None and i < operation.required:
            raise ArgumentTypeError(f"{_name(operation, i)} must be an array, got None")
        if foreign.is_on_device(array):
            raise ArgumentTypeError(
                f"{_name(operation, i)} is on a GPU, but {operation.operands[0]} is on the host; move one of them"
            )
        arrays.append(on_host(_name(operation, i), array))
    inputs, targets = tuple(arrays[: len(operands)]), tuple(arrays[len(operands) :])
    gives_tensors = libraries.library_of(operands[0]) is not None

    gpu, inspect = None if gives_tensors else simulator.simulated_gpu.get(), inspector.get()
    if gpu:
        made = simulator.run(operation, gpu, inputs, options, targets)
    elif inspect:
        made = inspect(None)
    else:
        made = operation.reference(*inputs, *options, targets[0] if len(targets) == 1 else targets or None)
    if inspect:
        return made
    if outs:
        libraries.mark_written(outs)
        return outs[0] if len(outs) == 1 else outs
    if not gives_tensors:
        return made
    return (
        tuple(map(libraries.torch().from_numpy, made))
        if isinstance(made, tuple)
        else libraries.torch().from_numpy(made)
    )
