"""The matrix products."""

from numba_gems.core.types import ActivationLike, ArrayLike, ArrayT, Config, InexactType, Nested, Pad, Precision, Scale
from numba_gems.ops.gemm import ADDMM, BADDBMM, BMM, LINEAR, MATMUL, MM

from .dispatching import call


def mm(
    input: ArrayT | Nested,
    mat2: ArrayLike,
    *,
    activation: ActivationLike | None = None,
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    pad: Pad = "auto",
    split_k: int | None = None,
    config: Config | None = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """The product of two matrices, passed through `activation` and rounded once to `out_dtype`.

    `precision="tf32"` lets float32 use the tensor cores with 11 bits of each factor, and `"bf16x6"` with all of them.
    `pad` forces or forbids aligned copies of the operands, `split_k` bounds the parts into which the sums are cut, and
    `config` is one of `candidates()`.

    >>> mm([[1.0, -2.0]], [[3.0, 1.0], [1.0, 1.0]], activation="relu")
    array([[1., 0.]])
    """
    options = 1, 1, activation, precision, out_dtype, pad, split_k, config
    return call(MM, (input, mat2), options, out)


def addmm(
    input: ArrayT | Nested,
    mat1: ArrayLike,
    mat2: ArrayLike,
    *,
    beta: Scale = 1,
    alpha: Scale = 1,
    activation: ActivationLike | None = None,
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    pad: Pad = "auto",
    split_k: int | None = None,
    config: Config | None = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`activation(beta * input + alpha * mat1 @ mat2)`. `input` broadcasts, and is not read if `beta` is 0.

    The other keywords are those of `mm`.

    >>> addmm([100.0, 200.0], [[1.0, 2.0]], np.eye(2), beta=0.5, alpha=-2)
    array([[48., 96.]])
    """
    options = alpha, beta, activation, precision, out_dtype, pad, split_k, config
    return call(ADDMM, (input, mat1, mat2), options, out)


def bmm(
    input: ArrayT | Nested,
    mat2: ArrayLike,
    *,
    activation: ActivationLike | None = None,
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    pad: Pad = "auto",
    split_k: int | None = None,
    config: Config | None = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`mm` for each pair of matrices in two batches of equal size.

    >>> bmm(np.ones((2, 1, 3)), np.ones((2, 3, 1))).ravel()
    array([3., 3.])
    """
    options = 1, 1, activation, precision, out_dtype, pad, split_k, config
    return call(BMM, (input, mat2), options, out)


def baddbmm(
    input: ArrayT | Nested,
    batch1: ArrayLike,
    batch2: ArrayLike,
    *,
    beta: Scale = 1,
    alpha: Scale = 1,
    activation: ActivationLike | None = None,
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    pad: Pad = "auto",
    split_k: int | None = None,
    config: Config | None = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`addmm` for each pair of matrices in two batches of equal size.

    >>> baddbmm([10.0], np.ones((2, 1, 3)), np.ones((2, 3, 1))).ravel()
    array([13., 13.])
    """
    options = alpha, beta, activation, precision, out_dtype, pad, split_k, config
    return call(BADDBMM, (input, batch1, batch2), options, out)


def matmul(
    input: ArrayT | Nested,
    other: ArrayLike,
    *,
    activation: ActivationLike | None = None,
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    pad: Pad = "auto",
    split_k: int | None = None,
    config: Config | None = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`input @ other` by NumPy's rules for vectors and batches, with the keywords of `mm`.

    >>> matmul(np.ones((2, 4, 3)), np.ones(3)).shape
    (2, 4)
    """
    options = 1, 1, activation, precision, out_dtype, pad, split_k, config
    return call(MATMUL, (input, other), options, out)


def linear(
    input: ArrayT | Nested,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: ActivationLike | None = None,
    precision: Precision = "ieee",
    out_dtype: InexactType | None = None,
    pad: Pad = "auto",
    split_k: int | None = None,
    config: Config | None = None,
    out: ArrayLike | None = None,
) -> ArrayT:
    """`activation(input @ weight.T + bias)`, with the keywords of `mm`.

    >>> linear([1.0, 2.0], [[1.0, 1.0], [1.0, -1.0]], [0.5, 0.5], activation=("clamp", 0, 6))
    array([3.5, 0. ])
    """
    options = 1, 1, activation, precision, out_dtype, pad, split_k, config
    return call(LINEAR, (input, weight, bias), options, out)
