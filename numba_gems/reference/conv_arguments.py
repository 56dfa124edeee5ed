"""The arguments of convolution, checked and in one form.

Every pass is about three arrays: an image, a weight, and the output that the weight makes of the image.
It reads two of them and computes the third.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numba_gems.core import checks
from numba_gems.core.errors import ArgumentTypeError, ArgumentValueError
from numba_gems.core.formats import Axes

from . import epilogue
from .pool_arguments import WindowAxis

IMAGE, WEIGHT, OUTPUT = range(3)
ALGORITHMS = ("auto", "direct", "im2col", "implicit_gemm")
Shape = tuple[int, ...]
CountWindows = Callable[[WindowAxis], int]


class Form(NamedTuple):
    names: tuple[str, str]
    roles: tuple[int, int]


FORMS = {
    "conv": Form(("input", "weight"), (IMAGE, WEIGHT)),
    "conv_transpose": Form(("input", "weight"), (OUTPUT, WEIGHT)),
    "conv_input": Form(("weight", "grad_output"), (WEIGHT, OUTPUT)),
    "conv_weight": Form(("input", "grad_output"), (IMAGE, OUTPUT)),
}


class Sliding(NamedTuple):
    """The window's arguments, as the caller gave them."""

    rank: int
    stride: Any
    padding: Any
    dilation: Any
    groups: Any
    output_padding: Any
    data_format: str


class Finish(NamedTuple):
    """The keywords, as the caller gave them."""

    alpha: Any = 1
    beta: Any = 1
    activation: Any = None
    algorithm: Any = "auto"
    precision: Any = "ieee"
    out_dtype: Any = None
    split_k: Any = None
    config: Any = None
    workspace_limit: Any = 2**30


class Pass(NamedTuple):
    """The first three are indexed by role. The array that is computed is None, or gives only its layout."""

    arrays: list[Any]
    shapes: list[Shape]  # standard: (batch, channels, *spatial) or (out, in, *spatial)
    axes: tuple[Axes, Axes, Axes]
    computes: int
    names: dict[int, str]  # of the two that are read
    spatial: list[WindowAxis]
    groups: int
    layout_from: Sequence[Any]

    @property
    def result_shape(self) -> Shape:
        return self.axes[self.computes].callers(self.shapes[self.computes])

    @property
    def operands(self) -> dict[str, Any]:
        return {name: self.arrays[role] for role, name in self.names.items()}


