"""`precision="bf16x6"`. It only allows the cutting, so tests of the kernels name a config that does it."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import numba_gems as ng
from reference import bf16x6
from tests import backends
from tests.ops.cases import GPUS, HOPPER, call, empty

CUT = {"precision": "bf16x6"}
LARGEST = np.finfo(np.float32).max
LOOPS = ["mma", pytest.param("wgmma", marks=pytest.mark.gpu)]
random = np.random.default_rng


def cutting(configs, loop, containing=""):
    found = [config for config in configs if f" {loop} bf16x6" in f" {config}" and containing in str(config)]
    if loop == "wgmma" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    return found[0]


@pytest.fixture(
    params=[("simulator", "mma"), *(pytest.param(("cupy", n), marks=pytest.mark.gpu) for n in ("mma", "wgmma"))],
    ids="-".join,
)
def run(request):
    """Calls an operation with the best config that cuts."""
    name, loop = request.param

    def run(function, *args, **options):
        options["split_k"], tile = 1, "32x32x16" if loop == "mma" else ""  # the simulator takes long for each warp
        config = cutting(backends.configs_of(backend, function, *args, **options, **CUT), loop, tile)
        return backend.call(function, *args, config=config, **options, **CUT)

    with backends.named(name) as backend, np.errstate(all="ignore"):
        yield run


def widely_scaled(seed, *shape, octaves=20):
    generator = random(seed)
    return (generator.normal(size=shape) * 2 ** generator.uniform(-octaves, octaves, shape)).astype(np.float32)


def integers(seed, most, *shape):
    return random(seed).integers(-most, most + 1, shape).astype(np.float32)


def special_factors():
    """Each special value meets each other one, in sums whose other terms are zero."""
    values = np.float32([np.inf, 0, 1, 1.001, 1e-30, 3.3333333e29, 1.2345678e30, 777.777, LARGEST, 2**-20 * 1.999999])
    low_nan = np.int32([0x7F800001]).view(np.float32)  # which truncation would make an infinity
    left = np.zeros((2 * len(values) + 2, 32), np.float32)
    left[:, 19] = np.concatenate([values, -values, [np.nan], low_nan], dtype=np.float32)
    return left, left.T.copy()


def assert_as_float32(actual, left, right):
    expected = np.outer(left[:, 19], right[19])
    np.testing.assert_allclose(actual, expected, rtol=2**-21, atol=1e-37)


def test_the_specified_pieces_add_up_to_the_value():
    values = np.concatenate([widely_scaled(0, 10000, octaves=90), np.float32([LARGEST, -LARGEST, 2**-110 * 1.9999999])])
    np.testing.assert_array_equal(sum(bf16x6.pieces(values)), values)


def test_the_specification_leaves_out_less_than_a_rounding_and_has_no_bias():
    left, right = abs(widely_scaled(0, 500, 1)), abs(widely_scaled(1, 1, 500))
    errors = bf16x6.matmul(left, right) / (left.astype(np.float64) @ right) - 1
    assert abs(errors).max() < 2**-22
    assert errors.std() < 2**-25
    assert abs(errors.mean()) < 2**-28


def test_the_specification_has_the_infinities_of_float32():
    left, right = special_factors()
    with np.errstate(all="ignore"):
        assert_as_float32(bf16x6.matmul(left, right).astype(np.float32), left, right)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_on_the_host_it_is_ieee(dtype):
    left, right = (widely_scaled(seed, 9, 9, octaves=2).astype(dtype) for seed in (0, 1))
    backends.assert_same(ng.mm(left, right, **CUT), ng.mm(left, right))


def test_single_products_are_those_of_the_specification(run):
    left, right = np.zeros((32, 32), np.float32), widely_scaled(1, 32, 32)
    left[range(32), range(32)] = widely_scaled(0, 32)
    expected = bf16x6.matmul(left, right)
    assert (abs(run(ng.mm, left, right) - expected) <= 1.1 * np.spacing(abs(expected).astype(np.float32))).all()


@pytest.mark.parametrize("bits", [(18, 0), (0, 18), (9, 9)], ids=str)
def test_integers_that_need_every_piece_are_exact(run, bits):
    left, right = integers(0, 2 ** bits[0], 31, 32), integers(1, 2 ** bits[1], 32, 29)
    backends.assert_equal(run(ng.mm, left, right), left @ right)


def test_infinities_nans_and_overflows_are_those_of_float32(run):
    left, right = special_factors()
    assert_as_float32(run(ng.mm, left, right), left, right)


def test_an_infinity_reaches_only_its_row_or_column(run):
    left, right = widely_scaled(0, 32, 36), widely_scaled(1, 36, 32)
    left[3, 35], right[5, 7], left[9, 0], left[9, 20] = np.inf, -np.inf, np.inf, np.inf
    actual, expected = run(ng.mm, left, right), left.astype(np.float64) @ right
    np.testing.assert_array_equal(
        np.where(np.isfinite(actual), 0, actual), np.where(np.isfinite(expected), 0, expected)
    )


def test_the_smallest_values_lose_their_low_bits(run):
    values = np.float32([2**-110 * (2 - 2**-23), 2**-120 * (1 + 2**-13), 2**-120 * (1 + 2**-15), 2**-133, 2**-135])
    left, right = np.zeros((32, 32), np.float32), np.eye(32, dtype=np.float32) * 2**60
    left[0, :5] = values
    np.testing.assert_array_equal(run(ng.mm, left, right)[0, :5] / 2**60, [*values[:2], 2**-120, 2**-133, 0])


def test_strided_operands_of_other_types_and_an_epilogue(run):
    left, right = integers(0, 2**10, 2, 20, 64)[:, ::-1, ::2], integers(1, 2**8, 32, 22).astype(np.float16)[:, 1:]
    addend = integers(2, 100, 21)
    actual = run(ng.baddbmm, addend, left, np.broadcast_to(right, (2, 32, 21)), alpha=0.5, activation="relu")
    backends.assert_equal(actual, np.maximum(left @ right / 2 + addend, 0))


@pytest.mark.parametrize("which", ["forward", "input", "weight"])
def test_every_pass_of_convolution_is_exact_on_integers(run, which):
    image, weight, gradient = (
        integers(0, 2**9, 1, 8, 3, 7),
        integers(1, 2**8, 8, 8, 2, 2),
        integers(2, 2**9, 1, 8, 4, 8),
    )
    function, *args = {
        "forward": (ng.conv2d, image, weight, None),
        "input": (ng.conv2d_input, image.shape, weight, gradient),
        "weight": (ng.conv2d_weight, image, weight.shape, gradient),
    }[which]
    wide = [arg.astype(np.float64) if isinstance(arg, np.ndarray) else arg for arg in args]
    with backends.named("numpy"):
        expected = function(*wide, 1, 1).astype(np.float32)
    backends.assert_equal(run(function, *args, 1, 1, algorithm="implicit_gemm"), expected)


def planned(gpu, function, *args, **options):
    return call(function, *args, **options).planned(gpu).plan()


def square(size, dtype="float32"):
    return [empty(size, size, dtype=dtype)] * 2


@pytest.mark.parametrize("sm", GPUS)
def test_it_is_chosen_only_where_the_tensor_cores_are_fast_enough(sm):
    assert ("bf16x6" in str(planned(GPUS[sm], ng.mm, *square(4096), **CUT).config)) == (sm in (80, 90))


def test_it_is_not_chosen_for_small_thin_or_shallow_products_or_other_types():
    thin = empty(8192, 8192, dtype="float32"), empty(8192, 1, dtype="float32")
    shallow = empty(4096, 16, dtype="float32"), empty(16, 4096, dtype="float32")
    for arrays in square(32), thin, shallow, square(4096, "float16"), square(4096, "float64"):
        assert planned(HOPPER, ng.mm, *arrays, **CUT).config == planned(HOPPER, ng.mm, *arrays).config


def test_only_its_own_tuning_keys_and_candidates_name_it():
    image, weight = empty(8, 64, 28, 28, dtype="float32"), empty(64, 64, 3, 3, dtype="float32")
    for function, *args in (ng.mm, *square(512)), (ng.conv2d, image, weight):
        plain, cut = planned(HOPPER, function, *args), planned(HOPPER, function, *args, **CUT)
        assert cut.problem == plain.problem + " bf16x6"
        assert not any("bf16x6" in str(option.config) for option in plain.options)


@pytest.mark.parametrize("limit", [0, 2**20, 2**24])
def test_it_keeps_to_the_workspace_limit(limit):
    image = empty(64, 256, 14, 14, dtype="float32")
    program = planned(HOPPER, ng.conv2d_weight, image, (256, 256, 3, 3), image, 1, 1, workspace_limit=limit, **CUT)
    assert program.workspace_bytes <= limit
    assert "bf16x6" in str(program.config) or limit < 2**24


def test_without_padding_it_cuts_in_registers():
    program = planned(HOPPER, ng.mm, *square(4096), pad=False, **CUT)
    assert program.workspace_bytes == 0
    assert str(program.config).startswith("mma bf16x6")


def on_tensors(loop, function, *args, containing="", **options):
    config = cutting(ng.candidates(function, *args, **options, **CUT), loop, containing)
    return function(*args, config=config, **options, **CUT)


def error_of(actual, exact):
    return ((actual - exact).norm() / exact.norm()).item()


DATA = {
    "normal": torch.randn,
    "positive": torch.rand,
    "scaled": lambda *shape, device: (
        torch.randn(*shape, device=device) * (40 * torch.rand(*shape, device=device) - 20).exp2()
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("data", DATA)
def test_the_error_is_at_most_that_of_cublas_and_a_half(loop, data, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", False)
    torch.manual_seed(0)
    ratios = {}
    for size, depth in [(size, depth) for size in (128, 1024) for depth in (32, 64, 256, 1000, 4096, 2**16)] + [
        (128, 2**20)
    ]:
        left, right = DATA[data](size, depth, device="cuda"), DATA[data](depth, size, device="cuda")
        exact = left.double() @ right.double()
        ours = on_tensors(loop, ng.mm, left, right, containing="bf16x6 128x128")
        assert torch.equal(ours, on_tensors(loop, ng.mm, left, right, containing="bf16x6 128x128"))
        ratios[size, depth] = round(error_of(ours, exact) / error_of(left @ right, exact), 2)
    assert max(ratios.values()) <= 1.5, ratios


@pytest.mark.gpu
@pytest.mark.parametrize("tile", ["128x128", "128x96", "192x64", "192x32", "64x64"])
def test_every_layout_of_a_ragged_product_on_warpgroups(tile):
    left, right = (torch.from_numpy(integers(seed, 2**9, 3, 324, 324)).cuda() for seed in (0, 1))
    left, right = left[:, :, :100], right[:, :100, :203]
    expected = (left.double() @ right.double()).float()
    flipped = [tensor.mT.contiguous().mT for tensor in (left, right)]
    for operands, out in ((left, right), torch.empty_like(expected)), (flipped, expected.new_empty(3, 203, 324).mT):
        configs = [c for c in ng.candidates(ng.bmm, *operands, out=out, **CUT) if not c.swapped]
        assert torch.equal(
            ng.bmm(*operands, out=out, config=cutting(configs, "wgmma", f"bf16x6 {tile}"), **CUT), expected
        )


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_layer_and_its_gradients_take_it_unasked(layout):
    if torch.cuda.get_device_capability() not in ((8, 0), (9, 0)):
        pytest.skip("needs tensor cores that make it worthwhile")
    shapes = (32, 128, 28, 28), (128, 128, 3, 3), (32, 128, 28, 28)
    image, weight, gradient = (torch.randn(shape, device="cuda").contiguous(memory_format=layout) for shape in shapes)
    for function, *args in (
        (ng.conv2d, image, weight, None),
        (ng.conv2d_input, shapes[0], weight, gradient),
        (ng.conv2d_weight, image, shapes[1], gradient),
    ):
        assert "bf16x6" in str(ng.explain(function, *args, 1, 1, **CUT))

    def passes(convolve, *tensors):
        inputs = [tensor.requires_grad_() for tensor in tensors[:2]]
        output = convolve(*inputs, None, 1, 1)
        return output, *torch.autograd.grad(output, inputs, tensors[2])

    exact = passes(F.conv2d, image.double(), weight.double(), gradient.double())
    ours = passes(functools.partial(ng.conv2d, **CUT), image, weight, gradient)
    assert all(error_of(*pair) < 5e-7 for pair in zip(ours, exact, strict=True))
    assert torch.equal(ours[2], ng.conv2d_weight(image.detach(), shapes[1], gradient, 1, 1, **CUT))
