"""Random torch programs give the same inside `enable()`, under any transform and flags."""

import contextlib
import functools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests.transparency import setting, transparent

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
SHAPE = 2, 4, 6, 6  # of each layer's input and output


def weights(x, *shape):
    """Of -1, 0 and 1, so that values stay small."""
    return (torch.arange(torch.Size(shape).numel(), device=x.device) * 7 % 11 % 3 - 1).to(x.dtype).view(shape)


def unpooled(x):
    return torch.ops.aten.max_unpool2d(*F.max_pool2d(x.contiguous(), 2, return_indices=True), [6, 6])


def folded(x):
    return F.fold(F.unfold(x, 2, stride=2), 6, 2, stride=2)


def repeated_by_counts(x):
    return x.repeat_interleave(torch.tensor([2, 0, 1, 1], device=x.device), dim=1, output_size=4)


# By a name that each adds to the counters.
LAYERS = [
    ("convolution", lambda x: F.conv2d(x, weights(x, 4, 4, 3, 3), weights(x, 4), padding=1)),
    ("convolution", lambda x: F.conv2d(x, weights(x, 4, 1, 3, 3), padding=2, dilation=2, groups=4)),
    ("convolution", lambda x: F.conv_transpose2d(x[..., ::2, ::2], weights(x, 4, 2, 2, 2), stride=2, groups=2)),
    ("convolution", lambda x: F.conv1d(x.flatten(2), weights(x, 4, 4, 1)).unflatten(2, (6, 6))),
    ("mm", lambda x: (x.reshape(-1, 6) @ weights(x, 6, 6)).view(SHAPE)),
    ("addmm", lambda x: torch.addmm(weights(x, 6), x.reshape(-1, 6), weights(x, 6, 6).T, beta=2).view(SHAPE)),
    ("bmm", lambda x: x @ weights(x, *SHAPE)),
    ("baddbmm", lambda x: x[0].baddbmm(x[1], weights(x, 4, 6, 6), alpha=-1).expand(SHAPE)),
    ("max_pool2d_with_indices", lambda x: F.max_pool2d(x, 3, 1, 1)),
    ("max_pool3d_with_indices", lambda x: F.max_pool3d(x[:, None], 3, 1, 1)[:, 0]),
    ("max_unpool2d", unpooled),
    ("avg_pool2d", lambda x: F.avg_pool2d(F.pad(x, (0, 1, 0, 1)), 2, 1)),
    ("_adaptive_avg_pool2d", lambda x: F.adaptive_avg_pool2d(x, (3, 6)).repeat(1, 1, 2, 1)),
    ("adaptive_max_pool2d", lambda x: F.adaptive_max_pool2d(x, (2, 4)).repeat(1, 1, 3, 2)[..., :6]),
    ("adaptive_max_pool3d", lambda x: F.adaptive_max_pool3d(x, (4, 4, 6)).repeat(1, 1, 2, 1)[:, :, :6]),
    ("col2im", folded),
    ("repeat_interleave", lambda x: x[:, :2].repeat_interleave(2, dim=1)),
    ("repeat_interleave", lambda x: x[0].repeat_interleave(2).view(SHAPE)),
    ("repeat_interleave", repeated_by_counts),
]


def backward(f, x, create_graph=False):
    x = x.detach().requires_grad_()
    y = f(x)
    (gradient,) = torch.autograd.grad(y, x, y, create_graph=create_graph)
    return (y, gradient, *torch.autograd.grad(gradient, x, x)) if create_graph else (y, gradient)


def batched_backward(f, x):
    x = x.detach().requires_grad_()
    y = f(x)
    return func.vmap(lambda v: torch.autograd.grad(y, x, v))(weights(y, 2, *SHAPE))


def dual(f, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.flip(0)))))


def under(context):
    def transform(f, x):
        with context():
            return f(x)

    return transform


