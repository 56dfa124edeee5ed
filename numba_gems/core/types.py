"""The types of the public functions' arguments."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, NotRequired, Protocol, SupportsFloat, SupportsIndex, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from .dtypes import ComplexName, ElementType, FloatName, IndexName, IntegerName

Shape: TypeAlias = tuple[int, ...]


class HasShape(Protocol):
    @property
    def shape(self) -> object: ...


class CudaArrayInterface(TypedDict):
    shape: Shape
    typestr: str
    data: tuple[int | None, bool]  # the address, and whether it is read-only
    strides: NotRequired[Shape | None]
    stream: NotRequired[int | None]
    mask: NotRequired[object]


class HasCudaInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> Mapping[str, object]: ...


class HasDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


class TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


class Config(Protocol):
    """One of `candidates()`. Its `str` names it in the tuning file, and so stays the same between releases."""

    @property
    def kind(self) -> Hashable:
        """Shared by the configs that one cost model estimates."""


AnyArray: TypeAlias = HasShape | HasCudaInterface | HasDLPack
Nested: TypeAlias = Sequence["complex | AnyArray | Nested"]
ArrayLike: TypeAlias = AnyArray | Nested
# The type of a call's first operand and of its result. Nested lists give NumPy arrays.
ArrayT = TypeVar("ArrayT", bound=AnyArray, default=NDArray[Any])

Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]  # one for all axes, or one for each
Padding: TypeAlias = SupportsIndex | Sequence[Ints]  # an axis may have a (before, after) pair
PaddingName = Literal["valid", "same"]
OutputSize: TypeAlias = SupportsIndex | Sequence[SupportsIndex | None]
DataFormat = Literal["channels_first", "channels_last"]
Precision = Literal["ieee", "tf32", "bf16x6"]
Algorithm = Literal["auto", "direct", "im2col", "implicit_gemm"]
Pad: TypeAlias = bool | Literal["auto"]
FloatType: TypeAlias = FloatName | np.dtype | type | TorchDType
IndexType: TypeAlias = IndexName | np.dtype | type | TorchDType
InexactType: TypeAlias = FloatType | ComplexName
NumberType: TypeAlias = InexactType | IntegerName
OutputLike: TypeAlias = AnyArray | str | np.dtype | type | TorchDType  # of `ndimage`: an array, or its dtype
ConvolveMode = Literal["full", "valid", "same"]
Method = Literal["direct", "fft", "auto"]
ModeName = Literal["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]
Scalar: TypeAlias = SupportsFloat
Scale: TypeAlias = Scalar | complex
ActivationName = Literal["relu", "gelu", "silu", "sigmoid", "tanh", "hardswish", "leaky_relu"]
ActivationLike: TypeAlias = (
    ActivationName
    | tuple[Literal["leaky_relu"], Scalar]
    | tuple[Literal["clamp"], Scalar | None, Scalar | None]
    | Callable[[float], float]
)


class Shaped(Protocol):
    """An operand as a parser sees it. Strides are only compared with each other, so any unit will do."""

    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Shape: ...
    @property
    def dtype(self) -> ElementType: ...


OperandT = TypeVar("OperandT", bound=Shaped)
