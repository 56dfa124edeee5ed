"""Calls that between them reach every kernel, the path that each must take, and a GPU of each generation."""

import importlib
import inspect
import pkgutil
import re
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

import numba_gems as ng
from numba_gems import ops
from numba_gems.api.plans import inspected
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.gpu import Gpu
from numba_gems.ops.gemm.kernels.small_staging import AS_RUN
from numba_gems.runtime.simulator import simulating
from tools.replay.internals import sum_repeats

GPUS = {
    75: Gpu("T4", (7, 5), 40, 65536, 320_000),
    80: Gpu("A100", (8, 0), 108, 166912, 2_000_000),
    86: Gpu("RTX 3090", (8, 6), 82, 101376, 936_000),
    89: Gpu("RTX 4090", (8, 9), 128, 101376, 1_008_000),
    90: Gpu("H100", (9, 0), 132, 232448),
    100: Gpu("B200", (10, 0), 148, 232448, 8_000_000),
    120: Gpu("RTX 5090", (12, 0), 170, 101376, 1_792_000),
}
HOPPER = GPUS[90]
WITHOUT_A_ROW = {
    87: Gpu("Jetson Orin", (8, 7), 16, 166912, 200_000),
    91: Gpu("a later Hopper", (9, 1), 132, 232448),
    103: Gpu("B300", (10, 3), 148, 232448, 8_000_000),
    110: Gpu("Jetson Thor", (11, 0), 20, 232448, 270_000),
    121: Gpu("GB10", (12, 1), 48, 101376, 270_000),
    130: Gpu("a later generation", (13, 0), 200, 101376),
}


class Case(NamedTuple):
    function: object
    arguments: tuple
    options: dict
    names: str = ""
    fields: dict | None = None

    def reaches(self, names, **fields):
        """The kernels in their order, and fields of their configs, with `__` for a dot. A dict goes by `sm`."""
        return self._replace(names=names, fields=fields)

    def planned(self, gpu):
        with simulating(replace(gpu, is_simulated=True)):
            (found,) = inspected(self.function, self.arguments, self.options)
        return replace(found, gpu=gpu)


def call(function, *arguments, **options):
    return Case(function, arguments, options)


def empty(*shape, dtype="float16", channels_last=False):
    if channels_last:
        return np.moveaxis(empty(shape[0], *shape[2:], shape[1], dtype=dtype), -1, 1)
    return np.empty(shape, DTYPES[dtype])


def backward(shape, pooled, *window, **kind):
    arrays = empty(*pooled, **kind), empty(*shape, **kind), empty(*pooled, **kind | {"dtype": "int64"})
    return call(ng.max_pool2d_backward, *arrays, *window)


def on_tensor_cores(case, names="{}", **fields):
    """`{}` stands for the main loop's kernel. Hopper has its own, and sm_75 multiplies without tensor cores."""
    names = {90: names.format("gemm_warpgroups"), ...: names.format("gemm_tiled")}
    return case.reaches(names, loop={75: "fma", 90: None, ...: "mma"}, **fields)


