"""Unpooling with any indices. Among duplicates the last wins, so each place first learns who its writer is."""

from typing import NamedTuple

from numba_gems.core.images import IndexSpace, Strided
from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import Fault, KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide64, i64, inside
from numba_gems.device.declare import device_function
from numba_gems.device.memory import ATOMIC_MAX
from numba_gems.device.threads import block_count, block_index, sync_block, thread_index
from numba_gems.device.windows import element, spatial_coordinates

THREADS = 128
CLEAR, CLAIM, WRITE = range(3)


class UnpoolConfig(NamedTuple):
    winner_type: str
    only_after_strays: bool  # strips ran first, and their result stands unless they set the flag


class Phases(NamedTuple):
    first: int
    last: int


def clear_flag(config: None) -> KernelFunction:
    @cuda.jit
    def kernel(flag: Pointer) -> None:
        flag[0] = 0

    return kernel


@device_function
def _plane_size(space: IndexSpace) -> int:
    return space.spatial[0].value * space.spatial[1].value * space.spatial[2].value


@device_function
def _in_plane(image: Strided, space: IndexSpace, batch: int, channel: int, index: int) -> Pointer:
    _, z, y, x = spatial_coordinates(index, space)
    return element(image, batch, channel, z, y, x)


def unpool_anywhere(config: UnpoolConfig) -> KernelFunction:
    winner_type, only_after_strays = config
    atomic_max = ATOMIC_MAX[winner_type]

    @cuda.jit
    def kernel(
        image: Strided,
        pooled: Strided,
        indices: Strided,
        all_winners: Pointer,
        image_space: IndexSpace,
        pooled_space: IndexSpace,
        planes: int,
        channels: FastDivmod,
        splits: FastDivmod,
        phases: Phases,
        stray_flag: Pointer,
        fault: Fault,
    ) -> None:
        if only_after_strays and stray_flag[0] == 0:
            return
        size, step = _plane_size(image_space), splits.value * THREADS
        for job in range(i64(block_index()), planes * splits.value, block_count()):
            plane, split = divide64(job, splits)
            batch, channel = divide64(plane, channels)
            winners, first = all_winners + plane * size, split * THREADS + thread_index()
            for phase in range(phases.first, phases.last + 1):
                if phase == CLEAR:
                    for place in range(first, size, step):
                        winners[place] = -1
                elif phase == CLAIM:
                    for source in range(first, _plane_size(pooled_space), step):
                        index = _in_plane(indices, pooled_space, batch, channel, source)[0]
                        if inside(index, size):
                            atomic_max(winners + index, source)
                        else:
                            fault.flag[0] = fault.number
                elif phase == WRITE:
                    for place in range(first, size, step):
                        winner = i64(winners[place])
                        value = _in_plane(pooled, pooled_space, batch, channel, winner)[0] if winner >= 0 else 0
                        _in_plane(image, image_space, batch, channel, place)[0] = value
                sync_block()

    return kernel
