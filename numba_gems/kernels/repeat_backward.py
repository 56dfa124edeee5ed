"""The gradient of repeat_interleave."""

from typing import Any

from numba import cuda

from ..device.arithmetic import i64
from ..device.memory import registers
from ..device.threads import block_index, thread_index
from ..device.windows import coordinates, element
from ..plan.images import Strided, Walk
from ..plan.repeat import THREADS


def sum_repeats(config: tuple[str, bool]) -> Any:
    sum_type, has_counts = config

    @cuda.jit
    def kernel(result: Strided, repeated: Strided, walk: Walk, each: int, ends: Any, total: int) -> None:
        """A thread adds the copies of one element, which lie along the channel axis."""
        index = i64(block_index()) * THREADS + thread_index()
        if index >= walk.total:
            return
        batch, channel, z, y, x = coordinates(index, walk)
        start, stop = channel * each, (channel + 1) * each
        if has_counts:
            start, stop = ends[channel - 1] if channel else i64(0), min(ends[channel], total)
        first, sums = element(repeated, batch, 0, z, y, x), registers(1, sum_type)
        sums[0] = 0
        for copy in range(start, stop):
            sums[0] += first[copy * repeated.channel]
        element(result, batch, channel, z, y, x)[0] = sums[0]

    return kernel
