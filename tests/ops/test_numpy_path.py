"""The NumPy path against the specification, in one piece and in many, and the memory that it takes."""

import contextlib
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.core import chunks
from tests import oracle
from tests.backends import assert_equal, assert_gaps_untouched, assert_same
from tests.ops.pool.test_avg import assert_close, countings, window_of
from tests.strategies import (
    ACTIVATIONS,
    FLOATS,
    arranged,
    conv_cases,
    layouts,
    pool_cases,
    product_cases,
    repeat_cases,
    small_integers,
)

many = settings(max_examples=3 * settings().max_examples)


def in_pieces_of(elements):
    if elements is None:
        return contextlib.nullcontext()
    return mock.patch.multiple(chunks, PIECE=elements, PRODUCT_PIECE=32 * elements)


def check(data, name, *arguments, compare=assert_equal, pieces=(7, 1, 40), **options):
    """Returns the result. Small pieces cut small arrays as the usual ones cut large arrays."""
    expected = getattr(oracle, name)(*arguments, **options)
    if (layout := data.draw(st.none() | layouts)) and not isinstance(expected, tuple):
        options["out"] = arranged(np.full_like(expected, 99), layout)
    with in_pieces_of(data.draw(st.sampled_from([*pieces, None]))):
        compare(getattr(ng, name)(*arguments, **options), expected)
    if "out" in options:
        assert_gaps_untouched(options["out"])
    return expected


@many
@given(pool_cases(), st.data())
def test_max_pooling(case, data):
    name, window, exactly = f"max_pool{case.rank}d", case.window, {"compare": assert_same}
    check(data, name, case.input, **window, **exactly)
    values, indices = check(data, name + "_with_indices", case.input, **window, **exactly)
    random, sizes = np.random.default_rng(case.seed), case.input.shape[-case.rank :]
    values = arranged(small_integers(case.seed, values.shape, values.dtype.name, 100), data.draw(layouts))
    indices += random.choice([0, 0, 0, 0, -100, -1, 1, 7, 2**32], indices.shape)
    check(data, name + "_backward", values, case.input, indices, **window, **exactly)
    if set(window["dilation"]) == {1}:
        arguments = window["kernel_size"], window["stride"], window["padding"], sizes
        check(data, f"max_unpool{case.rank}d", values, indices % np.prod(sizes), *arguments, **exactly)


@many
@given(pool_cases(FLOATS, dilated=False), countings, st.none() | st.integers(1, 7), st.data())
def test_average_pooling(case, counting, output_size, data):
    name = f"{'adaptive_' * bool(output_size)}avg_pool{case.rank}d"
    options = {"compare": assert_close, "pieces": (7, 2)} | ({} if output_size else window_of(case) | counting)
    input = small_integers(case.seed, case.input.shape, case.input.dtype.name)
    input.flat[case.seed % input.size] = data.draw(st.sampled_from([0, np.nan, np.inf]))
    pooled = check(data, name, arranged(input, data.draw(layouts)), *[output_size] * bool(output_size), **options)
    check(data, name + "_backward", arranged(pooled, data.draw(layouts)), case.input, **options)


@many
@given(repeat_cases(), st.data())
def test_repeat_interleave(arguments, data):
    check(data, "repeat_interleave", *arguments, compare=assert_same)


@many
@given(product_cases(), st.none() | st.sampled_from(FLOATS), st.data())
def test_products(case, out_dtype, data):
    name, arrays, options = case
    check(data, name, *arrays, **options, out_dtype=out_dtype)


@pytest.mark.parametrize("computes", ["output", "image", "weight"])
@many
@given(conv_cases(), st.sampled_from(ACTIVATIONS), st.none() | layouts, st.data())
def test_convolution(computes, case, activation, residual_layout, data):
    like, (name, arguments) = getattr(case, computes), case.call(computes)
    options = case.window | {"activation": activation, "alpha": -2, "beta": 0.5}
    if residual_layout:
        options["residual"] = arranged(small_integers(case.seed, like.shape, like.dtype.name), residual_layout)
    if computes == "output":
        options["bias"] = small_integers(case.seed, like.shape[1], "float32")
    check(data, name, *arguments, **options, pieces=(40, 200))


@given(conv_cases(like_torch=True), st.booleans(), st.data())
def test_transposed_convolution_and_convolution_backward(case, transposed, data):
    stride, padding, dilation, groups = case.window.values()
    input, gradient, extras = case.image, case.output, [0] * len(stride)
    if transposed:
        extras = [data.draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation, strict=True)]
        input, padding = case.output, [0] * len(stride)
        arguments = input, case.weight, None, stride, padding, extras, groups, dilation
        image = check(data, f"conv_transpose{len(stride)}d", *arguments, pieces=(40, 200))
        gradient = small_integers(case.seed, image.shape, image.dtype.name)
    arguments = gradient, input, case.weight, None, stride, padding, dilation, transposed, extras, groups, [True] * 3
    for pair in zip(ng.convolution_backward(*arguments), oracle.convolution_backward(*arguments), strict=True):
        assert_equal(*pair)


