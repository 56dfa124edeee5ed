"""The public signatures of the matrix products; see `signatures`."""

from typing import Any

from .signatures import Function, published


def mm(implementation: Function) -> Function:
    def function(
        input: Any,
        mat2: Any,
        *,
        activation: Any = None,
        precision: str = "ieee",
        out_dtype: Any = None,
        pad: bool | str = "auto",
        split_k: int | None = None,
        config: Any = None,
        out: Any = None,
    ) -> Any:
        """The product of two matrices, passed through `activation` and rounded once to `out_dtype`.

        `precision="tf32"` lets float32 use the tensor cores. `pad` forces or forbids aligned copies of the
        operands, `split_k` bounds the parts into which the sums are cut, and `config` is one of `candidates()`.

        >>> mm([[1.0, -2.0]], [[3.0, 1.0], [1.0, 1.0]], activation="relu")
        array([[1., 0.]])
        """
        options = activation, precision, out_dtype, pad, split_k, config
        return implementation("mm", input, mat2, None, 1, 1, *options, out)

    return published(function, implementation, "mm")


def addmm(implementation: Function) -> Function:
    def function(
        input: Any,
        mat1: Any,
        mat2: Any,
        *,
        beta: float = 1,
        alpha: float = 1,
        activation: Any = None,
        precision: str = "ieee",
        out_dtype: Any = None,
        pad: bool | str = "auto",
        split_k: int | None = None,
        config: Any = None,
        out: Any = None,
    ) -> Any:
        """`activation(beta * input + alpha * mat1 @ mat2)`. `input` broadcasts, and is not read if `beta` is 0.

        The other keywords are those of `mm`.

        >>> addmm([100.0, 200.0], [[1.0, 2.0]], np.eye(2), beta=0.5, alpha=-2)
        array([[48., 96.]])
        """
        options = activation, precision, out_dtype, pad, split_k, config
        return implementation("addmm", mat1, mat2, input, beta, alpha, *options, out)

    return published(function, implementation, "addmm")


def bmm(implementation: Function) -> Function:
    def function(
        input: Any,
        mat2: Any,
        *,
        activation: Any = None,
        precision: str = "ieee",
        out_dtype: Any = None,
        pad: bool | str = "auto",
        split_k: int | None = None,
        config: Any = None,
        out: Any = None,
    ) -> Any:
        """`mm` for each pair of matrices in two batches of equal size.

        >>> bmm(np.ones((2, 1, 3)), np.ones((2, 3, 1))).ravel()
        array([3., 3.])
        """
        options = activation, precision, out_dtype, pad, split_k, config
        return implementation("bmm", input, mat2, None, 1, 1, *options, out)

    return published(function, implementation, "bmm")


def baddbmm(implementation: Function) -> Function:
    def function(
        input: Any,
        batch1: Any,
        batch2: Any,
        *,
        beta: float = 1,
        alpha: float = 1,
        activation: Any = None,
        precision: str = "ieee",
        out_dtype: Any = None,
        pad: bool | str = "auto",
        split_k: int | None = None,
        config: Any = None,
        out: Any = None,
    ) -> Any:
        """`addmm` for each pair of matrices in two batches of equal size.

        >>> baddbmm([10.0], np.ones((2, 1, 3)), np.ones((2, 3, 1))).ravel()
        array([13., 13.])
        """
        options = activation, precision, out_dtype, pad, split_k, config
        return implementation("baddbmm", batch1, batch2, input, beta, alpha, *options, out)

    return published(function, implementation, "baddbmm")


def matmul(implementation: Function) -> Function:
    def function(
        input: Any,
        other: Any,
        *,
        activation: Any = None,
        precision: str = "ieee",
        out_dtype: Any = None,
        pad: bool | str = "auto",
        split_k: int | None = None,
        config: Any = None,
        out: Any = None,
    ) -> Any:
        """`input @ other` by NumPy's rules for vectors and batches, with the keywords of `mm`.

        >>> matmul(np.ones((2, 4, 3)), np.ones(3)).shape
        (2, 4)
        """
        options = activation, precision, out_dtype, pad, split_k, config
        return implementation("matmul", input, other, None, 1, 1, *options, out)

    return published(function, implementation, "matmul")


def linear(implementation: Function) -> Function:
    def function(
        input: Any,
        weight: Any,
        bias: Any = None,
        *,
        activation: Any = None,
        precision: str = "ieee",
        out_dtype: Any = None,
        pad: bool | str = "auto",
        split_k: int | None = None,
        config: Any = None,
        out: Any = None,
    ) -> Any:
        """`activation(input @ weight.T + bias)`, with the keywords of `mm`.

        >>> linear([1.0, 2.0], [[1.0, 1.0], [1.0, -1.0]], [0.5, 0.5], activation=("clamp", 0, 6))
        array([3.5, 0. ])
        """
        options = activation, precision, out_dtype, pad, split_k, config
        return implementation("linear", input, weight, bias, 1, 1, *options, out)

    return published(function, implementation, "linear")
