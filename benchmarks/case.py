"""What a benchmark case consists of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import ml_dtypes  # noqa: F401  (it teaches NumPy the name "bfloat16")
import numpy as np
import torch
from torch import Tensor

DEVICE = "cuda"
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "tf32": 4e-3, "float32": 1e-4, "float64": 1e-12}
TOLERANCES |= {"bf16x6": 1e-4, "complex64": 1e-4, "complex128": 1e-12, "complex64 bf16x6": 1e-4}

Tensors = Sequence[Tensor]
Shape = tuple[int, ...]
Row = dict[str, Any]
Function = Callable[..., Any]
Ints = int | list[int]  # one for all axes, or one for each
ArrayT = TypeVar("ArrayT")


class Problem(NamedTuple):
    """A case as plain data, as the JSON files hold it."""

    op: str
    dtype: str  # or "tf32", "bf16x6" or "complex64 bf16x6"
    layout: str
    spec: Any  # a product's batch, M, N and K, or else a dict


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def flops_per_term(dtype: str) -> int:
    return 8 if "complex" in dtype else 2


@dataclass(frozen=True)
class Operand:
    shape: Shape
    dtype: str
    layout: str = "contiguous"  # or channels_last, or transposed
    values: np.ndarray | None = None  # in place of random ones

    def _in_memory_order(self, make: Callable[[Shape], ArrayT], move_axis: Callable[..., ArrayT]) -> ArrayT:
        if self.layout == "contiguous":
            return make(self.shape)
        inner = 1 if self.layout == "channels_last" else len(self.shape) - 2
        return move_axis(make((*self.shape[:inner], *self.shape[inner + 1 :], self.shape[inner])), -1, inner)

    def random(self) -> Tensor:
        def make(shape: Shape) -> Tensor:
            tensor = torch.empty(shape, dtype=getattr(torch, self.dtype), device=DEVICE)
            return tensor.normal_() if is_inexact(tensor) else tensor.random_(0, 100)

        if self.values is not None:
            return torch.tensor(self.values, device=DEVICE)
        return self._in_memory_order(make, torch.movedim)

    def stand_in(self) -> np.ndarray:
        """Enough to plan a call with. Its pages are never touched."""
        if self.values is not None:
            return self.values
        return self._in_memory_order(lambda shape: np.empty(shape, self.dtype), np.moveaxis)


@dataclass(frozen=True)
class Case:
    labels: Row
    operands: tuple[Operand, ...]
    function: Function  # ours
    arguments: Callable[..., tuple[object, ...]]  # its positional arguments, from the operands
    torch: Function  # of the operands, like every peer
    keywords: dict[str, object] = field(default_factory=dict)
    keyword_operands: dict[str, int] = field(default_factory=dict)  # the places of those that are passed by name
    fill: Callable[..., Tensors] | None = None  # turns random operands into meaningful ones
    tolerance: float = 0  # as a fraction of the result's largest element
    unread: tuple[int, ...] = ()  # operands that do not count towards the floor
    flops: int = 0
    is_tuned: bool = True
    peers: dict[str, Function] = field(default_factory=dict)  # other ways in torch; the fastest is the best peer
    with_inductor: bool = False  # `torch`, compiled, is a peer too
    forced: dict[str, str] = field(default_factory=dict)  # further columns: our best candidate whose name begins so
    variants: dict[str, dict[str, object]] = field(default_factory=dict)  # further columns: ours with these keywords
    others: dict[str, Function] = field(default_factory=dict)  # further columns: any call on the same tensors
    cupy: Function | None = None  # what CuPy users write today
    problem: Problem = field(default=Problem("", "", "", None))

    def bound(
        self, operands: Sequence[object], keywords: dict[str, object]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        named = {name: operands[place] for name, place in self.keyword_operands.items()}
        return self.arguments(*operands), self.keywords | named | keywords

    def ours(self, *tensors: Tensor, **keywords: object) -> object:
        args, kwargs = self.bound(tensors, keywords)
        return self.function(*args, **kwargs)

    def tensors(self) -> Tensors:
        tensors = [operand.random() for operand in self.operands]
        return self.fill(*tensors) if self.fill else tensors

    def set_torch_precision(self) -> None:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = self.problem.dtype == "tf32"


def relative_error(ours: Tensors, theirs: Tensors) -> float:
    """The largest difference, as a fraction of the largest element. It is infinite for a NaN or a wrong integer."""
    worst = 0.0
    for a, b in zip(ours, theirs, strict=True):
        if a.shape != b.shape or not (is_inexact(a) or torch.equal(a, b)):
            return np.inf
        if is_inexact(a):
            error = (a - b).abs().max().item() / (b.abs().max().item() or 1)
            worst = max(worst, np.inf if np.isnan(error) else error)
    return worst


def storage_and_precision(dtype: str) -> tuple[str, str]:
    stored, _, last = dtype.rpartition(" ")
    return (stored or "float32", last) if last in ("tf32", "bf16x6") else (dtype, "ieee")


def by(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def per_axis(value: int | Sequence[int], rank: int) -> list[int]:
    return [value] * rank if isinstance(value, int) else list(value)


def window_counts(sizes: Sequence[int], *window: int | Sequence[int], ceil_mode: bool = False) -> Shape:
    """The output's sizes, where `window` is the kernel size, stride, padding and dilation."""
    counts = []
    for n, k, s, p, d in zip(sizes, *(per_axis(each, len(sizes)) for each in window), strict=True):
        count = (n + 2 * p - d * (k - 1) - 1 + (s - 1) * ceil_mode) // s + 1
        counts.append(count - (ceil_mode and (count - 1) * s >= n + p))
    return tuple(counts)
