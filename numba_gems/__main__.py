"""`python -m numba_gems` shows what is installed, and checks each operation's kernels against its reference."""

import argparse
import contextlib
import functools
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

import numpy as np

import numba_gems

from . import prebuild
from .runtime import cache, compiling, gpus, libraries, simulator


def _integers(*shape: int, dtype: str = "float32") -> np.ndarray:
    """Small ones, so that sums are exact."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def sample_calls() -> Iterator[tuple[str, tuple[object, ...]]]:
    for rank in (1, 2, 3):
        image = _integers(1, 2, *[5] * rank)
        pooled, indices = getattr(numba_gems.reference, f"max_pool{rank}d_with_indices")(image, 3, 2, 1)
        yield f"max_pool{rank}d", (image, 3, 2, 1)
        yield f"max_pool{rank}d_with_indices", (image, 3, 2, 1)
        yield f"max_pool{rank}d_backward", (pooled, image, indices, 3, 2, 1)
        yield f"max_unpool{rank}d", (pooled, indices, 3, 2, 1)
        maxima, places = getattr(numba_gems.reference, f"adaptive_max_pool{rank}d_with_indices")(image, 2)
        yield f"adaptive_max_pool{rank}d", (image, 2)
        yield f"adaptive_max_pool{rank}d_with_indices", (image, 2)
        yield f"adaptive_max_pool{rank}d_backward", (maxima, image, places)
        yield f"avg_pool{rank}d", (image, 2, 2, 1)
        yield f"avg_pool{rank}d_backward", (pooled, image, 2, 2, 1)
        yield f"adaptive_avg_pool{rank}d", (image, 4)
        yield f"adaptive_avg_pool{rank}d_backward", (_integers(1, 2, *[4] * rank), image)
    yield "repeat_interleave", (_integers(4, 5), np.array([2, 0, 3, 1]), 0)
    left, right, bias = _integers(2, 9, 21, dtype="float16"), _integers(2, 21, 7, dtype="float16"), _integers(7)
    yield "mm", (_integers(9, 21), _integers(21, 7))
    yield "addmm", (bias, left[0], right[0])
    yield "bmm", (left, right)
    yield "baddbmm", (bias, left, right)
    yield "matmul", (left, right[0, :, 0])
    yield "linear", (left, right[0].T, bias)
    for rank in (1, 2, 3):
        image, weight, output = (_integers(2, 4, *[size] * rank) for size in (4, 3, 2))
        output = output[:, :2]
        yield f"conv{rank}d", (image, weight, bias[:2], 2, 1)
        yield f"conv{rank}d_input", (image.shape, weight, output, 2, 1)
        yield f"conv{rank}d_weight", (image, weight.shape, output, 2, 1)
        yield f"conv_transpose{rank}d", (output, weight, bias[:4], 2, 1)
    yield "convolution_backward", (output, image, weight, [2], 2, 1, 1, False, 0, 1, (True, True, True))
    yield "unfold", (_integers(2, 5, 5), 3, 1, 1, 2)
    yield "fold", (_integers(18, 9), 5, 3, 1, 1, 2)


def filter_calls() -> Iterator[tuple[str, tuple[object, ...]]]:
    """One for each kernel of `ndimage` and `signal`."""
    image = _integers(9, 12)
    yield "ndimage.correlate", (image, _integers(3, 4))
    yield "ndimage.gaussian_filter", (image, 1)
    yield "ndimage.uniform_filter", (image, 3)
    yield "ndimage.maximum_filter", (image, None, np.eye(3, dtype=bool))
    yield "signal.fftconvolve", (image[0], _integers(4))
    yield "signal.upfirdn", (_integers(5), image[0], 3, 2)


def _transfers(has_gpu: bool) -> tuple[Callable[[np.ndarray], object], Callable[..., np.ndarray]]:
    """How an array gets to the kernels, and back."""
    if not has_gpu:
        return np.asarray, np.asarray
    compiling.require_toolchain()
    try:
        cupy = libraries.cupy().module
        return cupy.asarray, cupy.asnumpy
    except ImportError:
        with contextlib.suppress(ImportError):
            import torch

            if torch.cuda.is_available():
                return lambda array: torch.tensor(array, device="cuda"), lambda tensor: tensor.cpu().numpy()
    raise RuntimeError(f"arrays on the GPU need CuPy or a CUDA build of torch: {compiling.install_command()}")


def _as_tuple(returned: np.ndarray | tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def main(arguments: Sequence[str] = ()) -> int:
    if arguments[:1] == ["precompile"]:
        return prebuild.main(arguments[1:])
    argparse.ArgumentParser("python -m numba_gems", description=__doc__, epilog=prebuild.__doc__).parse_args(arguments)
    has_gpu = gpus.gpu_count() > 0 and not simulator.simulated_gpu.get()
    versions = {"numba-gems": numba_gems.__version__, "Python": platform.python_version(), "NumPy": np.__version__}
    print(", ".join(f"{name} {version}" for name, version in (versions | cache.toolchain_versions()).items()))
    print("GPU:", gpus.device_at(0).gpu.name if has_gpu else "none, so the kernels run in Numba's simulator")
    print("cache:", cache.folder())
    try:
        put, get = _transfers(has_gpu)
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return 2

    def on_kernels(name: str, given: Sequence[object]) -> np.ndarray | tuple[np.ndarray, ...]:
        return attrgetter(name)(numba_gems)(*(put(a) if isinstance(a, np.ndarray) else a for a in given))

    mismatches = 0
    with simulator.simulating(None) if has_gpu else simulator.simulating():
        calls = *sample_calls(), *filter_calls()
        if has_gpu:  # in parallel, and so that no kernel stands in for the one to check
            numba_gems.precompile(lambda: [on_kernels(*each) for each in calls])
        for name, given in calls:
            made, expected = on_kernels(name, given), attrgetter(name)(numba_gems.reference)(*given)
            pairs = zip(_as_tuple(made), _as_tuple(expected), strict=True)
            agree = functools.partial(np.allclose, atol=1e-4) if "." in name else np.array_equal  # filters round
            matches = all(agree(get(ours), theirs) for ours, theirs in pairs)
            mismatches += not matches
            print(f"{name:36}{'ok' if matches else 'DIFFERS from its reference'}", flush=True)
    return min(mismatches, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
