"""Convolution, its transpose and its gradients."""

from collections.abc import Callable

from numba_gems.core.op import Op, Parsed

from . import on_numpy, plan, spec


def _pass(parse: Callable[..., Parsed], first: str, second: str) -> Op:
    terms = "bias", "residual"
    return Op(
        (first, second, *terms),
        parse,
        plan.conv,
        on_numpy.conv,
        optional=terms,
        in_place="residual",
        autocasts=(first, second),
        reads_conjugates=True,
    )


CONV = _pass(spec.conv, "input", "weight")
CONV_INPUT = _pass(spec.conv_input, "weight", "grad_output")
CONV_WEIGHT = _pass(spec.conv_weight, "input", "grad_output")
CONVOLUTION_BACKWARD = Op(
    ("grad_output", "input", "weight"), spec.convolution_backward, plan.conv, on_numpy.conv, reads_conjugates=True
)
BIAS_GRADIENT = Op(("grad_output",), spec.bias_gradient, plan.conv, on_numpy.conv, reads_conjugates=True)
