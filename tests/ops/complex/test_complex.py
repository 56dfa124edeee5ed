"""Complex types: the specification against torch, and the NumPy path and the kernels against the specification."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_gems as ng
from numba_gems.runtime import host, simulator
from tests import oracle
from tests.backends import assert_equal, assert_gaps_untouched, configs_of
from tests.strategies import arranged, conv_cases, layouts, product_cases, seeds, small_integers

COMPLEX = ["complex64", "complex128"]
scales = st.sampled_from([1, 2 - 1j, -2, 0.5j])
fewer = settings(max_examples=max(settings().max_examples // 2, 3))


def tensor(array):
    return torch.from_numpy(array.copy())


def with_one_real(backend, arrays, data, among):
    """torch's tensors do not promote, so a factor is real only for the other libraries."""
    among = [place for place in among if "torch" not in backend.name]
    real = data.draw(st.sampled_from([None, None, *among]))
    return [array.real if place == real else array for place, array in enumerate(arrays)]


def check(backend, name, arguments, options, out_layout):
    widest = np.result_type(*(each for each in arguments if isinstance(each, np.ndarray)))
    expected = getattr(oracle, name)(*arguments, **options, out_dtype=widest)
    if out_layout:
        options = options | {"out": arranged(np.zeros_like(expected), out_layout)}
    result = backend.call(getattr(ng, name), *arguments, **options)
    assert_equal(result, expected)
    if out_layout:
        assert_gaps_untouched(result)


@given(product_cases(["complex128"]), scales, scales)
def test_reference_products_against_torch(case, alpha, beta):
    name, arrays, _ = case
    options = {"alpha": alpha, "beta": beta} if "add" in name else {}
    expected = (F.linear if name == "linear" else getattr(torch, name))(*map(tensor, arrays), **options)
    assert_equal(getattr(oracle, name)(*arrays, **options), expected.numpy())


@given(conv_cases(["complex128"], like_torch=True))
def test_reference_convolution_against_torch(case):
    """torch's gradients conjugate the other operand, and our passes conjugate nothing."""
    image, weight = (tensor(array).requires_grad_() for array in (case.image, case.weight))
    output = getattr(F, case.call("output")[0])(image, weight, **case.window)
    gradients = torch.autograd.grad(output, (image, weight), tensor(case.output.conj()))
    for computes, expected in zip(("output", "image", "weight"), (output, *map(torch.conj, gradients)), strict=True):
        name, arguments = case.call(computes)
        assert_equal(getattr(oracle, name)(*arguments, **case.window), expected.detach().resolve_conj().numpy())


@fewer
@given(product_cases(COMPLEX, sizes=(5, 1, 2, 8, 17, 0)), scales, scales, st.none() | layouts, st.data())
def test_products(anywhere, case, alpha, beta, out_layout, data):
    name, arrays, _ = case
    arrays = with_one_real(anywhere, arrays, data, range(len(arrays)))
    check(anywhere, name, arrays, {"alpha": alpha, "beta": beta} if "add" in name else {}, out_layout)


@fewer
@given(conv_cases(COMPLEX), st.sampled_from(["output", "image", "weight"]), st.none() | layouts, st.data())
def test_convolution(anywhere, case, computes, out_layout, data):
    name, arguments = case.call(computes)
    factors = [place for place, each in enumerate(arguments) if isinstance(each, np.ndarray)]
    arguments, result = with_one_real(anywhere, arguments, data, factors), getattr(case, computes)
    options = case.window | {"alpha": data.draw(scales), "workspace_limit": data.draw(st.sampled_from([2**30, 0]))}
    if data.draw(st.booleans()):
        options |= {"residual": result, "beta": data.draw(scales)}
    if computes == "output" and data.draw(st.booleans()):
        options["bias"] = small_integers(case.seed, result.shape[1], data.draw(st.sampled_from(["float32", *COMPLEX])))
    check(anywhere, name, arguments, options, out_layout)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "sliced"])
def test_sums_of_windows(anywhere, layout):
    image = arranged(small_integers(0, (2, 3, 4, 4), "complex64"), layout)
    pooled, columns = arranged(image[:, :, 1:3, 1:3], layout), oracle.unfold(image, 3, padding=1)
    for name, arguments in {
        "avg_pool2d": (image, 2),
        "avg_pool2d_backward": (pooled, image, 2),
        "adaptive_avg_pool2d": (image, (1, 2)),
        "adaptive_avg_pool2d_backward": (pooled, image),
        "unfold": (image, 3, 1, 1),
        "fold": (arranged(columns, layout), (4, 4), 3, 1, 1),
    }.items():
        assert_equal(anywhere.call(getattr(ng, name), *arguments), getattr(oracle, name)(*arguments))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_all_three_gradients(anywhere, layout):
    shapes = (2, 2, 2), (2, 3, 5), (2, 3, 3)
    arrays = [arranged(small_integers(i, shape, "complex64"), layout) for i, shape in enumerate(shapes)]
    arguments = *arrays, [2], [2], [0], [1], False, [0], 1, [True] * 3
    results = anywhere.call(ng.convolution_backward, *arguments), oracle.convolution_backward(*arguments)
    for pair in zip(*results, strict=True):
        assert_equal(*pair)


