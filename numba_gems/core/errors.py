"""The errors for arguments that we refuse. `enable()` falls back to torch on these alone, so that our bugs surface."""

from numpy.exceptions import AxisError


class ArgumentError(Exception):
    """A call was refused before anything was written."""


class ArgumentValueError(ArgumentError, ValueError):
    """For shapes and values."""


class ArgumentTypeError(ArgumentError, TypeError):
    """For dtypes and kinds of array."""


class ArgumentAxisError(ArgumentError, AxisError):
    """For an axis that an array lacks. As in NumPy, it is both a `ValueError` and an `IndexError`."""


class ArgumentRuntimeError(ArgumentError, RuntimeError):
    """For what SciPy's filters refuse with a `RuntimeError`."""


class OverlapError(ArgumentValueError):
    """For an `out` that shares memory with an operand."""
