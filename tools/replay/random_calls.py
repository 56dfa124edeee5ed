"""Seeded random calls of every operation. One in six has an argument spoiled."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

from .calls import Call, Counts, Operand, Shape, windows

FLOATS = "float16", "float16", "bfloat16", "float32", "float32", "float64"
INTEGERS = "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64"
ODD_LAYOUTS = "transposed", "padded", "sliced", "offset", "flipped"
BAD_VALUES = None, -1, 0, 2.5, True, "wrong", (), (1, 2, 3, 4), 2**31
MOST_ELEMENTS = 2**27


def _square(x: float) -> float:
    return x * x


ACTIVATIONS = "relu", "gelu", "silu", "sigmoid", "tanh", "hardswish", ("leaky_relu", 0.2), ("clamp", 0, 6), _square


class Draw(random.Random):
    def size(self, most: int) -> int:
        """Log-uniform, and aligned half of the time."""
        size = round(most ** self.random())
        return size - size % 8 if size > 8 and self.random() < 0.5 else size

    def layout(self, *usual: str) -> str:
        return self.choice(ODD_LAYOUTS if self.random() < 0.2 else ("contiguous", *usual))

    def each(self, rank: int, *values: int) -> Shape:
        return (self.choice(values),) * rank if self.random() < 0.7 else tuple(self.choices(values, k=rank))

    def keywords(self, **choices: tuple[object, ...]) -> dict[str, object]:
        return {name: self.choice(values) for name, values in choices.items() if self.random() < 0.15}

    def epilogue(self) -> dict[str, object]:
        return self.keywords(activation=ACTIVATIONS, out_dtype=FLOATS, split_k=(1, 2, 7), precision=("tf32",))


def _gemm(draw: Draw) -> Call:
    name, dtype = draw.choice(["mm", "addmm", "bmm", "baddbmm", "matmul", "linear"]), draw.choice(FLOATS)
    m, n, k = (draw.size(6000) * (draw.random() > 0.01) for _ in range(3))
    rank = 0 if name in ("mm", "addmm") else 1 if "bmm" in name else draw.randrange(3)
    stack = tuple(draw.size(12) for _ in range(rank))
    rights: dict[str, list[Shape]] = {"linear": [(n, k)], "matmul": [(k,), (k, n), (*stack, k, n)]}
    left = Operand((*stack, m, k), dtype, draw.layout("transposed"))
    other = draw.choice(FLOATS + INTEGERS) if draw.random() < 0.1 else dtype
    right = Operand(
        draw.choice(rights.get(name, [(*stack, k, n)])), other, draw.layout("transposed", *["broadcast"] * rank)
    )
    keywords = draw.epilogue() | draw.keywords(pad=(True, False))
    if name != "matmul" and other == dtype and "out_dtype" not in keywords:
        keywords |= draw.keywords(out=(Operand((*stack, m, n), dtype, draw.layout("transposed")),))
    if "add" in name:
        addend = Operand(draw.choice([(n,), (m, 1), (*stack, m, n)]), draw.choice([dtype, "float32"]), draw.layout())
        return Call(name, addend, left, right, **keywords, **draw.keywords(alpha=(0.5, -2), beta=(0, 0.25)))
    return Call(name, left, right, *[Operand((n,), dtype)] * (name == "linear" and draw.random() < 0.7), **keywords)


class Images:
    """Makes a call's operands in one dtype, data format and layout."""

    def __init__(self, draw: Draw, dtype: str) -> None:
        self.dtype, self.is_last = dtype, draw.random() < 0.15
        self.layout = draw.layout() if self.is_last else draw.layout("channels_last")
        self.keywords: dict[str, object] = {"data_format": "channels_last"} if self.is_last else {}

    def __call__(self, shape: Shape, dtype: str = "") -> Operand:
        return Operand((shape[0], *shape[2:], shape[1]) if self.is_last else shape, dtype or self.dtype, self.layout)


