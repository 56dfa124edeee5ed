"""A planned call: what to allocate and which kernels to launch."""

import contextlib
import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import checks
from .array import Array, dense_strides
from .errors import ArgumentValueError
from .gpu import Gpu
from .op import Result
from .params import INT32_MAX, Address, ParameterType, Pointer, TensorMap, round_up, type_of
from .types import Config

# A call's buffers are these two, then its operands, then its results.
WORKSPACE, ERROR_FLAG, FIRST_OPERAND = 0, 1, 2

# The error flag is mapped host memory of the calling thread: a fault's number, then a word for an answer.
ERROR_FLAG_BYTES = 16
_WORTH_SPREADING_US = 6  # a shorter call gains more from starting beside the one before it


class FaultCode(enum.IntEnum):
    """Bad data that only a kernel can find."""

    UNPOOL1D_INDEX = 1
    UNPOOL2D_INDEX = 2
    UNPOOL3D_INDEX = 3
    REPEAT_COUNTS = 4


FAULT_MESSAGES = {
    FaultCode.UNPOOL1D_INDEX: "max_unpool1d: an index lies outside the output's plane",
    FaultCode.UNPOOL2D_INDEX: "max_unpool2d: an index lies outside the output's plane",
    FaultCode.UNPOOL3D_INDEX: "max_unpool3d: an index lies outside the output's plane",
    FaultCode.REPEAT_COUNTS: "repeat_interleave: repeats has a negative count, or its sum is not output_size",
}


class Fault(NamedTuple):
    """A kernel reports bad data with `fault.flag[0] = fault.number`."""

    flag: Pointer
    number: int


class KernelFunction(Protocol):
    """What `cuda.jit` makes."""

    py_func: Callable[..., None]


@dataclass(frozen=True, repr=False)
class Kernel:
    """One compiled variant, which `build` makes from `config`."""

    build: Callable[..., KernelFunction]
    config: Hashable
    threads: int
    min_blocks: int = 0  # for each multiprocessor; caps the registers
    cluster: int = 1
    tensor_maps: int = 0
    signature: tuple[ParameterType, ...] = ()

    @property
    def name(self) -> str:
        return self.build.__name__

    def __repr__(self) -> str:
        """The same in every process, since the disk cache is keyed by it."""
        _, *others = (getattr(self, each.name) for each in fields(self))
        return f"Kernel({self.build.__module__}.{self.name}, {others})"


class Binary(NamedTuple):
    cubin: bytes
    ptx: str
    report: str  # the assembler's, on registers and spills


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    blocks: int
    arguments: tuple[object, ...]
    shared_bytes: int
    tensor_maps: tuple[TensorMap, ...]
    spreads: bool  # see `runtime.launching`
    starts_early: bool = True  # where the GPU can
    # Lists other launches that write the same bits, the best first.
    stand_ins: Callable[[], Iterable["Launch"]] = field(default=tuple, compare=False, repr=False)


class ConfigName(str):
    """Stands for the config with this `str`, where only plain values can travel."""


class Candidate(NamedTuple):
    """One way to do a call. Its config has a `kind`, and a `str` that stays the same between releases."""

    microseconds: float  # an estimate
    config: Any
    workspace_bytes: int = 0


def cheapest_first(options: Iterable[Candidate]) -> list[Candidate]:
    return sorted(options, key=lambda option: option.microseconds)


