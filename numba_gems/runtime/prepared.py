"""A planned call with its kernels loaded and its parameters packed. Running it allocates and launches.

The native code runs a warm one by its `plan` alone. It calls these classes where the context or an overlap needs care.
"""

import functools
from collections.abc import Sequence
from typing import Any

from numba_gems.core.program import Program

from . import captures, error_flag, foreign, gpus, native
from .call import Call
from .launching import packed
from .libraries import Library
from .native.records import Overlap


def _error_flag_address() -> int:
    return error_flag.mapped().address


class Prepared(native.Planned):
    """A program with its kernels loaded, for one library on one device."""

    def __init__(self, call: Call, program: Program, library: Library, device: gpus.Device) -> None:
        self.call, self.device, self.is_untuned = call, device, program.is_untuned
        self.stream = functools.partial(library.stream, device.index)
        self.neighbours = call.neighbours() if program.outs else []
        allocators = [library.allocator(result, device.index) for result in ([] if program.outs else program.results)]
        first, second = [*allocators, None, None][:2]
        size = program.workspace_bytes
        with device.primary(), captures.outside():
            launches = tuple([packed(launch, device) for launch in program.launches])
        super().__init__(
            [Overlap(pair.array.buffer, pair.out.buffer, pair.lower, pair.upper) for pair in self.neighbours],
            is_untuned=self.is_untuned,
            context=device.context,
            launches=launches,
            first_result=program.first_result,
            address_of=library.address,
            allocate_first=first,
            allocate_second=second,
            allocate_workspace=library.workspace_allocator(size, device.index) if size else None,
            workspace_address_of=library.workspace_address,
            get_error_flag=_error_flag_address if program.uses_error_flag else None,
            get_stream=self.stream,
        )

    def __call__(self, addresses: list[int], borrowed: Sequence[foreign.Foreign] = ()) -> Any:
        """`addresses` has room for the workspace and the error flag, then the operands' and those of `out`."""
        error, context = gpus.driver.cuCtxGetCurrent()
        if error or (int(context) != self.device.context and not self.device.is_green_context_current()):
            with self.device.current():
                return self(addresses, borrowed)
        for pair in self.neighbours:
            pair.refuse_overlap(addresses)
        if not borrowed:
            return self.start(addresses)
        foreign.wait_for_producers(borrowed, stream := self.stream())
        made = self.start(addresses)
        foreign.hand_back(borrowed, stream)
        return made


class Together(native.Planned):
    """Several programs on the same operands, whose results form a tuple. It may have gaps."""

    def __init__(self, parts: Sequence[Prepared | None]) -> None:
        self.parts, self.is_untuned = parts, any(part.is_untuned for part in parts if part)
        context = next((part.device.context for part in parts if part), 0)
        super().__init__(is_untuned=self.is_untuned, context=context, parts=tuple([x and x.plan for x in parts]))

    def __call__(self, addresses: list[int], borrowed: Sequence[foreign.Foreign] = ()) -> tuple[object, ...]:
        return tuple([part and part(addresses, borrowed) for part in self.parts])
