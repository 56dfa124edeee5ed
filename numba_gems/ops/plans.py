"""Asking what a call would do, and waiting for calls to finish."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..runtime import compiling, foreign, gpus, mailbox, tuning
from ..runtime.operation import Call, inspector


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
    config: Any = None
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


def inspected(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    """The call that `function` would hand to the kernels, or None if it would run on the CPU."""
    if not getattr(getattr(function, "func", function), "__module__", "").startswith("numba_gems"):
        raise TypeError(f"function must be one of numba_gems' operations, such as max_pool2d; got {function!r}")
    if ".reference" in getattr(function, "func", function).__module__:
        return None
    token = inspector.set(lambda call: call)
    try:
        return function(*args, **kwargs)
    finally:
        inspector.reset(token)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """What `function(*args, **kwargs)` would do, without running it. Its kernels are compiled.

    >>> explain(max_pool2d, np.zeros((1, 8, 8)), 2).algorithm
    'reference'
    """
    call = inspected(function, args, kwargs)
    if call is None:
        return Plan("reference")
    program = tuning.planned(call)
    kernels = tuple(
        PlannedKernel(
            launch.kernel.name,
            "" if call.gpu.is_simulated else compiling.binary_for(launch.kernel, call.gpu.target).ptx,
        )
        for launch in program.launches
    )
    return Plan(program.algorithm, program.config, program.padding, program.workspace_bytes, kernels)


def candidates(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Any]:
    """Every config that `function(*args, **kwargs)` accepts as `config=`, the most promising first.

    >>> candidates(mm, np.ones((2, 2)), np.ones((2, 2)))  # on the host there is nothing to choose
    []
    """
    call = inspected(function, args, kwargs)
    return [option.config for option in call.plan().options] if call else []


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
    if foreign.in_use:
        foreign.release_finished()
    mailbox.raise_pending_fault()