def window_axes(sizes: Shape, kernel: Shape, stride: Any, padding: Any, dilation: Any) -> list[WindowAxis]:
    rank = len(sizes)
    strides, dilations = checks.per_axis("stride", stride, rank), checks.per_axis("dilation", dilation, rank)
    is_same = isinstance(padding, str) and checks.choice("padding, as a string,", padding, ("valid", "same")) == "same"
    pairs = checks.padding_pairs(0 if isinstance(padding, str) else padding, rank)
    axes = []
    for size, taps, step, (before, after), spread in zip(sizes, kernel, strides, pairs, dilations, strict=True):
        if is_same:
            total = max((size - 1) // step * step + (taps - 1) * spread + 1 - size, 0)
            before, after = total // 2, total - total // 2
        axes.append(WindowAxis(size, taps, step, before, after, spread))
    return axes


def _transposed_sizes(windows: Shape, kernel: Shape, sliding: Sliding) -> Shape:
    if isinstance(sliding.padding, str):
        raise ArgumentValueError(f"padding of a transposed convolution must be numbers, got {sliding.padding!r}")
    axes = window_axes(windows, kernel, sliding.stride, sliding.padding, sliding.dilation)
    extras = checks.per_axis("output_padding", sliding.output_padding, sliding.rank, 0)
    if any(extra >= max(axis.stride, axis.dilation) for extra, axis in zip(extras, axes, strict=True)):
        raise ArgumentValueError(f"output_padding must be less than stride or dilation, got {sliding.output_padding!r}")
    return tuple(
        (a.size - 1) * a.stride + (a.kernel - 1) * a.dilation + 1 - a.before - a.after + extra
        for a, extra in zip(axes, extras, strict=True)
    )


def _resolved(given: dict[int, tuple[str, Shape]], transposed: bool, sliding: Sliding, count: CountWindows) -> Any:
    """The three standard shapes, their axes, the window and the groups. A third given shape must fit the others."""
    (name, shape), (weight_name, weight_shape) = given[OUTPUT if transposed else IMAGE], given[WEIGHT]
    both, rank = f"{name} is {shape} and {weight_name} is {weight_shape}", sliding.rank
    axes = Axes.of(name, shape, rank, sliding.data_format)
    weight_axes, groups = Axes(rank, True, axes.channels_last), checks.integer("groups", sliding.groups, 1, 2**31 - 1)
    if len(weight_shape) != rank + 2:
        raise ArgumentValueError(f"{weight_name} must have {rank + 2} axes, but {both}")
    source, weight = axes.standard(shape), weight_axes.standard(weight_shape)
    if 0 in source[2:] + weight[2:]:
        raise ArgumentValueError(f"no spatial axis may be empty, but {both}")
    if weight[0] % groups:
        raise ArgumentValueError(f"groups={groups} must divide the first axis of {weight_name}, but {both}")
    if source[1] != (channels := weight[0] if transposed else weight[1] * groups):
        raise ArgumentValueError(f"with groups={groups}, {name} must have {channels} channels, but {both}")
    sizes = _transposed_sizes(source[2:], weight[2:], sliding) if transposed else source[2:]
    spatial = window_axes(sizes, weight[2:], sliding.stride, sliding.padding, sliding.dilation)
    windows = source[2:] if transposed else tuple(map(count, spatial))
    if min(sizes + windows) < 1:
        fault = "padding must leave some output" if transposed else "the dilated filter must fit into the padded image"
        raise ArgumentValueError(
            f"{fault}, but {both}, with padding={sliding.padding!r} and dilation={sliding.dilation!r}"
        )
    shapes = [(source[0], weight[1] * groups, *sizes), weight, (source[0], weight[0], *windows)]
    third = IMAGE if transposed else OUTPUT
    if third in given and given[third][1] != (expected := axes.callers(shapes[third])):
        raise ArgumentValueError(f"{given[third][0]} must have shape {expected}, since {both}; got {given[third][1]}")
    return shapes, (axes, weight_axes, axes), spatial, groups


def pass_of(name: str, first: Any, second: Any, size: Any, sliding: Sliding, count: CountWindows) -> Pass:
    """`size` is the shape of a gradient. Whoever asks counts windows in their own way."""
    names, roles = FORMS[name]
    computes, arrays = 3 - sum(roles), dict(zip(roles, (first, second), strict=True))
    given = {role: (label, tuple(arrays[role].shape)) for role, label in zip(roles, names, strict=True)}
    if name in ("conv_input", "conv_weight"):
        label = name.removeprefix("conv_") + "_size"
        if not checks.is_sequence(size):
            raise ArgumentTypeError(f"{label} must be a shape, got {size!r}")
        given[computes] = label, tuple(checks.integer(label, n, 0) for n in size)
    shapes, axes, spatial, groups = _resolved(given, name == "conv_transpose", sliding, count)
    read = dict(zip(roles, names, strict=True))
    return Pass([arrays.get(role) for role in range(3)], shapes, axes, computes, read, spatial, groups, (first, second))


def backward_pass_of(
    operands: Sequence[Any], wanted: str, transposed: bool, sliding: Sliding, count: CountWindows
) -> Pass:
    """From grad_output, input and weight. The gradient of `wanted` is laid out as the forward pass's result was."""
    roles = {"grad_output": IMAGE if transposed else OUTPUT, "input": OUTPUT if transposed else IMAGE, "weight": WEIGHT}
    arrays = dict(zip(roles.values(), operands, strict=True))
    given = {role: (label, tuple(arrays[role].shape)) for label, role in roles.items()}
    shapes, axes, spatial, groups = _resolved(given, transposed, sliding, count)
    read = {role: label for label, role in roles.items() if label != wanted}
    return Pass([arrays[role] for role in range(3)], shapes, axes, roles[wanted], read, spatial, groups, operands[1:])


def terms_suit(described: Pass, bias: checks.Shaped | None, residual: checks.Shaped | None) -> None:
    if bias is not None:
        checks.floats("bias", bias)
        checks.has_shape("bias", bias, described.shapes[described.computes][1:2])
    if residual is not None:
        epilogue.addend_for("residual", residual, described.result_shape)


def checked_finish(given: Finish) -> Finish:
    return given._replace(
        alpha=epilogue.scalar("alpha", given.alpha),
        beta=epilogue.scalar("beta", given.beta),
        activation=epilogue.activation_of(given.activation),
        algorithm=checks.choice("algorithm", given.algorithm, ALGORITHMS),
        precision=checks.choice("precision", given.precision, ("ieee", "tf32")),
        split_k=epilogue.most_parts(given.split_k),
        workspace_limit=checks.integer("workspace_limit", given.workspace_limit, 0),
    )
