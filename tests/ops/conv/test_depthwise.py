"""The depthwise strip kernels against the specification, exactly."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numba_gems.core.gpu import Gpu, arch_of
from numba_gems.ops.conv import depthwise
from numba_gems.ops.conv.depthwise import DepthwiseConfig
from numba_gems.runtime import dispatch
from tests.ops.conv.test_kernels import PASSES, case_of, check
from tests.strategies import ACTIVATIONS, arranged, small_integers

WAYS = [(computes, stride) for computes in PASSES for stride in (1, 2) if stride == 1 or computes != "image"]


@pytest.fixture(autouse=True)
def on_every_generation():
    """Those that spill, the simulator's among them, compute the same."""
    arch = property(lambda gpu: arch_of(gpu.capability)._replace(depthwise_strips=gpu.capability >= (8, 0)))
    with (
        mock.patch.object(Gpu, "arch", arch),
        mock.patch.object(depthwise, "options", depthwise.options.__wrapped__),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        yield


def check_strips(kernels, case, computes, choice=0, **options):
    def pick(configs):
        found = [config for config in configs if isinstance(config, DepthwiseConfig)]
        return [found[choice % len(found)]]

    (plan,) = check(kernels, case, computes, pick, algorithm="direct", **options)
    assert plan.kernels[0].name == ("depthwise_wgrad_strips" if computes == "weight" else "depthwise_strips")


@pytest.mark.parametrize(("computes", "stride"), WAYS)
@settings(max_examples=max(settings().max_examples // 12, 2))
@given(st.data(), st.sampled_from(["float16", "bfloat16"]), st.sampled_from(ACTIVATIONS), st.integers(0, 99))
def test_against_reference(kernels, computes, stride, data, dtype, activation, choice):
    def pair(low, high):
        return tuple(data.draw(st.integers(low, high)) for _ in range(2))

    kernel = data.draw(st.sampled_from([(5, 5), (7, 7), (4, 6)]))
    channels, padding = data.draw(st.sampled_from([8, 24])), [pair(0, taps // 2) for taps in kernel]
    sizes = [max(1, taps - sum(both)) + more for taps, both, more in zip(kernel, padding, pair(0, 4), strict=True)]
    window = {"groups": channels, "padding": padding, "stride": stride}
    case = case_of((1 + choice % 2, channels, *sizes), (channels, 1, *kernel), dtype, **window)
    like = getattr(case, computes)
    options = {"activation": activation, "out": arranged(np.full_like(like, 99), "channels_last")}
    if choice % 3:
        options["residual"] = small_integers(3, like.shape, dtype)
    if computes == "output":
        options["bias"] = small_integers(4, channels, dtype)
    check_strips(kernels, case, computes, choice, **options)


@pytest.mark.parametrize(("computes", "stride"), WAYS)
def test_a_nan_stays_in_its_windows(kernels, computes, stride):
    case = case_of((1, 8, 6, 7), (8, 1, 4, 4), groups=8, stride=stride)
    (case.output if computes == "image" else case.image)[0, :2, -1, -1] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        check_strips(kernels, case, computes)


@pytest.mark.gpu
@pytest.mark.parametrize(("computes", "stride"), WAYS)
@pytest.mark.parametrize(("size", "taps", "dtype"), [(28, 5, "float16"), (19, 7, "bfloat16")])
def test_many_strips(on_gpu, size, taps, dtype, computes, stride):
    case = case_of((9, 200, size, size), (200, 1, taps, taps), dtype, groups=200, padding=taps // 2, stride=stride)
    check_strips(on_gpu, case, computes)
