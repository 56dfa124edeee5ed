"""The table of element types."""

from typing import Literal, NamedTuple, Protocol

import ml_dtypes
import numpy as np

FloatName = Literal["float16", "bfloat16", "float32", "float64"]
IndexName = Literal["int32", "int64"]


class ElementType(Protocol):
    """What parsers read of an operand's dtype. NumPy's dtypes have it."""

    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def itemsize(self) -> int: ...


class DTypeSpec(NamedTuple):
    numpy: np.dtype
    compute_type: str  # holds an element while a kernel works on it


TABLE = {
    "float16": DTypeSpec(np.dtype(np.float16), "float32"),
    "bfloat16": DTypeSpec(np.dtype(ml_dtypes.bfloat16), "float32"),
    "float32": DTypeSpec(np.dtype(np.float32), "float32"),
    "float64": DTypeSpec(np.dtype(np.float64), "float64"),
    "int8": DTypeSpec(np.dtype(np.int8), "int32"),
    "int16": DTypeSpec(np.dtype(np.int16), "int32"),
    "int32": DTypeSpec(np.dtype(np.int32), "int32"),
    "int64": DTypeSpec(np.dtype(np.int64), "int64"),
    "uint8": DTypeSpec(np.dtype(np.uint8), "int32"),
    "uint16": DTypeSpec(np.dtype(np.uint16), "int32"),
    "uint32": DTypeSpec(np.dtype(np.uint32), "int64"),
    "uint64": DTypeSpec(np.dtype(np.uint64), "uint64"),
}
DTYPES = {name: spec.numpy for name, spec in TABLE.items()}
FLOATS = tuple(name for name, spec in TABLE.items() if spec.compute_type.startswith("float"))


def compute_type(dtype: str) -> str:
    return TABLE[dtype].compute_type