MOVING = {
    "general pooling": call(ng.max_pool2d_with_indices, empty(1, 9, 9, dtype="bfloat16"), (4, 5)).reaches(
        "max_pool_general", with_indices=True
    ),
    "general pooling of uint64": call(ng.max_pool2d, empty(1, 9, 9, dtype="uint64"), (4, 5)).reaches(
        "max_pool_general", with_indices=False
    ),
    "general gradient": backward((1, 1, 9, 9), (1, 1, 2, 1), (4, 5), dtype="float32").reaches(
        "max_pool_backward_general"
    ),
    "strips": call(ng.max_pool2d_with_indices, empty(8, 64, 112, 112), 3, 2, 1).reaches(
        "pool_strips", direction__name="INDICES", channels_inner=False
    ),
    "strips of bytes": call(ng.max_pool2d, empty(8, 64, 56, 56, dtype="uint8", channels_last=True), 2).reaches(
        "pool_strips", direction__name="VALUES", channels_inner=True, vector=8
    ),
    "staged strips": call(ng.max_pool2d_with_indices, empty(128, 512, 7, 7, dtype="bfloat16"), 3, 1, 1, 2).reaches(
        "pool_staged_strips", direction__name="INDICES"
    ),
    "strips in three axes": call(ng.max_pool3d_with_indices, empty(2, 8, 16, 56, 56, dtype="float32"), 3, 2, 1).reaches(
        "pool_strips", has_middle_axis=True
    ),
    "gradient strips": backward((8, 64, 40, 40), (8, 64, 40, 40), 5, 1, 2, channels_last=True).reaches(
        "pool_strips", direction__name="BACKWARD"
    ),
    "staged gradient strips": backward((128, 512, 7, 7), (128, 512, 4, 4), 3, 2, 1, dtype="float32").reaches(
        "pool_staged_strips", direction__name="BACKWARD"
    ),
    "average strips": call(ng.avg_pool2d, empty(8, 64, 112, 112), 3, 2, 1).reaches(
        "pool_strips", direction__name="AVERAGE"
    ),
    "average gradient": call(
        ng.avg_pool2d_backward, *[empty(8, 64, 40, 40, channels_last=True)] * 2, 5, 1, 2, False, False
    ).reaches("pool_strips", direction__name="AVERAGE_BACKWARD"),
    "adaptive average": call(ng.adaptive_avg_pool2d, empty(8, 64, 56, 56, channels_last=True), 3).reaches(
        "reduce_windows"
    ),
    "maxima in parts": call(ng.adaptive_max_pool2d_with_indices, empty(1, 1, 1001, 1001), 1).reaches(
        "reduce_windows reduce_windows", reads_partials=True, loads__finds_max=True
    ),
    "mean of three channels": call(ng.adaptive_avg_pool2d, empty(4096, 3, 32, 32, channels_last=True), 1).reaches(
        "reduce_windows", loads__channels=3, loads__columns=8
    ),
    "binning": call(ng.avg_pool3d, empty(1, 64, 512, 512, dtype="uint16"), 2, out_dtype="uint16").reaches(
        "reduce_bands", width=2, vector=8
    ),
    "uneven maxima": call(ng.adaptive_max_pool2d_with_indices, empty(16, 3, 1080, 1920), 224).reaches(
        "reduce_bands", width=0, vector=8
    ),
    "gradient of a global mean": call(
        ng.adaptive_avg_pool2d_backward, empty(8, 64, 1, 1), empty(8, 64, 13, 13)
    ).reaches("average_backward_flat"),
    "gradient of uneven means": call(ng.adaptive_avg_pool2d_backward, empty(8, 64, 9, 9), empty(8, 64, 56, 56)).reaches(
        "average_backward_rows", columns=8, windows=3
    ),
    "gradient of uneven maxima": call(
        ng.adaptive_max_pool2d_backward, empty(8, 64, 9, 9), empty(8, 64, 56, 56), empty(8, 64, 9, 9, dtype="int64")
    ).reaches("max_backward_scatter", overlaps=True),
    "gradient of one dilated window": backward((8, 64, 29, 29), (8, 64, 1, 1), 5, 1, 0, 7).reaches(
        "scatter_in_boxes", is_dilated=True, is_run=True
    ),
    "gradient of small float64 sliding maxima": backward(
        (3, 24, 30, 30), (3, 24, 22, 22), 9, 1, dtype="float64", channels_last=True
    ).reaches("scatter_in_boxes", is_run=False),
    "gradient of channels-last maxima": backward((8, 64, 56, 56), (8, 64, 8, 8), 7, channels_last=True).reaches(
        "max_backward_rows", channels=8
    ),
    "gradient of adaptive maxima": call(
        ng.adaptive_max_pool1d_backward, empty(8, 3), empty(8, 7), empty(8, 3, dtype="int32")
    ).reaches("max_backward_gather"),
    "adaptive gradient": call(ng.adaptive_avg_pool1d_backward, empty(8, 3), empty(8, 7)).reaches(
        "average_backward_general"
    ),
    "gradient of repeats": call(sum_repeats, empty(2, 9, 1), np.array([4, 5]), 2).reaches("sum_short_runs"),
    "gradient of many short runs": call(sum_repeats, empty(1, 600_000, 1), np.full(30_000, 20), 30_000).reaches(
        "sum_segments sum_chunks sum_short_runs"
    ),
    "gradient of long runs": call(sum_repeats, empty(2, 900, 3), np.array([400, 500]), 2).reaches(
        "scan_segments sum_repeats"
    ),
    "average in parts": call(ng.adaptive_avg_pool2d, empty(1, 1, 1001, 1001), 1).reaches(
        "reduce_windows reduce_windows", reads_partials=True
    ),
    "deep filter": call(ng.conv1d, empty(1, 625, 4000), empty(1, 625, 8), algorithm="direct").reaches(
        "convolve_directly", compensates=True
    ),
    "long product": call(
        ng.mm, empty(32, 2**20, dtype="float32"), empty(2**20, 32, dtype="float32"), split_k=1
    ).reaches("gemm_tiled", compensates=True),
    "unpooling": call(
        ng.max_unpool2d, *(empty(8, 64, 56, 56, dtype=dtype, channels_last=True) for dtype in ("float16", "int64")), 2
    ).reaches("clear_words pool_strips unpool_anywhere", direction__name="UNPOOL"),
    "unpooling of one plane": call(
        ng.max_unpool2d, empty(1, 1, 200, 200), empty(1, 1, 200, 200, dtype="int64"), 6
    ).reaches("clear_words max_backward_scatter unpool_anywhere", splits_planes=True),
    "small unpooling": call(ng.max_unpool2d, empty(8, 64, 7, 7), empty(8, 64, 7, 7, dtype="int64"), 2).reaches(
        "unpool_tiles"
    ),
    "sliding maxima": call(ng.max_pool2d_with_indices, empty(1, 900, 900), (13, 101), 1).reaches(
        "slide_along_axis slide_along_axis", op__name="MAX_WITH_INDICES", loads_indices=True, interleaves=False
    ),
    "sliding maxima of uint64": call(ng.max_pool2d, empty(1, 900, 900, dtype="uint64"), (5, 301), (1, 2)).reaches(
        "slide_along_axis slide_along_axis", op__name="MAX", scans=False
    ),
    "sliding mean of bytes": call(
        ng.avg_pool2d, empty(1, 900, 900, dtype="uint8"), 31, 1, 15, False, False, out_dtype="uint8"
    ).reaches("slide_along_axis slide_along_axis", rounded_type="uint8", counts_taps=True),
    "long sliding mean": call(ng.avg_pool1d, empty(1, 10**6), 2001, 1, 1000, False, False).reaches(
        "slide_along_axis slide_along_axis slide_along_axis", has_addend=True, counts_taps=True
    ),
    "gradient of a float64 sliding mean": call(
        ng.avg_pool1d_backward, empty(1, 499_851, dtype="float64"), empty(1, 10**6, dtype="float64"), 300, 2
    ).reaches("slide_along_axis", op__name="MEAN_BACKWARD", is_strided=True, interleaves=True),
    "gradient of sliding maxima": backward((1, 1, 900, 900), (1, 1, 800, 800), 101, 1).reaches(
        "clear_words scatter_along_axis scatter_along_axis gather_after_conflict", transposes=True
    ),
    "sliding maxima of words": call(ng.max_pool2d, empty(1, 900, 900, dtype="int8"), (101, 1), 1).reaches(
        "slide_along_axis", packed_type="int8"
    ),
    "sliding minimum with a mode": call(ng.ndimage.minimum_filter1d, empty(10**6, dtype="float32"), 101).reaches(
        "slide_along_axis", op__name="MIN", is_filter=True
    ),
    "box": call(ng.ndimage.maximum_filter, empty(999, 999, dtype="uint16"), 5).reaches("slide_box", value_type="int32"),
    "footprint": call(ng.ndimage.maximum_filter, empty(999, 999, dtype="float32"), None, np.eye(5)).reaches(
        "slide_footprint"
    ),
    "strips of wide rows": call(ng.max_pool2d_with_indices, empty(8, 16, 300, 300), (5, 16), 4).reaches("pool_strips"),
    "one count": call(ng.repeat_interleave, empty(4096, 4096), 3).reaches("repeat_evenly", source_axes=0),
    "one count, strided": call(ng.repeat_interleave, empty(50, 30, 7, dtype="int8").T, 3, 1).reaches(
        "repeat_evenly", source_axes=3
    ),
    "counts": call(ng.repeat_interleave, empty(2, 9000, 3, dtype="float32"), np.arange(9000) % 3, 1).reaches(
        "sum_segments scan_segments repeat_by_counts", wide=False
    ),
    "few counts alone": call(ng.repeat_interleave, np.arange(4000, dtype=np.int32) % 3).reaches(
        "repeat_by_counts", gives_indices=True
    ),
    "huge counts": call(ng.repeat_interleave, empty(3, dtype="int8"), np.array([1, 2**33, 2], np.uint64)).reaches(
        "scan_segments repeat_by_counts", wide=True
    ),
    "long stride": call(
        ng.conv_transpose2d, *[empty(21, 21, n, n, dtype="float32") for n in (16, 64)], stride=32, algorithm="im2col"
    ).reaches("copy_padded gemm_tiled gather_phases", weight=None),
    "long stride, aligned channels": call(
        ng.conv_transpose2d,
        empty(21, 32, 16, 16, dtype="float32"),
        empty(32, 21, 64, 64, dtype="float32"),
        stride=32,
        algorithm="im2col",
    ).reaches({90: "copy_padded gemm_warpgroups gather_phases", ...: "copy_padded gemm_tiled gather_phases"}),
    "depthwise upsampling": call(
        ng.conv_transpose2d,
        empty(8, 21, 64, 64, dtype="float32"),
        empty(21, 1, 3, 3, dtype="float32"),
        None,
        8,
        1,
        0,
        21,
        algorithm="direct",
    ).reaches("gather_phases", weight="scalars"),
    "fft": call(ng.signal.fftconvolve, empty(99999, dtype="float32"), empty(99, dtype="float32")).reaches(
        "fft_pass fft_pass", value_type="float32"
    ),
    "resampling": call(ng.signal.upfirdn, empty(99, dtype="float32"), empty(9999, dtype="complex64"), 3, 2).reaches(
        "resample_rows", is_complex=True, has_complex_taps=False
    ),
    "fold": call(ng.fold, empty(8, 72, 196), 14, 3, 1, 1).reaches("fold_windows"),
    "separable filter": call(
        ng.ndimage.correlate1d, empty(299, 299, 3, dtype="uint8"), empty(9, dtype="float32"), 1
    ).reaches("filter_image", is_separable=True),
}
_BEFORE_HOPPER = 75, 80, 86, 89
_DEPTHWISE = empty(64, 240, 28, 28, channels_last=True)
MULTIPLYING = {
    "convolution": on_tensor_cores(
        call(ng.conv2d, empty(64, 64, 56, 56), empty(64, 64, 3, 3), empty(64), 1, 1, algorithm="implicit_gemm"),
        "copy_padded {}",
    ),
    "im2col": on_tensor_cores(
        call(ng.conv3d, empty(8, 8, 20, 20, 20), empty(96, 8, 3, 3, 3), algorithm="im2col"), "unfold_windows {}"
    ),
    "depthwise": call(
        ng.conv2d, empty(64, 96, 56, 56, channels_last=True), empty(96, 1, 3, 3), empty(96), 1, 1, 1, 96
    ).reaches("convolve_directly", tile__source__along_channels=True),
    "grouped gradient": call(
        ng.conv2d_weight, empty(8, 128, 56, 56), (128, 4, 3, 3), empty(8, 128, 56, 56), 1, 1, 1, 32, split_k=1
    ).reaches("correlate_directly"),
    "long filter": call(ng.conv2d, empty(1, 1, 999, 999), empty(1, 1, 33, 33), empty(1)).reaches(
        "filter_planes", compensates=True, transposed=False
    ),
    "depthwise strips": call(
        ng.conv2d, empty(64, 96, 56, 56, channels_last=True), empty(96, 1, 7, 7), empty(96), 1, 3, 1, 96
    ).reaches(dict.fromkeys(_BEFORE_HOPPER, "convolve_directly") | {...: "depthwise_strips"}),
    "depthwise gradient strips": call(ng.conv2d_weight, _DEPTHWISE, (240, 1, 5, 5), _DEPTHWISE, 1, 2, 1, 240).reaches(
        dict.fromkeys(_BEFORE_HOPPER, "correlate_directly sum_parts") | {...: "depthwise_wgrad_strips sum_parts"}
    ),
    "few channels": call(ng.conv2d, empty(8, 3, 224, 224), empty(64, 3, 7, 7), empty(64), 2, 3).reaches(
        {75: "convolve_directly", ...: "convolve_few_channels"}
    ),
    "first layer's data gradient": call(
        ng.conv2d_input,
        (64, 3, 224, 224),
        empty(64, 3, 7, 7),
        empty(64, 64, 112, 112, channels_last=True),
        2,
        3,
        algorithm="direct",
    ).reaches({75: "convolve_directly", ...: "fold_few_channels"}),
    "first layer's weight gradient": call(
        ng.conv2d_weight, empty(64, 3, 224, 224), (64, 3, 7, 7), empty(64, 64, 112, 112), 2, 3, algorithm="direct"
    ).reaches({75: "correlate_directly", ...: "correlate_few_channels sum_parts"}),
    "product": on_tensor_cores(call(ng.mm, empty(4096, 4096), empty(4096, 4096))),
    "ragged product": on_tensor_cores(
        call(ng.addmm, empty(4095), empty(4095, 4095), empty(4095, 4095).T, activation="gelu"),
        "copy_padded {}",
        epilogue__activation="gelu",
    ),
    "split product": on_tensor_cores(call(ng.linear, *[empty(256, 65536, dtype="bfloat16")] * 2), "{} sum_parts"),
    "product with a residual": on_tensor_cores(
        call(ng.baddbmm, *[empty(8, 512, 512)] * 3, activation="silu"), epilogue__activation="silu"
    ),
    "dot product": call(ng.matmul, empty(2**24 + 1), empty(2**24 + 1)).reaches("gemm_thin sum_parts"),
    "matrix times vectors": call(ng.linear, *(empty(n, 8192, dtype="float32") for n in (4, 8192))).reaches(
        "gemm_thin", right__k_vector=4
    ),
    "outer product": call(ng.addmm, empty(4096), empty(4096, 1), empty(1, 4096)).reaches(
        "gemm_thin", epilogue__vector=8
    ),
    "long stride on a signal": call(ng.conv1d, empty(8, 64, 20000), empty(64, 1, 99), None, 99, 49, 1, 64).reaches(
        "gemm_thin", has_bounds=True
    ),
    "skinny product": call(ng.addmm, empty(14), empty(300, 190), empty(190, 14), split_k=1).reaches(
        {75: "gemm_tiled", ...: "gemm_skinny"}
    ),
    "skinny float64 product": call(ng.linear, *(empty(n, 100, dtype="float64") for n in (24, 120))).reaches(
        {75: "gemm_tiled", ...: "gemm_skinny"}
    ),
    "shallow product": call(ng.mm, empty(1301, 23, dtype="float32"), empty(23, 3001, dtype="float32")).reaches(
        {75: "gemm_tiled", ...: "gemm_shallow"}
    ),
    "tiny matrices": call(ng.baddbmm, *[empty(10**6, 3, 3, dtype="float32")] * 3).reaches(
        "gemm_small", out__vector=AS_RUN
    ),
    "small matrices": call(ng.bmm, empty(12288, 49, 32), empty(12288, 49, 32).mT).reaches(
        {75: "gemm_tiled", ...: "gemm_small"}, uses_mma={75: None, ...: True}, left__vector={75: 1, ...: 8}
    ),
    "float32 product": call(ng.mm, *[empty(2048, 2048, dtype="float32")] * 2, activation="tanh").reaches(
        {90: "copy_padded gemm_warpgroups", ...: "gemm_tiled"},
        loop={90: None, ...: "fma"},
        warp_tile={90: (32, 64), ...: None},
    ),
    "float32 product in place": call(ng.mm, *[empty(2047, 2047, dtype="float32")] * 2, pad=False).reaches(
        "gemm_tiled", loop="fma", left__is_async={75: False, ...: True}
    ),
    "tf32 product": on_tensor_cores(
        call(ng.linear, *[empty(4096, 4096, dtype="float32")] * 2, precision="tf32"), dtype="float32"
    ),
    "bf16x6 product": call(ng.mm, *[empty(4096, 4096, dtype="float32")] * 2, precision="bf16x6").reaches(
        {90: "copy_padded gemm_warpgroups", ...: "gemm_tiled"}, dtype="float32"
    ),
    "float64 product": call(ng.mm, empty(1024, 1024, dtype="float64"), empty(1024, 1024, dtype="uint8")).reaches(
        {90: "copy_padded gemm_warpgroups", ...: "copy_padded gemm_tiled"},
        loop={75: "fma", 90: None, ...: "mma"},
        dtype="float64",
    ),
}
FILTERING = {
    "short filter with edges": call(
        ng.ndimage.correlate, empty(40, 64, 64, dtype="float32"), empty(3, 3, 3, dtype="float32")
    ).reaches("filter_image", is_separable=False, skips_zeros=True),
    "long filter with edges": call(
        ng.ndimage.correlate, empty(999, 999, dtype="uint16"), empty(41, 41, dtype="float32")
    ).reaches("filter_planes", has_edges=True, truncated_to="uint16"),
}
_DOUBLE = empty(512, 96, dtype="float64"), empty(96, 512, dtype="float64")
ACTIVATING = {
    f"float64 {name}": call(ng.mm, *_DOUBLE, activation=name).reaches(
        "gemm_tiled", epilogue__activation=name, epilogue__accumulator_type="float64"
    )
    for name in ("gelu", "silu", "tanh", "hardswish")
}
COMPLEX = {
    "complex product": call(ng.mm, empty(4096, 1, dtype="complex64"), empty(1, 4096, dtype="complex64")).reaches(
        "combine_parts gemm_thin", sources=2, targets=4
    ),
} | {
    f"complex batch with {part} parts": call(ng.bmm, *[empty(300, 90, 90, dtype=dtype)] * 2).reaches(
        {90: "gemm_warpgroups", ...: "combine_parts gemm_tiled"}, dtype={90: dtype, ...: part}
    )
    for dtype, part in [("complex64", "float32"), ("complex128", "float64")]
}
SPECTRAL = {
    "float64 fft": call(ng.signal.fftconvolve, *[empty(9, 40, dtype="int16")] * 2).reaches(
        "fft_pass fft_pass", value_type="float64"
    ),
}
CASES = MOVING | MULTIPLYING | FILTERING | ACTIVATING | COMPLEX | SPECTRAL


def for_sm(expected, sm):
    return expected.get(sm, expected[...]) if isinstance(expected, dict) else expected


def field_of(launches, field):
    """From the last kernel whose config has it."""
    configs = [launch.kernel.config for launch in launches]
    owners = [config for config in configs if hasattr(config, field.split("__")[0])]
    return attrgetter(field.replace("__", "."))(owners[-1]) if owners else None


def kernel_source():
    modules = pkgutil.walk_packages(ops.__path__, "numba_gems.ops.")
    return "".join(inspect.getsource(importlib.import_module(module.name)) for module in modules)


def count_of_kernels():
    return len(re.findall(r"^ +@cuda\.jit", kernel_source(), re.MULTILINE))
