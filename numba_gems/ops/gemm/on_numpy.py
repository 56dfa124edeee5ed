"""Matrix products of arrays on the host."""

import numpy as np

from numba_gems.core.errors import ArgumentValueError

from . import numpy_gemm
from .numpy_epilogue import NumpyEpilogue
from .options import MathOptions
from .spec import GemmSpec


def epilogue_of(math: MathOptions, *terms: tuple[np.ndarray | None, complex]) -> NumpyEpilogue:
    """Each term comes with its scale."""
    if math.config is not None:
        raise ArgumentValueError(
            f"config must be None for arrays on the host, where there are no candidates; got {math.config!r}"
        )
    return NumpyEpilogue(
        math.alpha, tuple((term, scale) for term, scale in terms if term is not None), *math.activation
    )


def gemm(spec: GemmSpec[np.ndarray], result: np.ndarray) -> None:
    b = spec.b.T if spec.variant.transposes_b else spec.b
    numpy_gemm.matmul(spec.a, b, epilogue_of(spec.math, (spec.addend, spec.math.beta)), result)
