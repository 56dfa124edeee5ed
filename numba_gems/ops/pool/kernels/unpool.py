"""Unpooling with any indices. Among duplicates the last wins, so each place first learns who its writer is."""

from typing import Any

from numba_gems.core.images import Strided, Walk
from numba_gems.core.params import FastDivmod
from numba_gems.core.program import Fault
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide64, i64, inside
from numba_gems.device.declare import device_function
from numba_gems.device.memory import ATOMIC_MAX
from numba_gems.device.threads import block_count, block_index, sync_block, thread_index
from numba_gems.device.windows import element, spatial_coordinates

from ..plan_max import CLAIM, CLEAR, THREADS, WRITE


def clear_flag(config: None) -> Any:
    @cuda.jit
    def kernel(flag: Any) -> None:
        flag[0] = 0

    return kernel


@device_function
def _plane_size(walk: Walk) -> int:
    return walk.spatial[0].value * walk.spatial[1].value * walk.spatial[2].value


@device_function
def _in_plane(image: Strided, walk: Walk, batch: int, channel: int, index: int) -> Any:
    _, z, y, x = spatial_coordinates(index, walk)
    return element(image, batch, channel, z, y, x)


def unpool_anywhere(config: tuple[str, bool]) -> Any:
    winner_type, only_after_strays = config
    atomic_max = ATOMIC_MAX[winner_type]

    @cuda.jit
    def kernel(
        image: Strided,
        pooled: Strided,
        indices: Strided,
        all_winners: Any,
        image_walk: Walk,
        pooled_walk: Walk,
        planes: int,
        channels: FastDivmod,
        parts: FastDivmod,
        phases: tuple[int, int],
        strays: Any,
        fault: Fault,
    ) -> None:
        if only_after_strays and strays[0] == 0:
            return
        size, step = _plane_size(image_walk), parts.value * THREADS
        for job in range(i64(block_index()), planes * parts.value, block_count()):
            plane, part = divide64(job, parts)
            batch, channel = divide64(plane, channels)
            winners, first = all_winners + plane * size, part * THREADS + thread_index()
            for phase in range(phases[0], phases[1] + 1):
                if phase == CLEAR:
                    for place in range(first, size, step):
                        winners[place] = -1
                elif phase == CLAIM:
                    for source in range(first, _plane_size(pooled_walk), step):
                        index = _in_plane(indices, pooled_walk, batch, channel, source)[0]
                        if inside(index, size):
                            atomic_max(winners + index, source)
                        else:
                            fault.flag[0] = fault.number
                elif phase == WRITE:
                    for place in range(first, size, step):
                        winner = i64(winners[place])
                        value = _in_plane(pooled, pooled_walk, batch, channel, winner)[0] if winner >= 0 else 0
                        _in_plane(image, image_walk, batch, channel, place)[0] = value
                sync_block()

    return kernel
