"""Replaces launches whose kernels are not built yet by others that write the same bits."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from numba_gems.core.program import Launch, Program

from . import cache, compiling
from .workers import Job

_MOST_LAUNCHES = 32  # of a program; looking for the stand-ins of more would take longer than compiling


class NoStandIn(LookupError):
    pass


def in_place_of(missing: Collection[Job], program: Program) -> Program:
    """`program` without the `missing` kernels. A caller who names a config gets that one."""
    target = program.gpu.target

    def built(launch: Launch) -> Launch:
        if (launch.kernel, target) not in missing:
            return launch
        if not program.is_forced and len(program.launches) <= _MOST_LAUNCHES:
            for other in launch.stand_ins():
                if cache.has(other.kernel, target):
                    return other
        raise NoStandIn

    return replace(program, launches=list(map(built, program.launches)))


def start_spares(programs: Iterable[Program]) -> None:
    """A program that has met one new size will meet more, as a language model does with each token."""
    for job in compiling.missing((kernel, program.gpu.target) for program in programs for kernel in program.spares()):
        compiling.start(job)
