"""The references of convolution, unfold and fold against torch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import numba_gems as ng
from tests import oracle
from tests.backends import assert_equal
from tests.strategies import conv_cases, small_integers

many = settings(max_examples=150)


def tensors(*arrays):
    return [torch.tensor(array.copy(), requires_grad=True) for array in arrays]


def padding_of(case):
    if case.window["padding"] != "same":
        return [(sides, sides) if isinstance(sides, int) else sides for sides in case.window["padding"]]
    size, taps, windows = (np.array(array.shape[2:]) for array in (case.image, case.weight, case.output))
    totals = (windows - 1) * case.window["stride"] + (taps - 1) * case.window["dilation"] + 1 - size
    return [(total // 2, (total + 1) // 2) for total in totals.clip(0)]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(conv_cases(["float64"]), st.sampled_from(["same", "valid"]))
def test_named_padding_against_torch(case, padding):
    name, arguments = case.call("output")
    window = case.window | {"stride": 1, "padding": padding}
    assume(padding == "same" or min(case.image.shape[2:]) >= 5)
    expected = getattr(F, name)(*tensors(*arguments), **window)
    assert_equal(getattr(oracle, name)(*arguments, **window), expected.detach().numpy())


@many
@given(conv_cases(["float64"]))
def test_all_passes_against_autograd(case):
    image, weight = tensors(case.image, case.weight)
    padded = F.pad(image, [side for pair in padding_of(case)[::-1] for side in pair])
    output = getattr(F, case.call("output")[0])(padded, weight, **case.window | {"padding": 0})
    output.backward(torch.tensor(case.output.copy()))
    for computes, expected in {"output": output.detach(), "image": image.grad, "weight": weight.grad}.items():
        name, arguments = case.call(computes)
        assert_equal(getattr(oracle, name)(*arguments, **case.window), expected.numpy())


@many
@given(conv_cases(["float64"], like_torch=True), st.booleans(), st.data())
def test_convolution_and_its_backward_against_aten(case, transposed, data):
    stride, padding, dilation, groups = case.window.values()
    extras = [data.draw(st.integers(0, max(pair) - 1)) * transposed for pair in zip(stride, dilation, strict=True)]
    input, rest = case.output if transposed else case.image, (stride, padding, dilation, transposed, extras, groups)
    bias = small_integers(0, (case.image if transposed else case.output).shape[1], "float64")
    operands = tensors(input, case.weight, bias)
    try:
        expected = torch.convolution(*operands, *rest)
        expected.backward(gradient := torch.tensor(small_integers(1, expected.shape, "float64")))
    except RuntimeError:
        assume(False)
    assume(expected.numel())
    if transposed:
        function = getattr(oracle, f"conv_transpose{len(stride)}d")
        assert_equal(
            function(input, case.weight, bias, stride, padding, extras, groups, dilation), expected.detach().numpy()
        )
    ours = oracle.convolution_backward(gradient.numpy(), input, case.weight, bias.shape, *rest, [True] * 3)
    for result, operand in zip(ours, operands, strict=True):
        assert_equal(result, operand.grad.numpy())


@many
@given(conv_cases(["float64"]), st.sampled_from(["output", "image", "weight"]))
def test_channels_last_shapes(case, computes):
    name, arguments = case.call(computes)
    moved = [np.moveaxis(a, 1, -1) if isinstance(a, np.ndarray) else (a[0], *a[2:], a[1]) for a in arguments]
    result = getattr(ng, name)(*moved, **case.window, data_format="channels_last")
    assert_equal(np.moveaxis(result, -1, 1), getattr(oracle, name)(*arguments, **case.window))
    assert result.flags.c_contiguous


@many
@given(conv_cases(["float64"], like_torch=True).filter(lambda case: case.image.ndim == 4))
def test_unfold_and_fold_against_torch(case):
    window = {"kernel_size": case.weight.shape[2:], **case.window}
    del window["groups"]
    columns = F.unfold(torch.tensor(case.image.copy()), **window)
    assert_equal(oracle.unfold(case.image, **window), columns.numpy())
    sizes = case.image.shape[2:]
    assert_equal(oracle.fold(columns.numpy(), sizes, **window), F.fold(columns, sizes, **window).numpy())
