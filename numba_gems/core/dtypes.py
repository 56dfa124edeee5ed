"""The table of element types."""

from functools import cache
from typing import Literal, NamedTuple, Protocol

import ml_dtypes
import numpy as np

FloatName = Literal["float16", "bfloat16", "float32", "float64"]
ComplexName = Literal["complex64", "complex128"]
IntegerName = Literal["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
IndexName = Literal["int32", "int64"]


class ElementType(Protocol):
    """What parsers read of an operand's dtype. NumPy's dtypes have it."""

    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def itemsize(self) -> int: ...


class MmaType(NamedTuple):
    """How mma.sync and wgmma multiply a dtype, in PTX's words."""

    k: int  # of one instruction's shape
    operand: str
    accumulator: str


class DTypeSpec(NamedTuple):
    numpy: np.dtype
    ptx: str  # an instruction's type suffix
    compute_type: str  # holds an element while a kernel works on it
    mma: MmaType | None = None
    tensor_map: str | None = None  # its CUtensorMapDataType, if TMA loads it


TABLE = {
    spec.numpy.name: spec
    for spec in (
        DTypeSpec(np.dtype(np.float16), "f16", "float32", MmaType(16, "f16", "f32"), "FLOAT16"),
        DTypeSpec(np.dtype(ml_dtypes.bfloat16), "bf16", "float32", MmaType(16, "bf16", "f32"), "BFLOAT16"),
        DTypeSpec(np.dtype(np.float32), "f32", "float32", MmaType(8, "tf32", "f32"), "TFLOAT32"),  # TMA rounds it
        DTypeSpec(np.dtype(np.float64), "f64", "float64", MmaType(8, "f64", "f64"), "FLOAT64"),
        DTypeSpec(np.dtype(np.int8), "s8", "int32"),
        DTypeSpec(np.dtype(np.int16), "s16", "int32"),
        DTypeSpec(np.dtype(np.int32), "s32", "int32", None, "INT32"),  # float32 that TMA must not round
        DTypeSpec(np.dtype(np.int64), "s64", "int64"),
        DTypeSpec(np.dtype(np.uint8), "u8", "int32"),
        DTypeSpec(np.dtype(np.uint16), "u16", "int32"),
        DTypeSpec(np.dtype(np.uint32), "u32", "int64"),
        DTypeSpec(np.dtype(np.uint64), "u64", "uint64"),
    )
}
COMPLEX = {
    "complex64": "float32",
    "complex128": "float64",
}  # and the type of their parts, which kernels see
DTYPES = {name: spec.numpy for name, spec in TABLE.items()} | {name: np.dtype(name) for name in COMPLEX}
FLOATS = tuple(name for name, spec in TABLE.items() if spec.compute_type.startswith("float"))
HALF_FLOATS = tuple(name for name in FLOATS if DTYPES[name].itemsize == 2)
MMA_TYPES = {name: spec.mma for name, spec in TABLE.items() if spec.mma}


@cache
def name_of(dtype: np.dtype) -> str:
    """For what planning asks often. NumPy takes microseconds to spell a name."""
    return dtype.name


def compute_type(dtype: str) -> str:
    return TABLE[dtype].compute_type


def real_type(dtype: str) -> str:
    return COMPLEX.get(dtype, dtype)


def is_float(dtype: str) -> bool:
    return dtype in FLOATS