def _sizes(draw: Draw, kernel: Shape, dilation: Shape) -> Shape:
    return tuple(
        max(draw.size([20000, 300, 40][len(kernel) - 1]), (k - 1) * d + 1)
        for k, d in zip(kernel, dilation, strict=True)
    )


def _conv(draw: Draw) -> Call:
    rank, image = draw.choice([1, 2, 2, 2, 3]), Images(draw, draw.choice(FLOATS))
    kernel, stride = draw.each(rank, *[1, 2, 3, 3, 3, 5, 7][: 11 - 2 * rank]), draw.each(rank, 1, 1, 1, 2, 2, 4 - rank)
    padding, dilation = draw.each(rank, 0, 1, 1, 3), draw.each(rank, 1, 1, 1, 1, 2)
    groups, most = draw.choice([(1, 512), (1, 512), (1, 8), (draw.size(256), 1), (draw.size(32), 16)])
    batch, ins, outs, sizes = draw.size(64), draw.size(most), draw.size(most), _sizes(draw, kernel, dilation)
    counts = windows(sizes, kernel, stride, padding, dilation)
    x, w = image((batch, groups * ins, *sizes)), image((groups * outs, ins, *kernel))
    y, window = image((batch, groups * outs, *counts)), (stride, padding, dilation, groups)
    keywords = image.keywords | draw.keywords(
        algorithm=("direct", "im2col", "implicit_gemm"), workspace_limit=(0, 2**24), precision=("tf32",)
    )
    kind = draw.choice(["", "", "", "_input", "_weight", "_weight", "transpose", "backward", "unfold", "fold"])
    if kind == "backward":
        mask, transposed = tuple(draw.random() < 0.6 for _ in range(3)), draw.random() < 0.3
        axes = zip(sizes, kernel, stride, padding, dilation, strict=True)
        extra = tuple((n + 2 * p - (k - 1) * d - 1) % s * transposed for n, k, s, p, d in axes)
        arrays = (x, y, w, [groups * ins]) if transposed else (y, x, w, [groups * outs])
        return Call("convolution_backward", *arrays, *window[:3], transposed, extra, groups, mask, **keywords)
    if "fold" in kind:
        flat = [(each * 2)[:2] for each in (sizes, kernel, dilation, padding, stride)]
        if kind == "unfold":
            return Call(kind, Operand((batch, ins, *flat[0]), image.dtype, image.layout), *flat[1:])
        shape = batch, ins * math.prod(flat[1]), math.prod((counts * 2)[:2])
        return Call(kind, Operand(shape, image.dtype, draw.layout()), *flat)
    keywords |= draw.epilogue()
    if kind in ("_input", "_weight"):
        operands = (x.shape, w, y) if kind == "_input" else (x, w.shape, y)
        return Call(f"conv{rank}d{kind}", *operands, *window, **keywords)
    bias = draw.choice([None, Operand((groups * (ins if kind else outs),), image.dtype)])
    if kind:
        extra = tuple(map(draw.randrange, stride))
        return Call(f"conv_transpose{rank}d", y, w, bias, stride, padding, extra, groups, dilation, **keywords)
    if draw.random() < 0.15:
        uneven = draw.choice(["same", "valid", [(p, p + 1) for p in padding]])
        return Call(f"conv{rank}d", x, w, bias, stride, uneven, dilation, groups, **keywords)
    keywords |= draw.keywords(residual=(y,), alpha=(0.5,), beta=(0, 2))
    keywords |= draw.keywords(out=(replace(y, dtype=str(keywords.get("out_dtype", y.dtype)), layout=draw.layout()),))
    return Call(f"conv{rank}d", x, w, bias, *window, **keywords)