@fewer
@given(conv_cases(["complex128"]), seeds)
def test_the_gradients_are_adjoints(case, seed):
    def random(like):
        return np.random.default_rng([seed, like.size]).normal(size=(*like.shape, 2)).view(complex)[..., 0]

    image, weight, output = map(random, (case.image, case.weight, case.output))
    name = case.call("output")[0]
    forward = np.vdot(output, getattr(ng, name)(image, weight, **case.window))
    to_image = getattr(ng, f"{name}_input")(image.shape, weight.conj(), output, **case.window)
    to_weight = getattr(ng, f"{name}_weight")(image.conj(), weight.shape, output, **case.window)
    np.testing.assert_allclose([np.vdot(to_image, image), np.vdot(to_weight, weight)], forward, 1e-10, 1e-10)


@pytest.mark.parametrize(
    ("transposed", "kernels_named"),
    [("", "combine_parts +"), ("b", "combine_parts +"), ("a", "+ combine_parts")],
)
def test_a_product_with_a_complex_scale_is_one_real_pass(kernels, transposed, kernels_named):
    a, b = (np.zeros((512, 512), "complex64").swapaxes(0, int(name == transposed)) for name in "ab")
    plan = kernels.explain(ng.addmm, a, a, b, alpha=1j, beta=0, split_k=1)
    assert " ".join(each.name if each.name == "combine_parts" else "+" for each in plan.kernels) == kernels_named
    assert plan.workspace_bytes == 2 * a.nbytes


def test_the_larger_factor_is_read_in_place_and_a_real_one_is_never_made_complex(kernels):
    large, small = np.zeros((4096, 256), "complex64"), np.zeros((256, 8), "complex64")
    for factors in (large, small), (small.T.copy(), large.T), (large.real.copy(), small):
        if kernels.name != "torch" or factors[0].dtype == factors[1].dtype:
            assert kernels.explain(ng.mm, *factors, split_k=1).workspace_bytes <= 2 * small.nbytes


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["ieee", "bf16x6"])
def test_errors_on_random_numbers_are_those_of_single_precision(precision):
    torch.manual_seed(0)
    left, right = torch.randn(2, 1536, 1536, dtype=torch.complex64, device="cuda")
    assert ("bf16x6" in str(ng.explain(ng.mm, left, right, precision=precision).config)) == (precision == "bf16x6")
    exact = left.cdouble() @ right.cdouble()
    assert (ng.mm(left, right, precision=precision) - exact).norm() < 2e-6 * exact.norm()


def test_every_kind_of_config_serves_all_passes(kernels):
    image, weight = small_integers(0, (1, 2, 6), "complex64"), small_integers(1, (1, 2, 3), "complex64")
    configs = {config.algorithm: config for config in configs_of(kernels, ng.conv1d, image, weight)}
    assert len(configs) == 3
    for config in configs.values():
        assert kernels.explain(ng.conv1d, image, weight, config=config).config == config
        assert_equal(kernels.call(ng.conv1d, image, weight, config=config), oracle.conv1d(image, weight))


@pytest.mark.parametrize("beta", [2, 1j])
def test_the_addend_may_be_the_result(kernels, beta):
    addend, left, right = (small_integers(i, (3, 3), "complex64") for i in range(3))
    expected, out = oracle.addmm(addend, left, right, beta=beta), kernels.put(addend)
    ng.addmm(out, kernels.put(left), kernels.put(right), beta=beta, out=out)
    assert_equal(kernels.get(out), expected)


def test_precisions_mix(anywhere):
    left, right = small_integers(0, (2, 3), "complex64"), small_integers(1, (3, 2), "complex64")
    assert_equal(anywhere.call(ng.mm, left, right, out_dtype="complex128"), (left @ right).astype(complex))
    if "torch" not in anywhere.name:
        for dtype, promoted in {"bfloat16": "complex64", "int8": "complex64", "float64": "complex128"}.items():
            other = small_integers(1, (3, 2), dtype)
            assert_equal(anywhere.call(ng.mm, left, other), (left @ other.astype(float)).astype(promoted))


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("complex64", {"activation": "relu"}, "activation must be None"),
        ("complex64", {"out_dtype": "float32"}, "out_dtype"),
        ("complex64", {"alpha": "1j"}, "alpha"),
        ("float32", {"alpha": 1j}, "alpha must be a real number"),
        ("float32", {"out_dtype": "complex64"}, "out_dtype"),
    ],
)
def test_refusals(anywhere, dtype, options, message):
    square = np.ones((2, 2), dtype)
    with pytest.raises(TypeError, match=message):
        anywhere.call(ng.addmm, square, square, square, **options)


