"""The specification in `reference/` under the package's names, such as `oracle.conv2d`, rounded to the result's type.

Nothing here comes from the package, so that no fault of it can cancel out.
"""

import functools
import re

import ml_dtypes  # noqa: F401 (it teaches NumPy the name "bfloat16")
import numpy as np

from reference import conv, gemm, pool, repeat, window
from reference import unfold as unfolding
from reference.epilogue import epilogue

_WITHOUT_EFFECT = {"algorithm", "precision", "pad", "split_k", "config", "workspace_limit", "out"}
_FUSED = {"alpha", "bias", "beta", "residual", "activation"}


def _max_pool(input, *arguments, return_indices=False, index_dtype="int64", **options):
    values, indices = pool.max_pool(input, *arguments, **options)
    return (values, indices.astype(index_dtype)) if return_indices else values


def _max_unpool(input, indices, kernel_size, stride=None, padding=0, output_size=None):
    rank = input.ndim - 2
    if output_size is None:
        padded = np.subtract(input.shape[2:], 1) * (stride or kernel_size) + kernel_size
        output_size = padded - np.sum(window.padding_pairs(padding, rank), 1)
    return pool.max_unpool(input, indices, output_size[-rank:])


def _counts(input, output_size):
    wanted = zip(window.per_axis(output_size, input.ndim - 2), input.shape[2:], strict=True)
    return [count or size for count, size in wanted]


def _adaptive_max_pool(input, output_size, return_indices=False, index_dtype="int64"):
    values, indices = pool.adaptive_max_pool(input, _counts(input, output_size))
    return (values, indices.astype(index_dtype)) if return_indices else values


def _adaptive_avg_pool(input, output_size):
    return pool.adaptive_avg_pool(input, _counts(input, output_size))


def _fused(function, *arguments, **options):
    fused = {name: options.pop(name) for name in _FUSED & options.keys()}
    return epilogue(function(*arguments, **options), **fused)


def _with_bias(function, input, weight, bias=None, *arguments, **options):
    return _fused(function, input, weight, *arguments, bias=bias, **options)


def _repeat_interleave(input, repeats=None, dim=None, output_size=None):
    return repeat.repeat_indices(input) if repeats is None else repeat.repeat_interleave(input, repeats, dim)


_FUNCTIONS = {
    "max_pool": _max_pool,
    "max_pool_with_indices": functools.partial(_max_pool, return_indices=True),
    "max_pool_backward": pool.max_pool_backward,
    "adaptive_max_pool": _adaptive_max_pool,
    "adaptive_max_pool_with_indices": functools.partial(_adaptive_max_pool, return_indices=True),
    "adaptive_max_pool_backward": pool.adaptive_max_pool_backward,
    "max_unpool": _max_unpool,
    "avg_pool": pool.avg_pool,
    "avg_pool_backward": pool.avg_pool_backward,
    "adaptive_avg_pool": _adaptive_avg_pool,
    "adaptive_avg_pool_backward": pool.adaptive_avg_pool_backward,
    "conv": functools.partial(_with_bias, conv.conv),
    "conv_transpose": functools.partial(_with_bias, conv.conv_transpose),
    "conv_input": functools.partial(_fused, conv.conv_input),
    "conv_weight": functools.partial(_fused, conv.conv_weight),
    "unfold": unfolding.unfold,
    "fold": unfolding.fold,
    "repeat_interleave": _repeat_interleave,
    "linear": gemm.linear,
    **dict.fromkeys(["mm", "bmm", "matmul"], gemm.matmul),
    **dict.fromkeys(["addmm", "baddbmm"], gemm.addmm),
}


def _mean_type(dtype):
    return dtype if dtype.kind not in "iu" else "float32" if dtype.itemsize <= 2 else "float64"


def _call(function, rank, *arguments, out_dtype=None, **options):
    """For operands of one dtype. Only pooling may come without a batch."""
    first = next(argument for argument in arguments if isinstance(argument, np.ndarray))
    if unbatched := rank and first.ndim == rank + 1:
        arguments = [argument[None] if isinstance(argument, np.ndarray) else argument for argument in arguments]
    with np.errstate(all="ignore"):
        returned = function(*arguments, **{name: options[name] for name in options.keys() - _WITHOUT_EFFECT})
        values, *indices = returned if isinstance(returned, tuple) else [returned]
        if function in (pool.avg_pool, _adaptive_avg_pool):
            out_dtype = np.dtype(out_dtype or _mean_type(first.dtype))
            values = pool.rounded(values, out_dtype) if out_dtype.kind in "iu" else values
        results = [array[0] if unbatched else array for array in (values.astype(out_dtype or first.dtype), *indices)]
    return tuple(results) if indices else results[0]


def convolution_backward(
    gradient, input, weight, _, stride, padding, dilation, transposed, extras, groups, mask, precision=None
):
    sliding = stride, padding, dilation, groups
    if transposed:  # a large `output_padding` leaves room for more windows than `input` has
        whole = conv.conv(gradient, weight, *sliding)
        grad_input = whole[tuple(map(slice, input.shape))]
        padded = np.pad(input, [(0, extra) for extra in np.subtract(whole.shape, input.shape)])
        grad_weight = conv.conv_weight(gradient, weight.shape, padded, *sliding)
    else:
        grad_input = conv.conv_input(input.shape, weight, gradient, *sliding)
        grad_weight = conv.conv_weight(input, weight.shape, gradient, *sliding)
    results = grad_input, grad_weight, window.doubled(gradient).sum((0, *range(2, gradient.ndim)))
    return tuple(array.astype(input.dtype) if wanted else None for array, wanted in zip(results, mask, strict=True))


def __getattr__(name):
    if (family := re.sub(r"\dd", "", name)) not in _FUNCTIONS:
        raise AttributeError(name)
    return functools.partial(_call, _FUNCTIONS[family], int(re.sub(r"\D", "", name) or 0))