def _pool(draw: Draw) -> Call:
    kinds = ["max_pool{}d", "max_pool{}d_with_indices", "max_pool{}d_backward", "max_unpool{}d"]
    kinds += [f"{adaptive}avg_pool{{}}d{back}" for adaptive in ("", "adaptive_") for back in ("", "_backward")]
    rank = draw.choice([1, 2, 2, 3])
    name, ceil_mode = draw.choice(kinds).format(rank), draw.random() < 0.2
    is_max, is_backward = name.startswith("max_pool"), "backward" in name
    image = Images(draw, draw.choice(FLOATS + INTEGERS * (is_max and not is_backward)))
    kernel, stride = draw.each(rank, 1, 2, 2, 3, 3, 3, 4, 5, 7, 13), draw.each(rank, 1, 2, 2, 3, 4)
    padding = tuple(draw.choice([0, k // 2]) for k in kernel)
    dilation = draw.each(rank, 1, 1, 1, 2) if is_max else (1,) * rank
    planes, sizes = (draw.size(64), draw.size(512)), _sizes(draw, kernel, dilation)
    counts = windows(sizes, kernel, stride, padding, dilation, ceil_mode=ceil_mode and "unpool" not in name)
    if "adaptive" in name:
        counts = tuple(draw.choice([1, max(n // 2, 1), draw.size(2 * n)]) for n in sizes)
    x, y = image((*planes, *sizes)), image((*planes, *counts))
    indices, keywords = replace(y, dtype=draw.choice(["int64", "int32"])), image.keywords
    if "indices" in name:
        keywords |= {"index_dtype": indices.dtype} | draw.keywords(out=((y, indices),))
    else:
        keywords |= draw.keywords(out=(replace(x if is_backward or "unpool" in name else y, layout=draw.layout()),))
    if "unpool" in name:
        return Call(name, y, indices, kernel, stride, padding, sizes, **keywords)
    if "adaptive" in name:
        return Call(name, *((y, x) if is_backward else (x, counts)), **keywords)
    if is_max:
        arrays = (y, x, indices) if is_backward else (x,)
        return Call(name, *arrays, kernel, stride, padding, dilation, ceil_mode, **keywords)
    keywords |= draw.keywords(count_include_pad=(False,), divisor_override=(3,))
    return Call(name, *((y, x) if is_backward else (x,)), kernel, stride, padding, ceil_mode, **keywords)


def _repeat(draw: Draw) -> Call:
    rank, dtype = draw.randint(1, 4), draw.choice((*FLOATS, *INTEGERS, "bool", "complex128"))
    shape = tuple(draw.size([10**6, 4000, 300, 60][rank - 1]) for _ in range(rank))
    x, dim, each = Operand(shape, dtype, draw.layout("channels_last")), draw.randrange(-rank, rank), draw.size(100)
    counts = Counts(shape[dim], each, draw.choice(INTEGERS))
    return draw.choice(
        [
            Call("repeat_interleave", x, each, draw.choice([dim, None])),
            Call("repeat_interleave", x, counts, dim, **draw.keywords(output_size=(shape[dim] * each,))),
            Call("repeat_interleave", counts),
            Call(
                "sum_repeats", Operand((3, shape[dim] * each, draw.size(64))), draw.choice([counts, None]), shape[dim]
            ),
        ]
    )


def _spoiled(draw: Draw, call: Call) -> Call:
    def spoil(value: object) -> object:
        if not isinstance(value, Operand):
            return draw.choice(BAD_VALUES)
        shapes = value.shape[1:], (*value.shape, 2), tuple(n + 1 for n in value.shape), (0, *value.shape[1:])
        dtypes = "complex64", "int32", "float64"
        return draw.choice([None, replace(value, shape=draw.choice(shapes)), replace(value, dtype=draw.choice(dtypes))])

    values = [*call.args, *call.kwargs.values()]
    place, count = draw.randrange(len(values)), len(call.args)
    values[place] = spoil(values[place])
    return Call(call.name, *values[:count], **dict(zip(call.kwargs, values[count:], strict=True)))


def calls() -> Iterator[Call]:
    for make, count in {_conv: 450, _gemm: 450, _pool: 900, _repeat: 200}.items():
        draw = Draw(make.__name__)
        while count:
            call = make(draw)
            if all(math.prod(each.shape) <= MOST_ELEMENTS for each in call.args if isinstance(each, Operand)):
                count -= 1
                yield _spoiled(draw, call) if draw.random() < 1 / 6 and call.name != "sum_repeats" else call
