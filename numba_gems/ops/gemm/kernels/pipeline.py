"""The stages of the wgmma loop's shared memory. A position in the ring is a stage and the parity of its round."""

from numba_gems.core.params import Pointer
from numba_gems.device.arithmetic import select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.hopper import fence_mbarrier_init, mbarrier_arrive, mbarrier_arrive_in_cluster, mbarrier_init
from numba_gems.device.memory import shared_memory
from numba_gems.device.threads import thread_index

from .wgmma_config import MAX_STAGES, PipelineParams, SmemLayout, SmemPlace


@device_function
def full(stage: int) -> Pointer:
    """The barrier that completes when a stage's bytes have arrived."""
    return shared_memory("int64") + stage


@device_function
def empty(stage: int) -> Pointer:
    """The barrier that completes when every warp which reads a stage is done with it."""
    return shared_memory("int64") + (MAX_STAGES + stage)


@device_function
def init_barriers(quarter: int, readers: int) -> None:
    """By one thread of each of four warps. Lanes with a barrier each would take turns, with a fence for every turn."""
    for i in unrolled(MAX_STAGES // 4):
        mbarrier_init(full(quarter * (MAX_STAGES // 4) + i), 2)
        mbarrier_init(empty(quarter * (MAX_STAGES // 4) + i), readers)
    fence_mbarrier_init()


@device_function
def stage_memory(pipeline: PipelineParams, stage: int) -> Pointer:
    return shared_memory("uint8") + (pipeline.ring_offset + stage * pipeline.stage_bytes)


def descriptor(config: SmemLayout) -> device_function:
    """The low word of the matrix descriptor for some rows of a tile and one instruction's K."""
    row_bytes = config.bytes // config.pieces // config.extent
    between_boxes = row_bytes * config.width
    step_bytes = 32 if config.k_major else 16 * config.span

    @device_function
    def describe(tile: int, row: int, step: int) -> int:
        return tile + (row * (row_bytes // 16) + (step * step_bytes // 16 + (between_boxes // 16 << 16)))

    return describe


@device_function
def tile_at(place: SmemPlace, stage: int, step: int) -> int:
    return place.start + stage * place.per_stage + step * place.per_step


@device_function
def advance(stage: int, phase: int, stages: int) -> tuple[int, int]:
    wraps = stage + 1 == stages
    return select(wraps, 0, stage + 1), select(wraps, phase ^ 1, phase)


def releaser(cluster: int) -> device_function:
    @device_function
    def release(stage: int) -> None:
        """Every block of a cluster writes to every block's stage, so all must hear."""
        lane = thread_index() % 32
        if lane < cluster:
            if cluster > 1:
                mbarrier_arrive_in_cluster(empty(stage), lane)
            else:
                mbarrier_arrive(empty(stage))

    return release
