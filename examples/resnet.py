"""ResNet inference on NumPy or CuPy arrays, from weights with torchvision's and timm's names."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, Final, Literal

import numpy as np

import numba_gems

LAST: Final = "channels_last"


class ResNet:
    def __init__(self, weights: Mapping[str, np.ndarray], xp: Any, dtype: str) -> None:
        self.xp, self.layers = xp, {}
        for name in (key.removesuffix(".weight") for key, value in weights.items() if value.ndim == 4):
            # At inference, batch norm only scales and shifts each channel, which the convolution can do itself.
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"].astype("float32") + 1e-5)
            filters = np.moveaxis(weights[f"{name}.weight"] * scale[:, None, None, None], 1, -1)
            bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
            self.layers[name] = xp.asarray(filters, dtype, order="C"), xp.asarray(bias, "float32")
        self.head = xp.asarray(weights["fc.weight"], dtype), xp.asarray(weights["fc.bias"], "float32")

    def convolve(
        self, name: str, x: Any, stride: int = 1, residual: Any = None, activation: Literal["relu"] | None = "relu"
    ) -> Any:
        weight, bias = self.layers[name]
        padding = weight.shape[1] // 2
        return numba_gems.conv2d(
            x, weight, bias, stride, padding, residual=residual, activation=activation, data_format=LAST
        )

    def block(self, name: str, x: Any, stride: int) -> Any:
        shortcut = f"{name}.downsample.0"
        residual = self.convolve(shortcut, x, stride, activation=None) if shortcut in self.layers else x
        if f"{name}.conv3" not in self.layers:
            return self.convolve(f"{name}.conv2", self.convolve(f"{name}.conv1", x, stride), residual=residual)
        x = self.convolve(f"{name}.conv2", self.convolve(f"{name}.conv1", x), stride)
        return self.convolve(f"{name}.conv3", x, residual=residual)

    def __call__(self, images: Any) -> Any:
        """The logits of normalised (batch, height, width, 3) images."""
        x = numba_gems.max_pool2d(self.convolve("conv1", images, 2), 3, 2, 1, data_format=LAST)
        for stage in range(1, 5):
            for number in itertools.count():
                if f"layer{stage}.{number}.conv1" not in self.layers:
                    break
                x = self.block(f"layer{stage}.{number}", x, 2 if stage > 1 and number == 0 else 1)
        features = numba_gems.adaptive_avg_pool2d(x, 1, data_format=LAST)[:, 0, 0]
        return numba_gems.linear(features, *self.head, out_dtype="float32")

    def graph(self, images: Any) -> Callable[[], Any]:
        """A function that replays the network, as one CUDA graph, on whatever the CuPy array `images` then holds."""
        cuda = self.xp.cuda
        self(images)  # compiles the kernels
        pool = cuda.MemoryPool()  # the graph's own, so that nothing else is given its memory
        with cuda.Stream(non_blocking=True) as stream, cuda.using_allocator(pool.malloc):
            stream.begin_capture()
            logits = self(images)
            graph = stream.end_capture()

        def replay(_kept: Any = (pool, images, self)) -> Any:
            graph.launch()
            return logits

        return replay
