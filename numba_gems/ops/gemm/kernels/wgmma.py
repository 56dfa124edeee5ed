"""The persistent wgmma kernel for Hopper: two producer threads load stages, and consumer warpgroups multiply them.

The consumers either split each tile along M, or take whole tiles in turn (pingpong), so that one runs its epilogue
while the other multiplies. bf16x6 and the types that wgmma lacks have consumers of their own.
"""

from numba_gems.core.params import Span
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda, hopper
from numba_gems.device.arithmetic import divide, i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait, prefetch
from numba_gems.device.memory import registers, shared_address, shared_memory
from numba_gems.device.threads import block_count, block_index, sync_block, thread_index

from . import exact_consumers, tma, wgmma_bf16x6, wgmma_epilogue
from .epilogue import EpilogueParams
from .pipeline import advance, descriptor, empty, full, init_barriers, releaser, stage_memory, tile_at
from .scheduler import TileSchedule, work_at
from .wgmma_config import PipelineParams, WgmmaConfig

TURN = 3  # the first of two named barriers by which pingpong warpgroups hand over


def _producer(config: WgmmaConfig, side: int, load_residual: device_function) -> device_function:
    """One for each operand: a single thread cannot issue both loads as fast as a small tile is multiplied."""
    tile_m, tile_n, tile_k, cluster = config.left.extent, config.right.extent, config.tile_k, config.cluster
    smem_layout = (config.left, config.right)[side]
    load, tile_bytes = tma.loader(smem_layout, side, cluster if side else 1), smem_layout.bytes
    residual_steps, has_outer_k = config.residual_steps, config.has_outer_k
    residual_width = tile_n // (residual_steps or 1)

    @device_function
    def produce(schedule: TileSchedule, pipeline: PipelineParams) -> None:
        operand, place, cluster_rank = pipeline.operands[side], pipeline.places[side], block_index() % cluster
        stage, phase = i32(0), i32(1)  # in the first round, every stage counts as released
        for item in range(block_index() // cluster, schedule.items, block_count() // cluster):
            matrix, batch, row, column, first, stop = work_at(item, schedule)
            top, left = (row * cluster + cluster_rank) * tile_m, column * tile_n
            is_needed = (item == block_index() // cluster) | (place.per_stage > 0)
            griddep_wait()
            for step in range(first, stop):
                outer, inner = divide(step, pipeline.inner_steps) if has_outer_k else (i32(0), step)
                tile = shared_memory("uint8") + 16 * tile_at(place, stage, step)
                hopper.mbarrier_wait(empty(stage), phase)
                hopper.mbarrier_expect_tx(full(stage), select(is_needed, i32(tile_bytes), 0))
                if is_needed:
                    load(tile, full(stage), operand, batch, left if side else top, outer, inner * tile_k, cluster_rank)
                stage, phase = advance(stage, phase, pipeline.stages)
            for chunk in range(i32(residual_steps)):
                hopper.mbarrier_wait(empty(stage), phase)
                hopper.mbarrier_expect_tx(full(stage), side * 2 * tile_m * residual_width)
                if side:
                    at = left + chunk * residual_width
                    load_residual(stage_memory(pipeline, stage), full(stage), pipeline.residual, matrix, top, at)
                stage, phase = advance(stage, phase, pipeline.stages)

    return produce


def _consumer(config: WgmmaConfig, hooks: wgmma_epilogue.EpilogueHooks) -> device_function:
    _, fetch_bias, share_bias, store = hooks
    tile_m, tile_n, slabs, cluster = config.left.extent, config.right.extent, config.slabs, config.cluster
    pingpong = config.pingpong
    residual_steps = config.residual_steps
    operands = ((smem_layout.span, not smem_layout.k_major) for smem_layout in (config.left, config.right))
    multiply = hopper.wgmma_async(config.dtype, tile_n, *operands)
    count = slabs * tile_n // 2
    steps = config.left.bytes // tile_m // 32
    describe_left, describe_right = descriptor(config.left), descriptor(config.right)
    wgmma_wait, release = hopper.wgmma_waiter(count), releaser(cluster)

    hands_over_early, hands_over_late = pingpong and not residual_steps, pingpong and residual_steps > 0

    @device_function
    def await_residual(stage: int, phase: int, stages: int) -> None:
        """A phase bit tells only two rounds apart, so the other warpgroup must not wait a round ahead of a stage."""
        for _ in range(i32(residual_steps)):
            hopper.mbarrier_wait(full(stage), phase)
            stage, phase = advance(stage, phase, stages)

    @device_function
    def consume(schedule: TileSchedule, pipeline: PipelineParams, output: EpilogueParams, warpgroup: int) -> None:
        acc, bias = registers(count, "float32"), registers(4, "float32")
        for i in unrolled(count):
            acc[i] = 0
        (left_place, right_place), stages = pipeline.places, pipeline.stages
        origin = shared_address(shared_memory("uint8")) // 16 & 0x3FFF
        stage, phase, flip, turn = i32(0), i32(0), i32(0), i32(0)
        own_rows, stride = i32(0) if pingpong else warpgroup * (64 * slabs), block_count() // cluster
        for item in range(block_index() // cluster, schedule.items, stride):
            matrix, _, row, column, first, stop = work_at(item, schedule)
            turn += 1
            if pingpong and turn % 2 == warpgroup:  # the other warpgroup's tile
                passed = stage + (stop - first + residual_steps)
                stage, phase = passed % stages, phase ^ passed // stages % 2
                continue
            place = matrix, (row * cluster + block_index() % cluster) * tile_m + own_rows, column * tile_n
            griddep_wait()
            fetch_bias(bias, output, place)
            if pingpong and turn > 1:
                hopper.named_barrier_sync(TURN + warpgroup, 256)

            previous = stage
            for step in range(first, stop):
                left_tile = origin + tile_at(left_place, stage, step)
                right_tile = origin + tile_at(right_place, stage, step)
                hopper.mbarrier_wait(full(stage), phase)
                hopper.wgmma_fence()
                for k_slice in unrolled(steps):
                    right = describe_right(right_tile, i32(0), k_slice)
                    for slab in unrolled(slabs):
                        left = describe_left(left_tile, own_rows + 64 * slab, k_slice)
                        multiply(acc + slab * (tile_n // 2), left, right, (step > first) | (k_slice > 0))
                hopper.wgmma_commit()
                hopper.wgmma_wait_all_but_last()
                if step > first:
                    release(previous)
                previous = stage
                stage, phase = advance(stage, phase, stages)
            if hands_over_early and item + stride < schedule.items:
                hopper.named_barrier_arrive(TURN + 1 - warpgroup, 256)
            share_bias(bias, output, warpgroup)
            wgmma_wait(acc)
            release(previous)
            if hands_over_late and item + stride < schedule.items:
                await_residual(stage, phase, stages)
                hopper.named_barrier_arrive(TURN + 1 - warpgroup, 256)
            stage, phase, flip = store(acc, bias, output, pipeline, place, warpgroup, (stage, phase, flip))
        hopper.tma_store_wait_read()

    return consume


def gemm_warpgroups(config: WgmmaConfig) -> KernelFunction:
    hooks = wgmma_epilogue.epilogue_hooks(config)
    produce_left, produce_right = (_producer(config, side, hooks.load_residual) for side in (0, 1))
    if config.warp_tile:
        consume = exact_consumers.consumer(config)
    else:
        consume = wgmma_bf16x6.consumer(config) if config.right.pieces > 1 else _consumer(config, hooks)
    cluster, maps = config.cluster, config.maps
    sync_all = hopper.sync_cluster if cluster > 1 else sync_block
    readers = 4 * cluster * (1 if config.pingpong else config.warpgroups)

    @cuda.jit
    def kernel(
        schedule: TileSchedule, pipeline: PipelineParams, output: EpilogueParams, spans: tuple[Span, ...]
    ) -> None:
        warp = hopper.warp_index()
        if 2 <= warp < 4:
            for number in unrolled(maps):
                hopper.prefetch_tensor_map(hopper.tensor_map(number))
        elif 4 <= warp < 8 and hopper.elect_one():
            init_barriers(warp - 4, readers)
        sync_all()
        if warp < 2:
            if hopper.elect_one():
                if warp & 1:
                    produce_right(schedule, pipeline)
                else:
                    produce_left(schedule, pipeline)
        elif warp < 4:
            prefetch(spans, thread_index() % 64, 64)
        else:
            consume(schedule, pipeline, output, warp // 4 - 1)
        if cluster > 1:  # the other block may still signal our barriers
            hopper.sync_cluster()

    return kernel
