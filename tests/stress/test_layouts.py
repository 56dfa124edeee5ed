"""Random convolutions and products on each family of kernels, where every array has a layout of its own.

Hypothesis favours the simplest draws, and so seldom meets a fault that needs three unusual ones together.
"""

import collections
import math
import os
import random
import re

import numpy as np
import pytest

import numba_gems as ng
from tests import oracle
from tests.backends import assert_equal, assert_gaps_untouched, configs_of
from tests.strategies import ACTIVATIONS, FLOATS, LAYOUTS, arranged, small_integers

EXAMPLES = int(os.environ.get("NUMBA_GEMS_TEST_EXAMPLES", 40))
MOST_MULTIPLICATIONS = 10_000


class Draw(random.Random):
    def layout(self):
        return self.choice([*LAYOUTS, "contiguous", "channels_last", "channels_last"])

    def array(self, shape, dtype):
        layout = self.layout() if self.random() < 0.95 else "broadcast"
        return arranged(small_integers(self.getrandbits(32), shape, dtype, 2), layout)

    def broadcasting(self, shape, dtype):
        return self.array([1 if self.random() < 0.4 else n for n in shape] if self.random() < 0.4 else shape, dtype)

    def axis(self, rank):
        """The size, taps, stride, padding, dilation and number of windows."""
        taps = self.choice([(1, 2, 3, 4, 7, 9, 20), (1, 2, 3, 3, 5, 7), (1, 2, 3)][rank - 1])
        stride, dilation = self.choice([1, 1, 2, 3, taps]), self.choice([1, 1, 1, 2])
        padding, span = self.choice([0, taps // 2, 1]), (taps - 1) * dilation + 1
        size = max(span - 2 * padding, 1) + self.randrange([40, 10, 4][rank - 1])
        size += -size % 8 * (rank < 3 and self.random() < 0.3)
        return size, taps, stride, padding, dilation, (size + 2 * padding - span) // stride + 1


def convolution(draw, dtype):
    """A function's name, its arguments and its keywords."""
    rank, groups, batch = draw.choice([1, 2, 2, 3]), draw.choice([1, 1, 1, 2, 3, 8]), draw.randint(1, 3)
    is_depthwise = groups > 1 and draw.random() < 0.5
    ins, outs = (1 if is_depthwise else draw.choice([1, 2, 3, 4, 5, 6, 8, 9, 16]) for _ in range(2))
    axes = [draw.axis(rank)] * rank if draw.random() < 0.4 else [draw.axis(rank) for _ in range(rank)]
    sizes, taps, stride, padding, dilation, windows = zip(*axes, strict=True)
    shapes = (batch, groups * ins, *sizes), (groups * outs, ins, *taps), (batch, groups * outs, *windows)
    multiplications = batch * math.prod(windows) * math.prod(shapes[1])
    if multiplications > MOST_MULTIPLICATIONS:
        return convolution(draw, dtype)
    image, weight, output = (draw.array(shape, dtype) for shape in shapes)
    name, *arguments = draw.choice(
        [
            ("conv{}d", image, weight, draw.choice([None, draw.array([groups * outs], dtype)])),
            ("conv{}d_input", shapes[0], weight, output),
            ("conv{}d_weight", image, shapes[1], output),
            ("conv_transpose{}d", output, weight, draw.array([groups * ins], dtype)),
        ]
    )
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if "transpose" in name:
        options["output_padding"] = [(n + 2 * p - (k - 1) * d - 1) % s for n, k, s, p, d, _ in axes]
    if draw.random() < 0.7:
        result = getattr(oracle, name.format(rank))(*arguments, **options)
        options["residual"] = draw.broadcasting(result.shape, dtype)
    return name.format(rank), arguments, options


def product(draw, dtype):
    batch = draw.choice([(), (), (2,), (5,)])
    m, n, k = (draw.choice([1, 2, 3, 4, 6, 8, 9, 16, 24, 33, 70, 130]) for _ in range(3))
    if math.prod(batch) * m * n * k > MOST_MULTIPLICATIONS:
        return product(draw, dtype)
    operands = draw.array((*batch, m, k), dtype), draw.array((*batch, k, n), dtype)
    return "baddbmm" if batch else "addmm", [draw.broadcasting((*batch, m, n), dtype), *operands], {}


def one_of_each_family(draw, configs, is_simulated):
    """Among the cheapest. The simulator is slow at the mma.sync loop, whose loads and stores the FMA loop shares."""
    families = collections.defaultdict(list)
    for config, name in zip(configs, map(str, configs), strict=True):
        if not (is_simulated and re.search("(^|, )mma", name)):
            families[re.split(r",| \d", name)[0], bool(re.search("wgmma|by tma", name))].append(config)
    return [draw.choice(found[:8]) for found in families.values()]


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("problem", [convolution, product])
def test_arrays_in_different_layouts(kernels, problem, seed):
    draw = Draw(seed)
    dtype = draw.choice([*FLOATS, "float16", "complex64"])
    name, arguments, options = problem(draw, dtype)
    options |= {"alpha": draw.choice([1, -2]), "beta": draw.choice([1, 0.5]), "split_k": draw.choice([None, None, 2])}
    options |= {"precision": draw.choice(["ieee", "tf32"])}
    if dtype != "complex64":
        options |= {"activation": draw.choice(ACTIVATIONS), "out_dtype": draw.choice([None] * 8 + [*FLOATS])}
    function, expected, layout = getattr(ng, name), getattr(oracle, name)(*arguments, **options), draw.layout()
    configs = configs_of(kernels, function, *arguments, **options, out=arranged(expected, layout))
    for config in one_of_each_family(draw, configs, kernels.name == "simulator") or [None]:
        out = arranged(np.full_like(expected, 99), layout)
        result = kernels.call(function, *arguments, **options, config=config, out=out)
        assert_equal(result, expected)
        assert_gaps_untouched(result)
