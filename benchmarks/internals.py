"""All that the benchmarks use of the package's insides: planning with no arrays, compiling ahead, and costs."""

import ast
import contextlib
import functools
import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import NamedTuple
from unittest import mock

from numba_gems.api.plans import inspected
from numba_gems.core.gpu import Gpu as Gpu
from numba_gems.core.program import Kernel as Kernel
from numba_gems.core.types import Config
from numba_gems.ops.repeat import REPEAT_BACKWARD
from numba_gems.runtime import cache, compiling, dispatch, gpus, tuning
from numba_gems.runtime.simulator import simulating

from .case import Case

H100 = Gpu("NVIDIA H100 80GB HBM3", (9, 0), 132, 232448, 3_350_000)  # for planning with no GPU
repeat_backward = functools.partial(dispatch.run, REPEAT_BACKWARD)  # public only through autograd


class Candidate(NamedTuple):
    name: str
    config: Config
    estimate_us: float
    workspace_bytes: int


class Planned:
    """What a case asks of a GPU, found without allocating anything."""

    def __init__(self, case: Case, gpu: Gpu, **keywords: object) -> None:
        stand_ins = [operand.stand_in() for operand in case.operands]
        with simulating(gpu):
            (self._call,) = inspected(case.function, *case.bound(stand_ins, keywords))
        self._untuned = self._call.plan()
        self.launches = len(self._untuned.launches)
        self.candidates = [
            Candidate(str(option.config), option.config, option.microseconds, option.workspace_bytes)
            for option in self._untuned.options
        ]

    def tried_in_tuning(self) -> list[Candidate]:
        names = set(map(str, tuning.shortlist(self._untuned.options)))
        return [candidate for candidate in self.candidates if candidate.name in names]

    def varied(self, count: int) -> list[Candidate]:
        """Promising candidates of many kinds: each earlier one of its kind adds a fifth to an estimate."""
        seen, ranks = Counter[object](), {}
        for option in self._untuned.options:
            ranks[str(option.config)] = option.microseconds * (1 + seen[option.config.kind] / 5)
            seen[option.config.kind] += 1
        return sorted(self.candidates, key=lambda candidate: ranks[candidate.name])[:count]

    def kernels(self, candidates: Iterable[Candidate] = ()) -> set[Kernel]:
        """Those of the untuned plan and of `candidates`."""
        programs = [self._untuned, *(self._call.plan(candidate.config) for candidate in candidates)]
        return {launch.kernel for program in programs for launch in program.launches}


def gpu_at(index: int) -> Gpu:
    return gpus.device_at(index).gpu


def toolchain() -> dict[str, object]:
    return {"driver": gpus.driver_version(), **cache.toolchain_versions()}


def compile_on_all_cores(kernels: Iterable[Kernel], gpu: Gpu, progress: Callable[[], object]) -> None:
    compiling.precompile([(kernel, gpu.target) for kernel in kernels], progress)


class Constant(NamedTuple):
    """A number of a cost model."""

    module: str
    name: str
    key: Hashable = None  # if it is an entry of a table

    def __str__(self) -> str:
        return f"{self.module.removeprefix('numba_gems.ops.')}.{self.name}" + f"[{self.key!r}]" * (self.key is not None)


def _planners() -> list[ModuleType]:
    return [module for name, module in sorted(sys.modules.items()) if name.startswith("numba_gems.ops.")]


def _is_cost(module: ModuleType, name: str) -> bool:
    """Sizes in bytes are facts, and limits are no estimates."""
    has_unit = re.search(r"_(US|CYCLES?|INSTRUCTIONS)(_|$)", name)
    is_given = re.search("_BYTES$|REGISTERS|THREADS|MOST_|OFFERED", name)
    return bool(has_unit or (module.__name__.endswith("costs") and not is_given))


def cost_constants() -> dict[Constant, float]:
    """The positive numbers that the modules named `*costs` assign, and those of any planner that measure time."""
    found = {}
    for module in (module for module in _planners() if ".kernels" not in module.__name__):
        assignments = [node for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.Assign)]
        for name in (n.id for node in assignments for n in ast.walk(node.targets[0]) if isinstance(n, ast.Name)):
            table = value if isinstance(value := getattr(module, name), dict) else {None: value}
            for key, number in table.items():
                if type(number) in (int, float) and number > 0 and _is_cost(module, name):
                    found[Constant(module.__name__, name, key)] = number
    return found


@contextlib.contextmanager
def overridden(values: Mapping[Constant, float]) -> Iterator[None]:
    """Inside, plans use these values."""
    scopes = [vars(module) for module in _planners()]
    caches = [each for scope in scopes for each in scope.values() if hasattr(each, "cache_clear")]
    with contextlib.ExitStack() as undo:
        for (module, name, key), value in values.items():
            present = getattr(sys.modules[module], name)
            if key is not None:
                undo.enter_context(mock.patch.dict(present, {key: value}))
                continue
            for scope in scopes:  # the module's own, and those that import the name
                if scope.get(name) is present and (scope["__name__"] == module or not name.startswith("_")):
                    undo.callback(scope.__setitem__, name, present)
                    scope[name] = value
        for each in caches:
            each.cache_clear()
            undo.callback(each.cache_clear)
        yield