def test_a_real_product_takes_no_complex_addend(anywhere):
    with pytest.raises(TypeError, match="input must have"):
        anywhere.call(ng.addmm, np.ones(2, complex), np.eye(2), np.eye(2))


CONJUGATING = {
    "left": lambda f, x: f.mm(x[0].mH, x[1]),
    "right": lambda f, x: f.mm(x[0], x[1].conj()),
    "all": lambda f, x: f.addmm(x[2].conj(), x[0].conj(), x[1].mH, alpha=1j),
    "convolution": lambda f, x: f.conv1d(x.conj(), x[:2, :, :2].conj(), x[0, 0, :2].conj()),
    "unfold": lambda f, x: (ng if f is ng else F).unfold(x.conj(), 2),
}


@pytest.mark.parametrize("name", CONJUGATING)
def test_lazily_conjugated_views(device, name, monkeypatch):
    x = tensor(small_integers(0, (3, 4, 4), "complex64"))
    expected, resolve = CONJUGATING[name](torch, x), torch.Tensor.resolve_conj
    copied = []
    monkeypatch.setattr(torch.Tensor, "resolve_conj", lambda x: copied.append(x.is_conj()) or resolve(x))
    assert torch.equal(CONJUGATING[name](ng, x.to(device)).cpu(), expected)
    assert any(copied) == (device == "cpu")


@pytest.mark.parametrize("name", CONJUGATING)
def test_the_kernels_conjugate_what_the_layout_says(name):
    """As above, where there is no GPU."""

    class Conjugated(np.ndarray):
        pass

    def stored(array):
        return array.conj().numpy().view(Conjugated) if array.is_conj() else array.numpy()

    def simulated(function):
        def call(*arguments, **options):
            arrays = [stored(each) if isinstance(each, torch.Tensor) else each for each in arguments]
            with (
                simulator.simulating(),
                mock.patch.object(host, "as_array", lambda name, array: array),
                mock.patch.object(
                    simulator, "_layout", lambda a: replace(layout(a), is_conjugated=type(a) is Conjugated)
                ),
            ):
                return torch.from_numpy(function(*arrays, **options))

        return call

    x, layout = tensor(small_integers(0, (3, 4, 4), "complex64")), simulator._layout
    expected = CONJUGATING[name](torch, x)
    with mock.patch.multiple(
        ng, **{each: simulated(getattr(ng, each)) for each in ("mm", "addmm", "conv1d", "unfold")}
    ):
        assert torch.equal(CONJUGATING[name](ng, x), expected)


def test_routing(device):
    def step():
        a, b = (tensor(small_integers(i, (3, 3), "complex64")).to(device).requires_grad_() for i in range(2))
        result = F.conv1d(torch.addmm(a, a.mH, b, alpha=1j), b[:, :, None]) @ b[0]
        return result, *torch.autograd.grad(result, (a, b), b[1].detach())

    expected = step()
    with ng.torch.enable() as routed:
        torch.testing.assert_close(step(), expected)
    assert routed.calls.keys() >= {"addmm", "mm", "mv", "convolution"}
    assert not routed.fallbacks


GRADIENTS = {
    "addmm": (lambda c, a, b: ng.addmm(c, a, b, alpha=2 - 1j, beta=0.5j), [(2,), (3, 2), (2, 2)]),
    "matmul": (lambda a, b: ng.matmul(a.conj(), b), [(2, 1, 2), (2,)]),
    "real bias": (lambda x, w, b: ng.conv1d(x, w, b.real, stride=2), [(1, 2, 5), (2, 2, 2), (2,)]),
    "conv": (
        lambda x, w, b, r: ng.conv1d(x, w, b, residual=r, alpha=1j, beta=1 + 1j),
        [(1, 2, 3), (2, 2, 2), (2,), (1, 2, 2)],
    ),
    "transposed": (lambda x, w: ng.conv_transpose1d(x, w.conj(), stride=2), [(1, 2, 2), (2, 1, 3)]),
    "windows": (lambda x: ng.unfold(ng.avg_pool2d(x.conj(), 2, 1), 2), [(1, 1, 3, 3)]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(device, name):
    function, shapes = GRADIENTS[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.complex128, device=device, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
