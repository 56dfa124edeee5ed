"""`python -m numba_gems precompile` builds the kernels that common networks need, with no GPU."""

import argparse
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from . import api, ndimage
from .api.plans import inspected
from .core import checks
from .core.array import dense_strides
from .core.dtypes import DTYPES, FLOATS
from .core.gpu import ARCHS, ArchSpec, Gpu
from .runtime import cache, compiling, simulator
from .runtime.workers import Job

Layer = Callable[[], object]  # a partial of one of our functions
Empty = Callable[..., np.ndarray]
_ARCHS = {"sm_{}{}".format(*arch.capability): arch for arch in ARCHS}
_USUAL_SIZES = [(2**power, 224) for power in range(9)]  # batches, and the side of their images
_FASTER_MEMORY = 1.44
_SIZES = 24  # for each network; those after the usual ones are drawn


def _convolution(
    empty: Empty, batch: int, size: int, ins: int, outs: int, taps: int, stride: int, groups: int = 1
) -> Iterator[Layer]:
    """Channels-last: with the epilogues of inference, and the three passes of training."""
    image, weight = empty(batch, size, size, ins), empty(outs, taps, taps, ins // groups)
    padding = taps // 2 if taps % 2 else 0
    side = (size + 2 * padding - taps) // stride + 1
    output, bias = empty(batch, side, side, outs), np.empty(outs, np.float32)
    forward = partial(
        api.conv2d, image, weight, stride=stride, padding=padding, groups=groups, data_format="channels_last"
    )
    yield forward
    yield partial(forward, bias=bias, activation="relu")
    if outs > ins and taps == 1:
        yield partial(forward, bias=bias)
        yield partial(forward, bias=bias, residual=output, activation="relu")
    window = stride, padding, 1, False, 0, groups, (ins > 3, True, False)
    yield partial(api.convolution_backward, output, image, weight, None, *window, data_format="channels_last")


def _linear(empty: Empty, rows: int, ins: int, outs: int) -> Iterator[Layer]:
    input, weight, output = empty(rows, ins), empty(outs, ins), empty(rows, outs)
    yield partial(api.linear, input, weight)
    yield partial(api.linear, input, weight, empty(outs))
    yield partial(api.mm, output, weight)
    yield partial(api.mm, output.T, input)


def _resnet(empty: Empty, batch: int, size: int) -> Iterator[Layer]:
    yield from _convolution(empty, batch, size, 3, 64, 7, 2)
    features = empty(batch, size // 2, size // 2, 64)
    for function in api.max_pool2d, api.max_pool2d_with_indices:
        yield partial(function, features, 3, 2, 1, data_format="channels_last")
    for stage, width in enumerate((64, 128, 256, 512)):
        side = size >> stage + 2
        for ins, outs, taps in (4 * width, width, 1), (width, width, 3), (width, 4 * width, 1):
            yield from _convolution(empty, batch, side, ins, outs, taps, 1)
        yield from _convolution(empty, batch, 2 * side if stage else side, 2 * width if stage else width, width, 1, 1)
        for ins, outs, taps in [(width, width, 3), (2 * width, 4 * width, 1)] if stage else []:
            yield from _convolution(empty, batch, 2 * side, ins, outs, taps, 2)
    yield partial(api.adaptive_avg_pool2d, empty(batch, size // 32, size // 32, 2048), 1, data_format="channels_last")
    yield from _linear(empty, batch, 2048, 1000)
    yield partial(api.linear, empty(batch, 2048), empty(1000, 2048), np.empty(1000, np.float32), out_dtype="float32")


def _convnext(empty: Empty, batch: int, size: int) -> Iterator[Layer]:
    for stage, width in enumerate((96, 192, 384, 768)):
        side = size >> stage + 2
        yield from _convolution(empty, batch, side, width, width, 7, 1, groups=width)
        yield from _linear(empty, batch * side * side, width, 4 * width)
        yield from _linear(empty, batch * side * side, 4 * width, width)


def _transformer(empty: Empty, tokens: int, width: int) -> Iterator[Layer]:
    for ins, outs in (1, 3), (1, 1), (1, 4), (4, 1):
        yield from _linear(empty, tokens, ins * width, outs * width)


def layers(dtype: str, seed: int = 0, sizes: int = _SIZES) -> Iterator[Layer]:
    def empty(*shape: int) -> np.ndarray:
        """It is only planned for, so it needs no memory."""
        itemsize = DTYPES[dtype].itemsize
        return checks.outline(256, shape, dense_strides(shape, itemsize), itemsize).view(DTYPES[dtype])

    draw = random.Random(seed)
    drawn = [(round(2 ** draw.uniform(0, 8)), 32 * draw.randint(4, 16)) for _ in range(sizes)]
    for batch, size in (_USUAL_SIZES + drawn)[:sizes]:
        yield from _resnet(empty, batch, size)
        yield from _convnext(empty, batch, size)
        yield from _transformer(empty, round(2 ** draw.uniform(0, 14)), draw.choice((768, 1024, 2048, 4096)))


def image_filters() -> Iterator[Layer]:
    """These few kernels serve images of any size."""
    for dtype in ("float32", "uint16", "uint8"):
        image = np.empty((2048, 2048), dtype)
        yield partial(ndimage.gaussian_filter, image, 2)
        yield from (partial(ndimage.correlate, image, np.ones((3, 3), each)) for each in ("float32", "float64"))


def uses(arch: ArchSpec, layers: Iterator[Layer]) -> Counter[Job]:
    """How often each kernel is launched or kept as a spare, untuned, on the generation's best-known GPU."""
    gpu = Gpu("", arch.capability, arch.multiprocessors, arch.shared_bytes, arch.bytes_per_us)
    with simulator.simulating(gpu):
        calls = [call for layer in layers for call in inspected(layer, (), {})]
    programs = (call.plan(lists_losers=False) for call in calls)
    kernels = ([*(launch.kernel for launch in program.launches), *program.spares()] for program in programs)
    return Counter((kernel, gpu.target) for each in kernels for kernel in each)


def common_uses(arch: ArchSpec, dtype: str) -> Counter[Job]:
    """A generation also has GPUs with faster memory, as the H200 is to the H100, whose plans differ a little."""
    faster = arch._replace(bytes_per_us=round(_FASTER_MEMORY * arch.bytes_per_us))
    return uses(arch, layers(dtype)) + uses(faster, layers(dtype, sizes=len(_USUAL_SIZES)))


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m numba_gems precompile", description=__doc__)
    parser.add_argument("--arch", nargs="+", choices=_ARCHS, default=["sm_90"])
    parser.add_argument("--dtype", nargs="+", choices=FLOATS, default=["float16", "bfloat16"])
    parser.add_argument("--output", type=Path, help="a folder for NUMBA_GEMS_KERNEL_PATH; by default, the cache")
    parser.add_argument("--kernels", type=int, default=500, help="the most for each generation and dtype")
    options = parser.parse_args(arguments)
    if not (options.output or cache.is_writable()):
        parser.error(f"the cache {cache.folder()} cannot be written; give --output")

    counts = [common_uses(_ARCHS[arch], dtype) for arch in options.arch for dtype in options.dtype]
    jobs = list(dict.fromkeys(job for each in counts for job, _ in each.most_common(options.kernels)))
    jobs += [job for arch in options.arch for job in uses(_ARCHS[arch], image_filters()) if job not in jobs]
    compiling.precompile(jobs)
    for job in jobs:
        binary = compiling.binary_for(*job)
        if options.output:
            cache.export(*job, binary, options.output)
    print(f"{len(jobs)} kernels are in {options.output or cache.folder()}")
    return 0
