"""What a call on the GPU needs the first time: planning, tuning, compiling and loading."""

import contextvars
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

from numba_gems.core.errors import ArgumentError
from numba_gems.core.op import Parts, for_each, parts_of
from numba_gems.core.program import Program

from . import cache, captures, compiling, foreign, gpus, stand_ins, tuning, workers
from .call import Call, Inspection
from .compiling import logger
from .launching import is_loaded
from .libraries import Library
from .prepared import Prepared, Together


class StillCompiling(ArgumentError):
    """For a call that may not wait. Its kernels are being compiled in the background."""


class _Pending(NamedTuple):
    """A call whose kernels the workers have."""

    futures: list[Future[None]]
    stand_in: Prepared | Together | None

    @property
    def is_over(self) -> bool:
        return all(future.done() for future in self.futures)


may_wait = contextvars.ContextVar("may_wait", default=True)  # for the compiler
_MOST_PENDING = 1024
_pending: dict[Hashable, _Pending] = {}  # by the key of the call
gpus.after_fork(_pending.clear)


def refuse_if_compiling(key: Hashable) -> None:
    if not may_wait.get() and (pending := _pending.get(key)) and not (pending.is_over or pending.stand_in):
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
) -> tuple[Prepared | Together, bool]:
    """Also whether these are the planned kernels. If others stand in for them, the next call must ask again."""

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

    def loaded(planned: Parts[_Planned]) -> Prepared | Together:
        prepared = for_each(planned, lambda each: Prepared(each.call, each.program, library, device))
        return Together(prepared) if isinstance(prepared, tuple) else prepared

    def may_stand_in() -> bool:
        """A graph would keep the stand-in for ever."""
        with device.current():
            return not (tuning.active or captures.is_capturing(library.stream(device.index)))

    earlier = _pending.get(key)
    if earlier and earlier.stand_in and not earlier.is_over and may_stand_in():
        return earlier.stand_in, False
    planned = for_each(calls, plan)
    programs = [each.program for each in parts_of(planned)]
    missing = compiling.missing(job for job in compiling.jobs_of(programs) if not is_loaded(job[0], device))
    # What the workers have failed at once, this process compiles, and so raises its error.
    if missing and not earlier and _has_workers():
        others = _with_stand_ins(planned, missing) if may_stand_in() else None
        futures = list(map(compiling.start, missing)) if others or not may_wait.get() else []
        stand_ins.start_spares(programs)
        if futures and not any(future.cancelled() for future in futures):
            if len(_pending) >= _MOST_PENDING:
                _pending.clear()
            pending = _pending[key] = _Pending(futures, loaded(others) if others else None)
            if pending.stand_in:
                logger.debug("other kernels stand in for %s", [kernel.name for kernel, _ in missing])
                return pending.stand_in, False
            refuse_if_compiling(key)
    _pending.pop(key, None)
    compiling.precompile(missing)
    return loaded(planned), True


def _with_stand_ins(planned: Parts[_Planned], missing: list[workers.Job]) -> Parts[_Planned] | None:
    try:
        return for_each(planned, lambda each: _Planned(each.call, stand_ins.in_place_of(missing, each.program)))
    except stand_ins.NoStandIn:
        return None


def _has_workers() -> bool:
    return workers.limit() > 0 and cache.is_writable()


def rehearse(rehearsal: Inspection, key: Hashable, calls: Parts[Call]) -> Parts[Program]:
    """The workers begin on a call's kernels while the program goes on to its next."""
    if key not in rehearsal.programs:
        rehearsal.programs[key] = for_each(calls, tuning.planned)
        for job in compiling.missing(compiling.jobs_of(parts_of(rehearsal.programs[key]))):
            if job not in rehearsal.missing:
                rehearsal.missing.append(job)
                if _has_workers():
                    compiling.start(job)
    return rehearsal.programs[key]


def zeros(program: Program, library: Library, device: gpus.Device) -> object:
    """In place of its results."""
    with device.current():
        results = [library.zeros(layout, device.index) for layout in program.results]
    return results[0] if len(results) == 1 else tuple(results)
