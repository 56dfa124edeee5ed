"""The hypothesis strategies that all tiers of tests draw from."""

import functools
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from numba_gems.core.dtypes import DTYPES, TABLE

FLOATS = ["float16", "bfloat16", "float32", "float64"]
LAYOUTS = ["contiguous", "channels_last", "misaligned", "sliced", "reversed", "transposed"]
GUARD = 64  # elements of all ones, which is NaN, on each side of an array

seeds = st.integers(0, 2**32 - 1)
layouts = st.sampled_from(LAYOUTS)


def arranged(values, layout, channel_axis=1):
    """`values` with other strides, inside a buffer of all ones."""
    axes = list(range(values.ndim))
    if layout == "broadcast":
        return np.broadcast_to(arranged(values[(slice(1),) * min(values.ndim, 2)], "contiguous"), values.shape)
    if layout == "channels_last" and values.ndim > channel_axis:
        axes.append(axes.pop(channel_axis))
    elif layout == "transposed":
        axes.reverse()
    shape = [values.shape[axis] * (1 + (layout == "sliced")) + (layout == "sliced") for axis in axes]
    count, start = int(np.prod(shape)), GUARD + (layout == "misaligned")
    buffer = np.full((count + 2 * GUARD + 1) * values.itemsize, 0xFF, np.uint8).view(values.dtype)
    window = {"sliced": slice(1, None, 2), "reversed": slice(None, None, -1)}.get(layout, slice(None))
    view = buffer[start : start + count].reshape(shape)[(*[window] * values.ndim, ...)].transpose(np.argsort(axes))
    view[...] = values
    return view


def small_integers(seed, shape, dtype, bound=3):
    """Values whose sums are exact, so that results can be compared for equality."""
    low = 0 if dtype.startswith("u") else -bound
    draw = functools.partial(np.random.default_rng(seed).integers, low, bound + 1, shape)
    return np.asarray(draw() + 1j * draw() if "complex" in dtype else draw()).astype(DTYPES[dtype])


def awkward_values(seed, shape, dtype):
    """Many ties, with the extremes of the type, both zeros and sometimes NaN."""
    random = np.random.default_rng(seed)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        choices = [limits.min, limits.min, limits.max, limits.max - 1, 0, 1, 2, 3]
    else:
        choices = [-np.inf, -np.inf, -0.0, 0.0, -1, 1.5, 2, np.inf, np.nan]
    choices = np.array(choices, DTYPES[dtype])[: random.integers(2, len(choices) + 1)]
    return choices[random.integers(len(choices), size=shape)]


@dataclass
class PoolCase:
    input: np.ndarray
    window: dict
    seed: int

    @property
    def rank(self):
        return len(self.window["kernel_size"])

    def function(self, module, pattern):
        return getattr(module, pattern.format(self.rank))


@st.composite
def pool_cases(draw, dtypes=tuple(TABLE), layouts=(*LAYOUTS, "broadcast"), like_torch=False, dilated=True):
    """With `like_torch`, only what torch offers and is an oracle for."""
    rank = draw(st.integers(1, 3))
    window = {"kernel_size": [], "stride": [], "padding": [], "dilation": []}
    shape = [draw(st.integers(1, 2)), draw(st.sampled_from([1, 2, 3, 4, 8] if rank < 3 else [1, 2]))]
    for _ in range(rank):
        kernel, dilation = draw(st.integers(1, 5 if rank < 3 else 3)), draw(st.integers(1, 3)) if dilated else 1
        before = draw(st.integers(0, kernel // 2))
        after = before if like_torch else draw(st.integers(0, kernel // 2))
        smallest = max((kernel - 1) * dilation + 1 - before - after, dilation if like_torch else 1)
        shape.append(smallest + draw(st.integers(0, (30, 9, 3)[rank - 1])))
        padding = before if before == after else (before, after)
        for name, value in zip(window, (kernel, draw(st.integers(1, 3)), padding, dilation), strict=True):
            window[name].append(value)
    batched, seed = draw(st.integers(0, 4)) < 4, draw(seeds)
    values = awkward_values(seed, shape[1 - batched :], draw(st.sampled_from(dtypes)))
    input = arranged(values, draw(st.sampled_from(layouts)), int(batched))
    return PoolCase(input, window | {"ceil_mode": draw(st.booleans())}, seed)


@st.composite
def repeat_cases(draw, dtypes=("int8", "float16", "float32", "int64", "complex128")):
    """The positional arguments of repeat_interleave."""
    random = np.random.default_rng(draw(seeds))
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 4, 5, 8, 17, 0]), max_size=3))
    values = random.integers(1, 100, shape).astype(draw(st.sampled_from(dtypes)))
    input = arranged(values, draw(st.sampled_from([*LAYOUTS, "broadcast"]))) if shape else values
    dim = draw(st.none() | st.integers(-len(shape), len(shape) - 1)) if shape else None
    form = draw(st.sampled_from(["counts", "integer", "counts", "indices", "one count"]))
    if form == "integer":
        return input, draw(st.integers(0, 5)), dim
    length = input.size if dim is None else shape[dim]
    counts_shape = draw(st.sampled_from([(), (1,)])) if form == "one count" else (length,)
    counts = random.integers(0, draw(st.sampled_from([4, 2, 12])), counts_shape) * (random.random(counts_shape) < 0.8)
    counts_types = ["int32", "int64"] + ["uint8", "int16"] * (form != "indices")
    counts = arranged(np.asarray(counts, draw(st.sampled_from(counts_types))), draw(layouts))
    return (counts,) if form == "indices" else (input, counts, dim)