def exported(f, x):
    module = type("Program", (torch.nn.Module,), {"forward": lambda self, x: f(x)})()
    return torch.export.export(module, (x,)).module()(x)


class Subclass(torch.Tensor):
    pass


TRANSFORMS = {
    "plain": lambda f, x: f(x),
    "backward": backward,
    "double_backward": functools.partial(backward, create_graph=True),
    "batched_backward": batched_backward,
    "checkpoint": lambda f, x: backward(lambda x: checkpoint(f, x, use_reentrant=False), x),
    "inference_mode": under(torch.inference_mode),
    "dispatch_mode": under(lambda: FlopCounterMode(display=False)),
    "subclass": lambda f, x: backward(f, x.as_subclass(Subclass)),
    "dual": dual,
    "grad": lambda f, x: func.grad(lambda x: f(x).square().sum())(x),
    "vjp": lambda f, x: func.vjp(f, x)[1](x.flip(0)),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.flip(0),)),
    "vmap": lambda f, x: func.vmap(f)(torch.stack([x, -x])),
    "hessian": lambda f, x: func.hessian(lambda scale: f(x * scale).square().sum())(x.new_ones(1)),
    "functionalize": lambda f, x: func.functionalize(f)(x),
    "make_fx": lambda f, x: make_fx(f)(x)(-x),
    "jit_trace": lambda f, x: torch.jit.trace(f, x, check_trace=False)(-x),
    "export": exported,
    "compile": lambda f, x: backward(torch.compile(f, backend="aot_eager"), x),
}
# What a transform turns into other operations before any kernel is asked.
DISSOLVED = {
    "vmap": {"repeat_interleave", "addmm", "baddbmm"},
    "functionalize": {"repeat_interleave"},
    "compile": {"repeat_interleave"},
}
FLAGS = {
    "default": lambda device: contextlib.nullcontext(),
    "no_cudnn": lambda device: setting(torch.backends.cudnn, "enabled", False),
    "tf32": lambda device: setting(torch.backends.cuda.matmul, "allow_tf32", True),
    "autocast": lambda device: torch.autocast(device, torch.float16),
}


CASES = {
    "layers": st.lists(st.sampled_from(LAYERS), min_size=1, max_size=3),
    "flags": st.sampled_from(list(FLAGS)),
    "channels_last": st.booleans(),
    "seed": st.integers(0, 9),
}
SLOW = "export", "compile"


@pytest.mark.parametrize("transform", [name for name in TRANSFORMS if name not in SLOW])
@given(**CASES)
def test_random_programs(device, transform, layers, flags, channels_last, seed):
    check(device, transform, layers, flags, channels_last, seed)


@pytest.mark.parametrize("transform", SLOW)
@settings(max_examples=max(settings().max_examples // 3, 3))
@given(**CASES)
def test_random_programs_as_graphs(device, transform, layers, flags, channels_last, seed):
    check(device, transform, layers, flags, channels_last, seed)


def check(device, transform, layers, flags, channels_last, seed):
    x = torch.randint(-1, 2, SHAPE, generator=torch.Generator().manual_seed(seed)).float().to(device)
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x

    def chain(x):
        for _, layer in layers:
            x = layer(x).float().clamp(-2, 2)  # so that sums stay exact, and ties in a maximum stay ties
        return x

    def program():
        torch.compiler.reset()
        with FLAGS[flags](device):
            return TRANSFORMS[transform](chain, x)

    tolerance = 1e-2 if flags == "autocast" else 1e-3 if device == "cuda" else 1e-5
    routed = transparent(program, strides=device == "cuda" or not channels_last, rtol=tolerance, atol=tolerance)
    names = {name for name, _ in layers} - DISSOLVED.get(transform, set())
    assert set(routed.calls + routed.fallbacks) >= names
    assert set(routed.calls) >= names - {"repeat_interleave", "convolution" if transform == "jit_trace" else ""}
    if transform in ("plain", "backward", "checkpoint", "inference_mode"):
        assert not routed.fallbacks
