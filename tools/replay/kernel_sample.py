"""Calls that between them launch every kernel and its main variants, each with the architecture to compile it for."""

from .calls import Call, Counts, Operand


def _array(*shape: int, dtype: str = "float16", last: bool = False) -> Operand:
    return Operand(shape, dtype, "channels_last" if last else "contiguous")


def _max_pool_backward(image: Operand, size: int, *window: int) -> Call:
    pooled = (Operand((*image.shape[:2], size, size), dtype, image.layout) for dtype in (image.dtype, "int64"))
    return Call("max_pool2d_backward", next(pooled), image, next(pooled), *window)


_SQUARE, _SINGLE = _array(4096, 4096), _array(2048, 2048, dtype="float32")
_LAYER, _FILTERS = _array(64, 128, 28, 28, last=True), _array(128, 128, 3, 3, last=True)
_PLANES, _SMALL = _array(8, 64, 112, 112), _array(8, 64, 40, 40, last=True)
_WIDE = _array(64, 240, 28, 28, last=True)

CALLS = {
    "sm_75": [
        Call("mm", _SQUARE, _SQUARE),
        Call("max_pool2d", _array(8, 64, 56, 56, dtype="bfloat16", last=True), 2),
        Call("conv2d", _array(8, 32, 56, 56, dtype="float32"), _array(32, 1, 3, 3, dtype="float32"), groups=32),
    ],
    "sm_80": [
        Call("addmm", _array(4096), _SQUARE, _SQUARE, activation="silu"),
        Call("mm", _SINGLE, _SINGLE, precision="tf32"),
        Call("mm", _SINGLE, _SINGLE, precision="bf16x6"),
        Call("conv2d", _LAYER, _FILTERS, None, 1, 1),
        Call("conv2d_weight", _LAYER, _FILTERS.shape, _LAYER, 1, 1),
    ],
    "sm_90": [
        Call("max_pool2d_with_indices", _array(1, 9, 9, dtype="bfloat16"), (4, 5)),
        Call("max_pool2d_with_indices", _PLANES, 3, 2, 1),
        Call("max_pool2d_with_indices", _array(128, 512, 7, 7), 3, 1, 1, 2),
        Call("max_pool3d", _array(2, 8, 16, 56, 56, dtype="uint8", last=True), 2),
        _max_pool_backward(_array(1, 1, 27, 27, dtype="float32"), 3, 9),
        _max_pool_backward(_SMALL, 20, 3, 2, 1),
        _max_pool_backward(_array(128, 512, 7, 7, dtype="float32"), 4, 3, 2, 1),
        Call("avg_pool2d", _PLANES, 3, 2, 1),
        Call("avg_pool2d_backward", _SMALL, _SMALL, 3, 1, 1),
        Call("adaptive_avg_pool2d", _PLANES, 3),
        Call("adaptive_avg_pool1d_backward", _array(8, 3), _array(8, 7)),
        Call("adaptive_avg_pool2d", _PLANES, 24),
        Call("adaptive_avg_pool2d", _SMALL, 1),
        Call("adaptive_avg_pool2d_backward", _array(8, 64, 1, 1), _PLANES),
        Call("adaptive_avg_pool2d_backward", _array(8, 64, 9, 9), _PLANES),
        Call("adaptive_max_pool1d_backward", _array(8, 3), _array(8, 7), _array(8, 3, dtype="int64")),
        _max_pool_backward(_PLANES, 14, 8),
        _max_pool_backward(_SMALL, 5, 8),
        Call("max_pool2d_with_indices", _array(1, 1, 900, 900), 51, 1),
        _max_pool_backward(_array(1, 1, 900, 900), 800, 101, 1),
        _max_pool_backward(_SMALL, 32, 9, 1),
        Call("max_unpool2d", _PLANES, _array(*_PLANES.shape, dtype="int64"), 2),
        Call("max_unpool2d", _array(8, 64, 7, 7), _array(8, 64, 7, 7, dtype="int64"), 2),
        Call("repeat_interleave", _SQUARE, 3),
        Call("repeat_interleave", Operand((50, 30, 7), "int8", "transposed"), 3, 1),
        Call("repeat_interleave", _array(2, 9000, 3, dtype="float32"), Counts(9000, 2), 1),
        Call("repeat_interleave", Counts(4000, 2, "int32")),
        Call("sum_repeats", _array(2, 800, 3), Counts(2, 400), 2),
        Call("sum_repeats", _array(1, 600_000, 1), Counts(30_000, 20), 30_000),
        Call("mm", _SQUARE, _SQUARE),
        Call("addmm", _array(4095), _array(4095, 4095), _array(4095, 4095), activation="gelu"),
        Call("linear", *[_array(256, 65536, dtype="bfloat16")] * 2),
        Call("baddbmm", *[_array(8, 512, 512)] * 3, activation="relu"),
        Call("mm", _SINGLE, _SINGLE, activation="tanh"),
        Call("mm", _SINGLE, _array(2048, 1, dtype="float32")),
        Call("mm", *[_array(1024, 1024, dtype="complex64")] * 2),
        Call("mm", _array(4096, 1, dtype="complex64"), _array(1, 4096, dtype="complex64")),
        Call("mm", _array(3000, 190), _array(190, 14)),
        Call("mm", _array(1301, 23, dtype="float32"), _array(23, 3001, dtype="float32")),
        Call("bmm", *[_array(100_000, 3, 3)] * 2),
        Call("bmm", _array(4096, 49, 32), _array(4096, 32, 49)),
        Call("mm", _SINGLE, _SINGLE, precision="tf32"),
        Call("mm", _SINGLE, _SINGLE, precision="bf16x6"),
        Call("mm", *[_array(1024, 1024, dtype="float64")] * 2),
        Call("conv2d", _LAYER, _FILTERS, _array(128), 1, 1, residual=_LAYER),
        Call("conv2d_weight", _LAYER, _FILTERS.shape, _LAYER, 1, 1),
        Call("conv2d", _array(64, 64, 56, 56), _array(64, 64, 3, 3), None, 1, 1),
        Call("conv3d", _array(2, 3, 9, 9, 9), _array(8, 3, 3, 3, 3), algorithm="im2col"),
        Call("conv2d", _LAYER, _array(128, 1, 3, 3), _array(128), 1, 1, 1, 128),
        Call("conv2d_input", _PLANES.shape, _array(64, 1, 3, 3), _array(8, 64, 56, 56), 2, 1, 1, 64),
        Call("conv2d_weight", _PLANES, (64, 4, 3, 3), _PLANES, 1, 1, 1, 16),
        Call("conv2d", _array(8, 3, 224, 224), _array(64, 3, 7, 7), _array(64), 2, 3),
        Call("conv2d_input", (8, 3, 224, 224), _array(64, 3, 7, 7), _PLANES, 2, 3),
        Call("conv2d_weight", _array(8, 3, 224, 224), (64, 3, 7, 7), _PLANES, 2, 3),
        Call("conv2d_input", (8, 64, 224, 224), _array(64, 64, 2, 2), _PLANES, 2),
        Call("conv2d", _array(1, 1, 999, 999), _array(1, 1, 33, 33)),
        Call("conv2d", _array(64, 96, 56, 56, last=True), _array(96, 1, 7, 7), None, 1, 3, 1, 96),
        Call("conv2d_weight", _WIDE, (240, 1, 5, 5), _WIDE, 1, 2, 1, 240),
        Call("ndimage.gaussian_filter", _array(999, 999, dtype="uint16"), 2),
        Call("ndimage.correlate", _SINGLE, _array(3, 3, dtype="float32")),
        Call("ndimage.maximum_filter", _SINGLE, 5),
        Call("ndimage.minimum_filter", _SINGLE, None, [[0, 1], [1, 1]]),
        Call("unfold", _PLANES, 3, 1, 1),
        Call("signal.fftconvolve", _SINGLE, _array(63, 63, dtype="float32")),
        Call("signal.upfirdn", _array(99), _SINGLE, 3, 2),
        Call("fold", _array(8, 72, 196), 14, 3, 1, 1),
    ],
}