ACTIVATIONS = [None, "relu", ("leaky_relu", 0.25), ("clamp", -3, 5)]  # those that keep small integers exact


@st.composite
def product_cases(draw, dtypes=FLOATS, sizes=(1, 2, 5, 8, 16, 17, 33, 40, 0)):
    """A function's name, its arrays and its keywords. The values are small integers."""
    name = draw(st.sampled_from(["mm", "addmm", "bmm", "baddbmm", "matmul", "linear"]))
    rows, columns, depth = (draw(st.sampled_from(sizes)) for _ in range(3))
    stacks = {"mm": [((), ())], "addmm": [((), ())], "linear": [((), ()), ((2, 2), ())]}.get(name, [((2,), (2,))])
    stacks += [((2, 1), (3,)), ((3,), ()), ((), (2,))] * (name == "matmul")
    left, right = draw(st.sampled_from(stacks))
    shapes = [(*left, rows, depth), (columns, depth) if name == "linear" else (*right, depth, columns)]
    if name in ("matmul", "linear") and (vector := draw(st.integers(0, 5))) > 3:
        shapes[vector - 4] = (depth,)
    options = {"activation": draw(st.sampled_from(ACTIVATIONS))}
    if "add" in name:
        shapes.insert(0, draw(st.sampled_from([(columns,), (*left, rows, columns), (rows, 1), (1, columns), (1,), ()])))
        options |= {"alpha": draw(st.sampled_from([1, -2])), "beta": draw(st.sampled_from([1, 0.5, 0]))}
    elif name == "linear" and len(shapes[1]) == 2:
        shapes.append((columns,))
    dtype, seed, arrangements = draw(st.sampled_from(dtypes)), draw(seeds), st.sampled_from([*LAYOUTS, "broadcast"])
    arrays = [arranged(small_integers(seed + i, shape, dtype), draw(arrangements)) for i, shape in enumerate(shapes)]
    return name, arrays, options


@dataclass
class ConvCase:
    """All three arrays of a convolution, of small integers."""

    image: np.ndarray
    weight: np.ndarray
    output: np.ndarray
    window: dict
    seed: int

    def call(self, computes):
        """The name and the positional arguments of the function that computes one array from the other two."""
        name = f"conv{self.weight.ndim - 2}d"
        return {
            "output": (name, (self.image, self.weight)),
            "image": (f"{name}_input", (self.image.shape, self.weight, self.output)),
            "weight": (f"{name}_weight", (self.image, self.weight.shape, self.output)),
        }[computes]


@st.composite
def conv_cases(draw, dtypes=FLOATS, like_torch=False):
    rank, groups = draw(st.sampled_from([2, 1, 2, 3])), draw(st.sampled_from([1, 1, 2, 4]))
    ins, outs = (draw(st.sampled_from([3, 1, 2, 8, 12] if groups * rank < 3 else [1, 2, 4])) for _ in range(2))
    window, sizes, kernel, outputs = {"stride": [], "padding": [], "dilation": []}, [], [], []
    for _ in range(rank):
        taps, stride, dilation = (draw(st.sampled_from(options)) for options in ([3, 1, 2], [1, 2, 4], [1, 1, 2]))
        before = draw(st.sampled_from([1, 0, 3] if rank < 3 else [1, 0]))
        after, span = before if like_torch else draw(st.integers(0, 2)), (taps - 1) * dilation + 1
        sizes.append(max(span - before - after, 1) + draw(st.sampled_from([(15, 7, 0), (3, 5, 0), (1, 0)][rank - 1])))
        kernel.append(taps)
        outputs.append((sizes[-1] + before + after - span) // stride + 1)
        for name, value in zip(window, (stride, before if before == after else (before, after), dilation), strict=True):
            window[name].append(value)
    if not like_torch and draw(st.integers(0, 3)) == 3:
        window["padding"] = "same"
        outputs = [-(-size // stride) for size, stride in zip(sizes, window["stride"], strict=True)]
    batch, seed, dtype = draw(st.integers(1, 2)), draw(seeds), draw(st.sampled_from(dtypes))
    shapes = (batch, groups * ins, *sizes), (groups * outs, ins, *kernel), (batch, groups * outs, *outputs)
    arrangements = st.sampled_from(["channels_last", "contiguous", *LAYOUTS])
    arrays = (arranged(small_integers(seed + i, shape, dtype), draw(arrangements)) for i, shape in enumerate(shapes))
    return ConvCase(*arrays, window | {"groups": groups}, seed)
