"""Unpooling with any indices. Among duplicates the last wins, so each place first learns who its writer is."""

from typing import NamedTuple

from numba_gems.core.images import IndexSpace, Strided
from numba_gems.core.params import FastDivmod, Pointer
from numba_gems.core.program import Fault, KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide64, i32, i64, inside
from numba_gems.device.declare import device_function
from numba_gems.device.memory import ATOMIC_MAX
from numba_gems.device.phases import begin_job, end_job
from numba_gems.device.threads import block_count, block_index, sync_block, thread_index
from numba_gems.device.windows import element, spatial_coordinates

THREADS = 128
_CLEAR, _CLAIM, _WRITE = range(3)
_PHASES = 3


class UnpoolConfig(NamedTuple):
    winner_type: str
    only_after_strays: bool  # another kernel ran first, and its result stands unless it set the flag
    splits_planes: bool


class Unpooling(NamedTuple):
    image: Strided
    pooled: Strided
    indices: Strided
    winners: Pointer
    image_space: IndexSpace
    pooled_space: IndexSpace
    channels: FastDivmod
    splits: FastDivmod  # the jobs of one plane
    fault: Fault


def clear_words(config: None) -> KernelFunction:
    @cuda.jit
    def kernel(words: Pointer) -> None:
        words[thread_index()] = 0

    return kernel


@device_function
def _plane_size(space: IndexSpace) -> int:
    return space.spatial[0].value * space.spatial[1].value * space.spatial[2].value


@device_function
def _in_plane(image: Strided, space: IndexSpace, batch: int, channel: int, index: int) -> Pointer:
    _, z, y, x = spatial_coordinates(index, space)
    return element(image, batch, channel, z, y, x)


def unpool_anywhere(config: UnpoolConfig) -> KernelFunction:
    winner_type, only_after_strays, splits_planes = config
    atomic_max = ATOMIC_MAX[winner_type]

    @device_function
    def work(call: Unpooling, phase: int, job: int) -> None:
        image, pooled, indices, all_winners, image_space, pooled_space, channels, splits, fault = call
        plane, split = divide64(job, splits)
        batch, channel = divide64(plane, channels)
        size, first, step = _plane_size(image_space), split * THREADS + thread_index(), splits.value * THREADS
        winners = all_winners + plane * size
        if phase == _CLEAR:
            for place in range(first, size, step):
                winners[place] = -1
        elif phase == _CLAIM:
            for source in range(first, _plane_size(pooled_space), step):
                index = _in_plane(indices, pooled_space, batch, channel, source)[0]
                if inside(index, size):
                    atomic_max(winners + index, source)
                else:
                    fault.flag[0] = fault.number
        elif phase == _WRITE:
            for place in range(first, size, step):
                winner = i64(winners[place])
                value = _in_plane(pooled, pooled_space, batch, channel, winner)[0] if winner >= 0 else 0
                _in_plane(image, image_space, batch, channel, place)[0] = value

    @cuda.jit
    def kernel(call: Unpooling, jobs: int, stray_flag: Pointer, counters: Pointer) -> None:
        if only_after_strays and stray_flag[0] == 0:
            return
        if splits_planes:
            phase, job = begin_job(counters, _PHASES, i32(jobs))
            while phase < _PHASES:
                work(call, phase, i64(job))
                end_job(counters)
                phase, job = begin_job(counters, _PHASES, i32(jobs))
        else:
            for plane in range(i64(block_index()), jobs, block_count()):
                for phase in range(_PHASES):
                    work(call, phase, plane)
                    sync_block()

    return kernel
