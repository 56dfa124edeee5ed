"""What a call on the GPU needs the first time: planning, tuning, compiling and loading."""

import contextvars
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass

from numba_gems.core.errors import ArgumentError
from numba_gems.core.op import Parts, for_each, parts_of
from numba_gems.core.program import Program

from . import captures, compiling, foreign, gpus, tuning
from .call import Call
from .compiling import logger
from .libraries import Library
from .prepared import Prepared, Together

may_wait = contextvars.ContextVar("may_wait", default=True)  # for the compiler
_compiling: dict[Hashable, list[Future[None]]] = {}  # by the key of a call that would not wait
gpus.after_fork(_compiling.clear)


class StillCompiling(ArgumentError):
    """For a call that may not wait. Its kernels are being compiled in the background."""


def refuse_if_compiling(key: Hashable) -> None:
    if not may_wait.get() and not all(future.done() for future in _compiling.get(key, ())):
        raise StillCompiling("its kernels are still being compiled")


@dataclass(frozen=True)
class _Planned:
    call: Call
    program: Program


def prepare(
    key: Hashable,
    calls: Parts[Call],
    library: Library,
    device: gpus.Device,
    addresses: list[int],
    borrowed: list[foreign.Foreign],
) -> Prepared | Together:
    def plan(call: Call) -> _Planned:
        program = tuning.planned(call)
        if tuning.active and program.is_untuned:
            with device.current(), captures.outside():
                if not captures.is_capturing(stream := library.stream(device.index)):
                    foreign.wait_for_producers(borrowed, stream)
                    program = tuning.tuned(call, program, library, device, addresses)
        shapes = [layout.shape for layout in call.layouts if layout]
        logger.debug("planned %s for %s: %s", program.algorithm, shapes, program.config)
        return _Planned(call, program)

    planned = for_each(calls, plan)
    jobs = [(launch.kernel, device.gpu.target) for each in parts_of(planned) for launch in each.program.launches]
    if not may_wait.get() and key not in _compiling:
        _compiling[key] = list(map(compiling.start, compiling.missing(jobs)))
        refuse_if_compiling(key)
    _compiling.pop(key, None)
    compiling.precompile(jobs)
    prepared = for_each(planned, lambda each: Prepared(each.call, each.program, library, device))
    return Together(prepared) if isinstance(prepared, tuple) else prepared


def zeros(call: Call, library: Library, device: gpus.Device) -> object:
    """In place of the call's results."""
    with device.current():
        results = [library.zeros(layout, device.index) for layout in call.plan().results]
    return results[0] if len(results) == 1 else tuple(results)
