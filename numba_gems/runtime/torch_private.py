"""The names that torch does not promise to keep. Check these first when a new torch breaks something."""

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, _guards, _prims_common
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload
from torch.autograd import forward_ad
from torch.library import Library

Function = TypeVar("Function", bound=Callable[..., object])
Operator: TypeAlias = OpOverload
Keys: TypeAlias = DispatchKeySet

# The public spellings of these take up to a microsecond each.
is_cudnn_enabled = torch._C._get_cudnn_enabled
_is_jit_tracing = torch._C._is_tracing
conv_precision = functools.partial(torch._C._get_fp32_precision_getter, "cuda", "conv")
matmul_precision = functools.partial(torch._C._get_fp32_precision_getter, "cuda", "matmul")
is_autocasting = torch._C._is_any_autocast_enabled
increment_versions = torch._C._increment_version
_modes = torch._C._len_torch_dispatch_stack
_transforms = torch._C._are_functorch_transforms_active
# torch.cuda.current_stream() would take as long as the launch. A build for the CPU has neither.
current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0)
# What Inductor calls takes a third of the time of torch.empty_strided, but knows only the current device.
empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda

suggest_memory_format = _prims_common.suggest_memory_format
below_autograd = torch._C._AutoDispatchBelowAutograd
without_torch_function = torch._C.DisableTorchFunction
# The gradients of `is_grads_batched` have the type of a plain tensor, but no memory of their own.
is_batched_gradient = torch._C._functorch.is_legacy_batchedtensor


def keys_named(name: str) -> Keys:
    return Keys(getattr(DispatchKey, name))


def _all_bits_but(*keys: str) -> int:
    return ~functools.reduce(int.__or__, (keys_named(key).raw_repr() for key in keys))


_PLAIN = "CPU", "CUDA", "AutogradCPU", "AutocastCPU", "AutocastCUDA", "BackendSelect", "ADInplaceOrView"
_UNUSUAL_BITS = _all_bits_but(*_PLAIN, "Conjugate", "Negative")
_TENSOR_IMPL_WORDS = 24
_DLPACK_EXPORT_WORD = 5  # in a DLPackExchangeAPI


def for_native_code() -> dict[str, object]:
    """torch's fields of `native.records.State`.

    A tensor's dispatch keys tell at once if it is sparse, meta, named, lazily negated, wrapped and so on. Their place
    in a TensorImpl differs between releases, so we look for it in a sample.
    """
    sample = torch._C._dynamo.guards._empty_strided_cpu((0,), (1,), torch.uint8)  # which no mode or tracer sees
    with without_torch_function():
        words = (ctypes.c_uint64 * _TENSOR_IMPL_WORDS).from_address(sample._cdata)
        keys_offset = 8 * list(words).index(torch._C._dispatch_keys(sample).raw_repr())
    opened = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    functions = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(
        Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api"
    )
    return {
        "torch_dtype_type": torch.dtype,
        "export": functions[_DLPACK_EXPORT_WORD],
        "keys_offset": keys_offset,
        "unusual_keys": _all_bits_but(*_PLAIN),
        "watchers": (is_autocasting, _modes, _transforms, _is_jit_tracing),
        "forward_ad": forward_ad,
        "is_grad_enabled": torch.is_grad_enabled,
        "increment_versions": increment_versions,
        "tensor_type": Tensor,  # these come last, since another thread may use the rest as soon as it sees them
        "parameter_type": torch.nn.Parameter,
    }


def is_tracing_or_compiling() -> bool:
    """In this thread. `CompileContext.try_get` says the latter too, but by way of a slow AttributeError."""
    return _is_jit_tracing() or _guards._TLS.__dict__.get("compile_context") is not None


def is_ordinary(keys: Keys) -> bool:
    """Whether they stand for dense tensors, with no subclass, mode, transform or tangent to attend to."""
    return not keys.raw_repr() & _UNUSUAL_BITS and forward_ad._current_level < 0


def keys_of(tensor: Tensor) -> Keys:
    """Those that an operator would see for it in this thread."""
    return torch._C._dispatch_keys(tensor) | torch._C._dispatch_tls_local_include_set()


def is_below_autograd() -> bool:
    return torch._C._dispatch_tls_is_dispatch_key_excluded(DispatchKey.AutogradFunctionality)


def is_forward_mode() -> bool:
    """Whether any thread has a dual level open."""
    return forward_ad._current_level >= 0


def is_transforming() -> bool:
    """Whether this thread is inside a function of torch.func."""
    return _transforms()


def is_traced() -> bool:
    """Whether a mode, a transform or a tracer must see the calls made now."""
    return bool(_modes() or _transforms() or _is_jit_tracing() or forward_ad._current_level >= 0)


def is_watched() -> bool:
    """`is_traced`, or under autocast."""
    return bool(is_autocasting() or _modes() or _transforms() or _is_jit_tracing() or forward_ad._current_level >= 0)


def is_fake(tensor: object) -> bool:
    """Whether it is the compiler's stand-in for a plain tensor, and not for one of a subclass."""
    from torch._subclasses import fake_tensor, functional_tensor

    return type(tensor) in (fake_tensor.FakeTensor, functional_tensor.FunctionalTensor)


def signature(operator: Operator) -> str:
    """Its schema after the opening parenthesis."""
    return str(operator._schema).partition("(")[2]


def out_names(operator: Operator) -> list[str]:
    return [argument.name for argument in operator._schema.arguments if argument.is_out]


def is_composite(operator: Operator) -> bool:
    """Whether one kernel serves every device, by calling other operators."""
    return operator.has_kernel_for_dispatch_key(DispatchKey.CompositeExplicitAutograd)


def has_kernel(operator: Operator, key: str) -> bool:
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), key)


def plain_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` for plain tensors outside torch.func. It takes microseconds to find out that they are."""
    return super(torch.autograd.Function, function).apply


def hidden_from_dynamo(function: Function) -> Function:
    """Like `torch.compiler.disable`, without a wrapper that each call would pay for."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def pin_python_dispatch(operator: Operator, keys: Iterable[str]) -> None:
    """The compilers' dispatcher remembers which kernel serves a key. This makes it remember the present ones."""
    for key in (getattr(DispatchKey, name) for name in keys):
        if key not in operator._dispatch_cache:
            operator._get_dispatch(key)


def forget_python_dispatch(operator: Operator) -> None:
    operator._dispatch_cache.clear()


def kernel_getter(operator: Operator, key: str) -> Callable[[], Any]:
    """`torch.library.get_kernel`, in a third of the time."""
    look_up = torch._C._dispatch_get_computed_kernel_for_dispatch_key
    return functools.partial(look_up, operator.name(), getattr(DispatchKey, key))


def override(library: Library, name: str, key: str, kernel: Callable[..., object], with_keyset: bool) -> None:
    """`library.impl`, in half the time."""
    library.m.impl(name, key, kernel, with_keyset)


def unregister(library: Library) -> None:
    library._destroy()
