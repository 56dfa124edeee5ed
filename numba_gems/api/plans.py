"""Asking what a call would do, and waiting for calls to finish."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from numba_gems.core.errors import ArgumentTypeError
from numba_gems.core.types import Config
from numba_gems.runtime import captures, compiling, error_flag, foreign, gpus, tuning
from numba_gems.runtime.call import Call, Inspection, inspection


class PlannedKernel(NamedTuple):
    name: str
    ptx: str  # empty in the simulator, which compiles nothing

    def __repr__(self) -> str:
        return f"PlannedKernel({self.name!r}, {len(self.ptx.splitlines())} lines of PTX)"


@dataclass(frozen=True)
class Plan:
    """What a call would do. `explain` makes these.

    >>> explain(max_pool1d, np.zeros((1, 8)), 2).workspace_bytes
    0
    """

    algorithm: str
    config: object = None
    padding: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the shape of each operand's aligned copy
    workspace_bytes: int = 0
    kernels: tuple[PlannedKernel, ...] = ()

    def __str__(self) -> str:
        rows = {
            "algorithm": self.algorithm,
            "config": self.config,
            "padding": ", ".join(f"{name} copied to {shape}" for name, shape in self.padding.items()),
            "workspace": f"{self.workspace_bytes:,} bytes",
            "kernels": ", ".join(kernel.name for kernel in self.kernels),
        }
        return "\n".join(f"{name:10} {value or 'none'}" for name, value in rows.items())


def _collected(current: Inspection, program: Callable[[], object]) -> Inspection:
    token = inspection.set(current)
    try:
        program()
    finally:
        inspection.reset(token)
    return current


def inspected(function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> list[Call]:
    """The calls that `function` would hand to the kernels: one for each result made apart, or none on the CPU."""
    module = getattr(getattr(function, "func", function), "__module__", "")
    if not module.startswith("numba_gems"):
        raise ArgumentTypeError(f"function must be one of numba_gems' operations, such as max_pool2d; got {function!r}")
    return _collected(Inspection(is_rehearsal=False), lambda: function(*args, **kwargs)).calls


def explain(function: Callable[..., object], /, *args: object, **kwargs: object) -> Plan:
    """What `function(*args, **kwargs)` would do, without running it. Its kernels are compiled.

    >>> explain(max_pool2d, np.zeros((1, 8, 8)), 2).algorithm
    'reference'
    """
    programs = [tuning.planned(call) for call in inspected(function, args, kwargs)]
    if not programs:
        return Plan("reference")
    gpu = programs[0].gpu
    return Plan(
        ", ".join(dict.fromkeys(program.algorithm for program in programs)),
        programs[0].config if len(programs) == 1 else None,
        {name: shape for program in programs for name, shape in program.padding.items()},
        max(program.workspace_bytes for program in programs),
        tuple(
            PlannedKernel(
                launch.kernel.name, "" if gpu.is_simulated else compiling.binary_for(launch.kernel, gpu.target).ptx
            )
            for program in programs
            for launch in program.launches
        ),
    )


def candidates(function: Callable[..., object], /, *args: object, **kwargs: object) -> list[Config]:
    """Every config that `function(*args, **kwargs)` accepts as `config=`, the most promising first.

    >>> candidates(mm, np.ones((2, 2)), np.ones((2, 2)))  # on the host there is nothing to choose
    []
    """
    calls = inspected(function, args, kwargs)
    return [option.config for option in calls[0].plan().options] if len(calls) == 1 else []


def precompile(function: Callable[..., object], /, *args: object, **kwargs: object) -> int:
    """Calls `function` once to learn its kernels, compiles the missing ones in parallel, and returns their number.

    Meanwhile our operations launch nothing on the GPU: they return zeros and leave `out` alone. Under
    `numba_gems.torch.enable()`, torch's own kernels run.

    >>> precompile(lambda x: max_pool1d(mm(x, x), 2), np.ones((4, 4)))  # on the host there are no kernels
    0
    """
    torch = sys.modules.get("torch")
    # autograd's own threads would not know of the rehearsal.
    with torch.autograd.set_multithreading_enabled(False) if torch else contextlib.nullcontext():
        jobs = _collected(Inspection(is_rehearsal=True), lambda: function(*args, **kwargs)).missing
    compiling.precompile(jobs)
    for job in jobs:
        compiling.binary_for(*job)  # which raises what a worker could not
    return len(jobs)


@contextlib.contextmanager
def autotune() -> Iterator[None]:
    """Inside, in every thread, a call with a new problem times its best candidates. Winners are kept on disk.

    >>> with autotune():
    ...     product = mm(np.ones((2, 2)), np.ones((2, 2)))
    """
    tuning.active.append(entry := object())
    try:
        yield
    finally:
        tuning.active.remove(entry)


def synchronize() -> None:
    """Wait for all work on the GPUs that numba_gems has used, and raise a fault that this thread's calls caused.

    >>> synchronize()
    """
    gpus.wait_for_all_devices()
    captures.release_unused()
    if foreign.in_use:
        foreign.release_finished()
    error_flag.raise_pending_fault()
