"""The `sweep` suite: seeded random problems of every operation, with log-uniform sizes and aspect ratios."""

import itertools
import math
import random
from collections.abc import Iterator

from .case import Problem, window_counts

FLOATS = "float16", "float16", "bfloat16", "float32", "float32", "float64"
MIN_ELEMENTS, MAX_ELEMENTS = 2**16, 2**26
MAX_FLOPS = {"float16": 2e11, "bfloat16": 2e11, "tf32": 1e11, "float32": 2e10, "float64": 2e10}
MAX_TAPS_READ = 2**31  # by a pooling that shares nothing between its windows, as torch's does
MAX_WINDOW = {1: 1024, 2: 64, 3: 12}  # by rank


class Draw(random.Random):
    def between(self, low: float, high: float) -> int:
        return round(low * (high / low) ** self.random())

    def aligned(self, size: int) -> int:
        """Half of all sizes are multiples of 8, as in most models."""
        return size - size % 8 if size > 8 and self.random() < 0.5 else size

    def factors(self, product: float, count: int) -> list[int]:
        shares = [self.expovariate(1) for _ in range(count)]
        return [self.aligned(round(max(product, 1) ** (share / sum(shares)))) for share in shares]

    def elements(self) -> int:
        return self.between(MIN_ELEMENTS, MAX_ELEMENTS)

    def image(self, channels: int, spans: list[int]) -> list[int]:
        """Its sides are equal half of the time, and hold at least one window."""
        pixels = self.elements() / channels
        batch = self.between(1, min(256, max(pixels, 1)))
        sides = self.factors(pixels / batch, len(spans))
        if self.random() < 0.5:
            sides = [self.aligned(round(math.prod(sides) ** (1 / len(sides))))] * len(sides)
        return [batch, channels, *map(max, sides, spans)]

    def window(self, rank: int, usual: tuple[int, ...], dilates: bool) -> tuple[list[int], ...]:
        """Kernel size, stride, padding, dilation and span. Most windows are the same along all axes."""

        def axis() -> tuple[int, ...]:
            kernel = self.choice(usual) if self.random() < 0.6 else self.between(2, MAX_WINDOW[rank])
            stride = self.choice([1, 1, kernel, self.between(1, max(kernel, 2))])
            dilation = self.between(2, 8) if dilates and stride == 1 and self.random() < 0.15 else 1
            return kernel, stride, self.choice([0, (kernel - 1) // 2]), dilation, (kernel - 1) * dilation + 1

        axes = [axis()] * rank if self.random() < 0.7 else [axis() for _ in range(rank)]
        return tuple(map(list, zip(*axes, strict=True)))

    def layout(self) -> str:
        return self.choice(["contiguous", "channels_last"])


def _fits(*shapes: list[int]) -> bool:
    return MIN_ELEMENTS <= max(map(math.prod, shapes)) <= MAX_ELEMENTS


def _conv(draw: Draw, op: str, dtype: str, rank: int) -> Problem | None:
    kernel, stride, padding, dilation, spans = draw.window(rank, (1, 3, 3, 3, 5, 7), True)
    ins, outs, many = (draw.aligned(draw.between(1, 1024)) for _ in range(3))
    few = draw.between(2, 32)
    groups, ins, outs = draw.choice([(1, ins, outs)] * 3 + [(many, 1, 1), (draw.between(2, 32), few, few)])
    image, weight = draw.image(groups * ins, spans), [groups * outs, ins, *kernel]
    counts = window_counts(image[2:], kernel, stride, padding, dilation)
    output, flops = [image[0], groups * outs, *counts], 2 * image[0] * math.prod(counts) * math.prod(weight)
    spec = {"input": image, "weight": weight, "stride": stride, "padding": padding, "dilation": dilation}
    if "fold" in op:
        fits = _fits(image, [*image[:2], *kernel, *counts])
        return Problem(op, dtype, "contiguous" if op == "fold" else draw.layout(), spec) if fits else None
    spec["input"] = output if "transpose" in op else image
    # cuDNN may pad the channels to 8, and multiply the zeros between a strided gradient's elements.
    waste = max(8 / ins, 1) * max(8 / outs, 1) * (math.prod(stride) if "input" in op or "transpose" in op else 1)
    fits = _fits(image, weight, output) and flops * max(waste / 10, 1) <= MAX_FLOPS[dtype]
    return Problem(op, dtype, draw.layout(), {**spec, "groups": groups}) if fits else None


def _gemm(draw: Draw, op: str, dtype: str, rank: int) -> Problem | None:
    batch = draw.between(2, 2**20) if draw.random() < 0.35 else 1
    longest = draw.choice([2**13, 2**13, 2**24])
    m, n, k = (draw.aligned(draw.between(1, longest)) for _ in range(3))
    fits = _fits([batch, m, k], [batch, k, n], [batch, m, n]) and 2 * batch * m * n * k <= MAX_FLOPS[dtype]
    return Problem(op, dtype, draw.choice(["nn", "nn", "nt", "nt", "tn", "tt"]), [batch, m, n, k]) if fits else None


def _pool(draw: Draw, op: str, dtype: str, rank: int) -> Problem | None:
    kernel, stride, padding, dilation, spans = draw.window(rank, (2, 2, 3, 3, 5), op.startswith("max_pool"))
    image = draw.image(draw.aligned(draw.between(1, 2048)), spans)
    if "adaptive" in op:
        sizes = [1] * rank if draw.random() < 0.3 else [draw.between(1, size) for size in image[2:]]
        sizes = [min(n, (2**31 - 1) // size) for n, size in zip(sizes, image[2:], strict=True)]  # or torch overflows
        return Problem(op, dtype, draw.layout(), {"input": image, "output_size": sizes}) if _fits(image) else None
    stride = kernel if "unpool" in op else stride
    ceil_mode = "unpool" not in op and draw.random() < 0.1
    taps = math.prod([*image[:2], *kernel, *window_counts(image[2:], kernel, stride, padding, dilation)])
    spec = {"input": image, "kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    fits = _fits(image) and taps <= MAX_TAPS_READ
    return Problem(op, dtype, draw.layout(), {**spec, "ceil_mode": ceil_mode}) if fits else None


def _repeat(draw: Draw, op: str, dtype: str, rank: int) -> Problem | None:
    count = draw.between(2, draw.choice([16, 2**16]))
    shape, dim = draw.factors(draw.elements() / count, rank), draw.randrange(rank)
    is_array = shape[dim] >= 8 and draw.random() < 0.4
    spec = {"input": shape, "repeats": f"uniform 0..{2 * count}" if is_array else count, "dim": dim}
    layout = "transposed" if rank > 1 and "backward" not in op and draw.random() < 0.2 else "contiguous"
    return Problem(op, dtype, layout, spec) if _fits([count, *shape]) else None


# How often each operation comes up in a round.
_MIX = {
    _conv: {"conv{N}d": 6, "conv{N}d_input": 4, "conv{N}d_weight": 4, "conv_transpose{N}d": 3}
    | {"conv{N}d_fused": 1, "conv{N}d_bias": 1, "unfold": 1, "fold": 1},
    _gemm: {"mm": 8, "addmm": 3, "addmm_gelu": 1},
    _pool: {"max_pool{N}d": 2, "max_pool{N}d_with_indices": 2, "max_pool{N}d_backward": 2, "max_unpool{N}d": 1}
    | {"avg_pool{N}d": 2, "avg_pool{N}d_backward": 2, "adaptive_avg_pool{N}d": 2, "adaptive_avg_pool{N}d_backward": 1},
    _repeat: {"repeat_interleave": 2, "repeat_interleave_backward": 1},
}


def _endless(seed: int) -> Iterator[Problem]:
    draw = Draw(seed)
    ops = [(make, op) for make, mix in _MIX.items() for op, times in mix.items() for _ in range(times)]
    while True:
        for make, op in draw.sample(ops, len(ops)):
            extra = ("tf32",) if "conv" in op or "mm" in op else ("uint8", "int64") * (op == "repeat_interleave")
            dtype, rank = draw.choice(FLOATS + extra), 2 if "fold" in op else draw.choice([1, 2, 2, 3])
            # Only the sizes are drawn again, so that the limits favour no operation, dtype or rank.
            yield next(filter(None, (make(draw, op, dtype, rank) for _ in itertools.count())))


def problems(seed: int, count: int) -> list[Problem]:
    """A longer sweep begins with the shorter one of its seed."""
    return list(itertools.islice(_endless(seed), count))
