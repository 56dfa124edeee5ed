"""Plans a call with its stored winner, and inside `autotune()` finds that winner."""

from collections import Counter
from collections.abc import Hashable, Sequence

from numba_gems.core.array import Array
from numba_gems.core.program import Candidate, Program
from numba_gems.core.types import Config

from . import compiling, gpus, stopwatch, tuning_cache
from .call import Call
from .libraries import Library
from .progress import bar_type

TRIED = 8
_SAME_KIND_PENALTY = 0.04  # of the estimate, for each cheaper config of the same kind
_MAX_ESTIMATE_RATIO = 2.5  # to the cheapest, of a config that is still worth timing
active: list[object] = []  # an entry for each open `autotune()`, in any thread, since autograd has its own


def _key(call: Call, program: Program) -> str:
    def described(array: Array) -> str:
        return f"{array.dtype.name}{list(array.shape)}{list(array.element_strides)}+{array.misalignment}".replace(
            " ", ""
        )

    return " ".join([program.problem, *(described(array) if array else "-" for array in call.layouts)])


def planned(call: Call) -> Program:
    """With the stored winner, if it is still among the options."""
    program = call.plan(lists_losers=bool(active))
    if program.is_untuned:
        winner = tuning_cache.lookup(call.gpu.name, _key(call, program))
        for option in call.plan().options if winner else ():
            if str(option.config) == winner:
                return call.plan(option.config)
    return program


def shortlist(options: Sequence[Candidate]) -> list[Config]:
    """The cheapest, but few of one kind: estimates rank configs of one kind better than configs of different kinds."""
    seen: Counter[Hashable] = Counter()
    ranked = []
    for option in options:
        ranked.append((option.microseconds * (1 + _SAME_KIND_PENALTY * seen[option.config.kind]), option.config))
        seen[option.config.kind] += 1
    ranked.sort(key=lambda pair: pair[0])
    return [config for time, config in ranked[:TRIED] if time <= _MAX_ESTIMATE_RATIO * ranked[0][0]]


def tuned(call: Call, program: Program, library: Library, device: gpus.Device, addresses: list[int]) -> Program:
    programs = [call.plan(config) for config in shortlist(call.plan().options)]
    if len(programs) > 1:
        jobs = set(compiling.jobs_of(programs))
        name = f"numba_gems: tuning {program.problem.split()[0]}"
        with bar_type()(desc=name, total=len(jobs), unit="kernel", delay=2, leave=False) as progress:
            compiling.precompile(jobs, progress.update)
            times = stopwatch.microseconds(call, programs, library, device, addresses)
        programs = [programs[times.index(min(times))]]
    tuning_cache.keep(call.gpu.name, _key(call, program), str(programs[0].config))
    return programs[0]