@dataclass
class Program:
    """Starts empty, and a planner fills it."""

    gpu: Gpu
    first_result: int
    outs: Sequence[Array] = ()
    preferred: Config | None = None  # the config that tuning chose
    lists_losers: bool = True  # or else `options` may lack those that cannot be the cheapest
    algorithm: str = "none"
    config: Any = None
    padding: dict[str, tuple[int, ...]] = field(default_factory=dict)
    results: list[Array] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    workspace_bytes: int = 0
    uses_error_flag: bool = False
    problem: str = ""  # all but the layouts that the best option depends on
    options: Sequence[Candidate] = ()
    is_untuned: bool = False
    is_forced: bool = False  # the caller has named the config
    copies: dict[Hashable, Array] = field(default_factory=dict)  # those in the workspace now, by what they are of
    spares: Callable[[], Iterable[Kernel]] = tuple  # worth building, to stand in for like calls of other sizes
    _scratch_end: int = 0
    _spreads: bool = False
    _follows: bool = False

    def result(self, described: Result) -> Array:
        """The next result: the caller's `out`, or a new array."""
        shape, dtype, order = described
        assert isinstance(dtype, np.dtype)
        checks.fits_in_memory(shape, dtype)
        if self.outs:
            array = self.outs[len(self.results)]
            checks.suits_result(array, shape, dtype)
        else:
            strides = dense_strides(shape, dtype.itemsize, order)
            array = Array(shape, strides, dtype, buffer=self.first_result + len(self.results))
        self.results.append(array)
        return array

    def scratch(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        offset = round_up(self._scratch_end, 256)
        array = Array(tuple(shape), dense_strides(shape, dtype.itemsize), dtype, buffer=WORKSPACE, offset=offset)
        self._scratch_end = offset + array.size * array.itemsize
        self.workspace_bytes = max(self.workspace_bytes, self._scratch_end)
        return array

    @contextlib.contextmanager
    def lending_scratch(self) -> Iterator[None]:
        """Scratch memory taken inside is free again for the launches that follow."""
        before = self._scratch_end, dict(self.copies)
        yield
        self._scratch_end, self.copies = before

    @contextlib.contextmanager
    def following(self, has_chosen: bool) -> Iterator[None]:
        """For a further pass of the same call. It takes the config of the first if it can, and is not tuned."""
        before = self.options, self.config, self.algorithm, self._follows
        self._follows |= has_chosen
        yield
        if has_chosen:
            self.options, self.config, self.algorithm, self._follows = before

    @property
    def followed(self) -> Config | None:
        """The first pass's config, while a further one is being planned."""
        return self.config if self._follows else None

    def choose(self, problem: str, options: Sequence[Candidate], given: Any) -> Any:
        """The caller's config, or else tuning's, or else the first. None if there is nothing to compute."""
        if self._follows:
            same = [option for option in options if str(option.config) == str(self.config)]
            self.options, self.config = options, next((option.config for option in [*same, *options]), None)
            return self.config
        if isinstance(given, ConfigName):
            given = next((option.config for option in options if str(option.config) == given), given)
        if given is not None and not any(type(given) is type(o.config) and given == o.config for o in options):
            raise ArgumentValueError(
                f"config must be one of candidates() for this call, but '{given}' does not suit its GPU, dtypes, "
                f"sizes, layouts, alignment or limits ({problem})"
            )
        self.problem, self.options, self.config = problem, options, given or self.preferred
        self.is_forced = given is not None
        self.is_untuned = self.config is None and len(options) > (1 if self.lists_losers else 0)
        self.config = self.config or (options[0].config if options else None)
        self._spreads = next((o.microseconds for o in options if o.config == self.config), 0) > _WORTH_SPREADING_US
        return self.config

    def fault(self, code: FaultCode) -> Fault:
        self.uses_error_flag = True
        return Fault(Address(ERROR_FLAG, 0, "int32").pointer, code.value)

    def answer(self) -> Address:
        self.uses_error_flag = True
        return Address(ERROR_FLAG, 8, "int64")

    def launch(
        self,
        kernel: Kernel,
        blocks: int,
        *arguments: object,
        shared_bytes: int = 0,
        tensor_maps: tuple[TensorMap, ...] = (),
        starts_early: bool = True,
    ) -> None:
        if blocks > INT32_MAX:
            raise ArgumentValueError(f"the problem needs {blocks} blocks of threads, and the limit is {INT32_MAX}")
        kernel = replace(kernel, signature=tuple(map(type_of, arguments)), tensor_maps=len(tensor_maps))
        self.launches.append(Launch(kernel, blocks, arguments, shared_bytes, tensor_maps, self._spreads, starts_early))

    def allow_stand_ins(self, listed: Callable[[], Iterable[Launch]]) -> None:
        """For the last launch."""
        self.launches[-1] = replace(self.launches[-1], stand_ins=listed)