@given(conv_cases(["bfloat16", "float64", "uint8"]).filter(lambda case: case.image.ndim == 4), layouts, st.data())
def test_unfold_and_fold(case, layout, data):
    window = {"kernel_size": case.weight.shape[2:], **case.window, "pieces": (7, 40)}
    del window["groups"]
    columns = check(data, "unfold", case.image, **window)
    check(data, "fold", arranged(columns, layout), case.image.shape[2:], **window)


def ones(*shape, dtype="float16"):
    return np.ones(shape, dtype)


def repeated(array, *shape):
    return np.broadcast_to(array, shape)


def pixels(dtype="uint8"):
    return ones(1, 1, 4096, 4096, dtype=dtype)


def pooled(dtype="uint8"):
    return ones(1, 1, 2048, 2048, dtype=dtype)


LARGE_CALLS = {
    "max pooling": lambda: (ng.max_pool2d, pixels(), 3, 1, 1),
    "max pooling with indices": lambda: (ng.max_pool2d_with_indices, pixels(), 2),
    "one large window": lambda: (ng.max_pool2d_with_indices, pixels("float16"), 4096),
    "max pooling's gradient": lambda: (ng.max_pool2d_backward, pooled("float16"), pixels(), pooled("int32"), 2),
    "unpooling": lambda: (ng.max_unpool2d, pooled(), pooled("int32"), 2),
    "average pooling": lambda: (ng.avg_pool2d, pixels("float16"), 2, 1),
    "average pooling's gradient": lambda: (ng.avg_pool2d_backward, pooled("float16"), pixels(), 2),
    "adaptive pooling of a long row": lambda: (ng.adaptive_avg_pool1d, ones(1, 2**23), 2**22 + 1),
    "adaptive pooling's gradient": lambda: (ng.adaptive_avg_pool2d_backward, ones(1, 1, 1, 1), pixels()),
    "adaptive maxima": lambda: (ng.adaptive_max_pool2d_with_indices, pixels(), 300),
    "adaptive maxima's gradient": lambda: (
        ng.adaptive_max_pool2d_backward,
        pooled("float16"),
        pixels(),
        pooled("int32"),
    ),
    "repeating by counts": lambda: (ng.repeat_interleave, pixels(), ones(2**24, dtype="uint8")),
    "counts in the other byte order": lambda: (ng.repeat_interleave, pixels(), repeated(ones(1, dtype=">i8"), 2**24)),
    "repeating a broadcast": lambda: (ng.repeat_interleave, repeated(ones(1), 2**13, 2**13), 0),
    "a broadcast weight": lambda: (ng.bmm, ones(200, 1, 512), repeated(ones(512, 512), 200, 512, 512)),
    "a broadcast row": lambda: (ng.mm, repeated(ones(4096), 4096, 4096), ones(4096, 1)),
    "an outer product": lambda: (ng.addmm, ones(4096), ones(4096, 1), ones(1, 4096)),
    "a long dot product": lambda: (ng.matmul, ones(2**23), ones(2**23)),
    "the other byte order": lambda: (ng.mm, repeated(ones(8192, dtype=">f4"), 4096, 8192), ones(8192, 1)),
    "a filter": lambda: (ng.conv2d, pooled("float32"), ones(1, 1, 3, 3), None, 1, 1),
    "a filter's gradient": lambda: (ng.conv2d_weight, pooled("float32"), (1, 1, 3, 3), pooled("float32"), 1, 1),
    "an image's gradient": lambda: (ng.conv2d_input, (1, 1, 2048, 2048), ones(1, 1, 3, 3), pooled("float32"), 1, 1),
    "a large weight": lambda: (ng.conv2d, ones(1, 1024, 3, 3), ones(1024, 1024, 3, 3)),
    "wide padding": lambda: (ng.conv2d, ones(1, 1, 2, 2), ones(1, 1, 3, 3), None, 1, 10**5, 10**5),
    "unfold": lambda: (ng.unfold, pixels(), 3),
    "fold": lambda: (ng.fold, ones(1, 4, 2**22), 4096, 2, 1, 0, 2),
}


@pytest.mark.parametrize("name", LARGE_CALLS)
def test_temporaries_stay_below_64_mib(name):
    function, *arguments = LARGE_CALLS[name]()
    tracemalloc.start()
    try:
        returned = function(*arguments)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    results = returned if isinstance(returned, tuple) else [returned]
    assert peak - sum(result.nbytes for result in results) <= 2**26


@pytest.mark.parametrize("role", range(3))
def test_an_out_that_is_an_operand_is_not_read_after_it_is_written(role):
    arrays = [small_integers(i, (24, 24), "float64") for i in range(3)]
    expected = oracle.addmm(*arrays)
    with in_pieces_of(4):
        assert_equal(ng.addmm(*arrays, out=arrays[role]), expected)


def test_an_activation_that_fails_leaves_out_alone():
    out = np.zeros((64, 1))
    with in_pieces_of(4), pytest.raises(TypeError, match="activation"):
        ng.mm(np.arange(64.0)[:, None], [[1.0]], activation=lambda x: x if x < 60 else None, out=out)
    assert not out.any()
