"""The paths that only Hopper takes. Each test first asserts that its path is the one planned."""

import re

import pytest
import torch
import torch.nn.functional as F

import numba_gems as ng
from numba_gems.api.plans import inspected
from numba_gems.runtime import gpus, launching

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _needs_hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    torch.manual_seed(0)


def integers(*shapes):
    return [torch.randint(-3, 4, shape, device="cuda").half() for shape in shapes]


def launch_of(function, arguments, start, **options):
    """The first candidate whose name begins with `start` and that is one launch, and that launch."""
    call = inspected(function, arguments, options)[0]
    plans = (call.plan(o.config) for o in call.plan().options if str(o.config).startswith(start))
    return next((plan.config, plan.launches[0]) for plan in plans if len(plan.launches) == 1)


def test_a_square_product_takes_the_warpgroup_loop():
    (square,) = integers((2048, 2048))
    assert "wgmma.mma_async" in ng.explain(ng.mm, square, square).kernels[0].ptx
    assert torch.equal(ng.mm(square, square), (square.double() @ square.double()).half())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_no_stage_is_refilled_while_it_is_read(dtype):
    """With a shallow K the loader always waits for a stage, and stores hold up the loads from it."""
    left, right = (each.to(dtype) for each in integers((24, 36352), (6, 24, 56)))
    expected, configs = left.T @ right, [c for c in ng.candidates(ng.matmul, left.T, right) if "by tma" in str(c)][:3]
    assert configs
    for config in configs:
        assert all(torch.equal(ng.matmul(left.T, right, config=config), expected) for _ in range(50))


def test_pingpong_with_a_residual_that_arrives_late():
    addend, left, right = integers((200000, 256), (200000, 64), (64, 256))
    expected = torch.addmm(addend, left, right)
    configs = [config for config in ng.candidates(ng.addmm, addend, left, right) if config.tile.pingpong]
    assert configs
    for config in configs:
        assert all(torch.equal(ng.addmm(addend, left, right, config=config), expected) for _ in range(5))


@pytest.mark.parametrize("has_residual", [False, True])
@pytest.mark.parametrize("tile", ["128x96x64 in 64x96", "64x128x64 in 64x128 alternating"])
@pytest.mark.parametrize(("kept", "rows", "columns"), [(0, 200, 40008), (1, 40003, 184)])
def test_a_small_operand_stays_in_shared_memory(kept, rows, columns, tile, has_residual):
    arguments = integers((rows, columns) if has_residual else (columns,), (rows, 136), (136, columns))
    config, launch = launch_of(ng.addmm, arguments, f"wgmma {tile}")
    assert launch.arguments[1].places[kept].per_stage == 0
    assert launch.kernel.config.packed.width == (32 if "x96" in tile else 64)
    assert torch.equal(ng.addmm(*arguments, config=config), torch.addmm(*(a.double() for a in arguments)).half())


@pytest.mark.parametrize("transposed", [False, True])
def test_tma_stores_a_result_whose_indices_have_several_axes(transposed):
    """Three blocks of 64 rows, and of columns if not `transposed`, which the tiles overhang."""
    if transposed:
        name, options, layout = "conv2d", {"padding": 1}, torch.contiguous_format
        image, weight, bias, residual = integers((3, 32, 8, 8), (72, 32, 3, 3), (72,), (3, 72, 8, 8))
    else:
        name, options, layout = "conv_transpose2d", {"stride": (3, 2)}, torch.channels_last
        image, weight, bias, residual = integers((1, 40, 3, 64), (40, 32, 3, 2), (32,), (1, 32, 9, 128))
    arguments = *(each.contiguous(memory_format=layout) for each in (image, weight)), bias
    expected = getattr(F, name)(*(each.double() for each in arguments), **options) + residual
    options |= {"residual": residual.contiguous(memory_format=layout), "algorithm": "implicit_gemm"}
    call = inspected(getattr(ng, name), arguments, options)[0]
    config = next(o.config for o in call.plan().options if re.search(r"wgmma 128x128(?!.*(part|swap))", str(o.config)))
    packed = call.plan(config).launches[-1].kernel.config.packed
    assert (packed.by_tma, packed.transposed) == (True, transposed)
    assert torch.equal(getattr(ng, name)(*arguments, **options, config=config), expected.half())


@pytest.mark.parametrize("activation", ["gelu", "tanh", "silu", "sigmoid"])
def test_activations_of_every_float16_are_within_one_step(activation):
    values = torch.arange(-(2**15), 2**15, device="cuda").short().view(torch.float16).nan_to_num(0).reshape(-1, 64)
    identity = torch.eye(64, device="cuda").half()
    config, launch = launch_of(ng.mm, (values, identity), "wgmma 128x64", activation=activation)
    assert launch.kernel.config.packed
    exact = getattr(F, activation)(values.double())
    step = 2 ** (exact.abs().clamp(min=2**-14).log2().floor() - 10)
    assert ((ng.mm(values, identity, activation=activation, config=config) - exact).abs() / step).max() <= 1


@pytest.mark.parametrize("share", [1, 5])
def test_a_long_launch_holds_each_multiprocessor_to_its_share_of_blocks(share):
    rows = 32 * (share * gpus.device_at(0).gpu.multiprocessors // 8)
    arguments = [array.float() for array in integers((rows, 4096), (4096, 256))]
    config, launch = launch_of(ng.mm, arguments, "fma 32x32", split_k=1)
    assert torch.equal(ng.mm(*arguments, config=config, split_k=1), arguments[0] @ arguments[1])
    device = gpus.device_at(0)
    function = launching.loaded(launch.kernel, device)
    plain, spread = (
        gpus.checked(gpus.driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, launch.kernel.threads, size))
        for size in (launch.shared_bytes, launching._shared_bytes(launch, function, device.gpu))
    )
    assert plain > spread == share


@pytest.mark.parametrize("transposed", ["nn", "tt"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_exact_loops_have_the_same_bits_whether_tma_feeds_them_or_not(dtype, transposed):
    left, right = (torch.randn(shape, device="cuda", dtype=dtype) for shape in ((1604, 204), (204, 1500)))
    if transposed == "tt":
        left, right = left.T.contiguous().T, right.T.contiguous().T
    loop = "fma" if dtype == torch.float32 else "mma"
    configs = [c for c in ng.candidates(ng.mm, left, right, split_k=1) if str(c).startswith(f"{loop} 128x64")]
    fed, gathered = (next(c for c in configs if c.tile.by_tma == by_tma) for by_tma in (True, False))
    product = ng.mm(left, right, config=fed)
    assert torch.equal(product, ng.mm(left, right, config=gathered))
    torch.testing.assert_close(
        product, (left.double() @ right.double()).to(dtype), rtol=0, atol=1e3 * torch.finfo(dtype).eps
    )


@pytest.mark.parametrize("has_residual", [False, True])
@pytest.mark.parametrize("way", ["", ", swapped"])
def test_three_warpgroups_add_their_terms(way, has_residual):
    arguments = integers((2000, 2504) if has_residual else (2504,), (2000, 400), (400, 2504))
    (config,) = (c for c in ng.candidates(ng.addmm, *arguments) if str(c) == f"wgmma 192x96x64 in 64x96{way}")
    assert torch.equal(ng.addmm(*arguments, config=config), torch.addmm(*(a.double() for a in arguments)).half())
