"""A planned call with its kernels loaded and its parameters packed. Running it allocates and launches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numba_gems.core.program import ERROR_FLAG, WORKSPACE, Program

from . import captures, error_flag, foreign, gpus
from .call import Call
from .launching import launcher
from .libraries import Library


class Prepared:
    """A program with its kernels loaded, for one library on one device."""

    def __init__(self, call: Call, program: Program, library: Library, device: gpus.Device) -> None:
        self.device, self.context, self.address = device, device.context, library.address
        self.stream = functools.partial(library.stream, device.index)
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
        self.uses_error_flag, self.is_untuned = program.uses_error_flag, program.is_untuned
        with device.primary(), captures.outside():
            self.launchers = [launcher(launch, device) for launch in program.launches]

    def __call__(self, addresses: list[int], borrowed: Sequence[foreign.Foreign] = ()) -> Any:
        """`addresses` has room for the workspace and the error flag, then the operands' and those of `out`."""
        error, context = self.current_context()
        if error or (int(context) != self.context and not self.device.is_green_context_current()):
            with self.device.current():
                return self(addresses, borrowed)
        if self.check_overlap:
            self.check_overlap(addresses)
        address, made = self.address, self.allocate() if self.results else ()
        if self.results == 1:
            addresses.append(address(made))
        else:
            addresses += map(address, made)
        if self.allocate_workspace:
            workspace = self.allocate_workspace()
            addresses[WORKSPACE] = address(workspace)
        if self.uses_error_flag:
            addresses[ERROR_FLAG] = error_flag.mapped().address
        stream = self.stream()
        if borrowed:
            foreign.wait_for_producers(borrowed, stream)
        for launch in self.launchers:
            launch(addresses, stream)
        if borrowed:
            foreign.hand_back(borrowed, stream)
        return made


class Together:
    """Several programs on the same operands, whose results form a tuple. It may have gaps."""

    def __init__(self, parts: Sequence[Prepared | None]) -> None:
        self.parts, self.is_untuned = parts, any(part.is_untuned for part in parts if part)

    def __call__(self, addresses: list[int], borrowed: Sequence[foreign.Foreign] = ()) -> tuple[object, ...]:
        return tuple([part and part(addresses.copy(), borrowed) for part in self.parts])
