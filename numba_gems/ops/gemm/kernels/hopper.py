"""The wgmma loop, for Hopper. Blocks stay resident: two threads load stages, and teams of four warps multiply them.

The teams either share each tile's rows, or take tiles in turn, so that one stores while the other multiplies.
"""

from typing import Any

from numba_gems.device import cuda, hopper
from numba_gems.device.arithmetic import divide, i32, select, unrolled
from numba_gems.device.declare import device_function
from numba_gems.device.dependent_launch import griddep_wait, prefetch
from numba_gems.device.memory import registers, shared_address, shared_memory
from numba_gems.device.threads import block_count, block_index, sync_block, thread_index

from ..epilogue import EpilogueParams
from ..hopper_layout import Boxing, Place, Sources, Warpgroups
from ..problem import Schedule
from . import boxes, hopper_epilogue
from .ring import empty, full, next_position, releaser, stage_memory
from .schedule import work_at

TURN = 3  # the first of two named barriers by which alternating teams hand over


def _descriptor(config: Boxing) -> device_function:
    """The low word of the matrix descriptor for some rows of a tile and one instruction's depth."""
    row_bytes, between_boxes = config.bytes // config.extent, config.bytes // config.extent * config.width
    step_bytes = 32 if config.along_depth else 16 * config.span

    @device_function
    def describe(tile: int, row: int, step: int) -> int:
        return tile + (row * (row_bytes // 16) + (step * step_bytes // 16 + (between_boxes // 16 << 16)))

    return describe


@device_function
def _tile_at(place: Place, stage: int, step: int) -> int:
    return place.start + stage * place.per_stage + step * place.per_step


def _producer(config: Warpgroups, side: int, load_residual: device_function) -> device_function:
    """Each factor has its own, because one thread cannot ask for both as fast as a small tile is multiplied."""
    rows, columns, depth, cluster = config.left.extent, config.right.extent, config.depth, config.cluster
    boxing = (config.left, config.right)[side]
    load, tile_bytes = boxes.loader(boxing, side, cluster if side else 1), boxing.bytes
    residual_steps, has_outer_depth = config.residual_steps, config.has_outer_depth
    residual_width = columns // (residual_steps or 1)

    @device_function
    def produce(schedule: Schedule, sources: Sources) -> None:
        factor, place, sharer = sources.factors[side], sources.places[side], block_index() % cluster
        stage, phase = i32(0), i32(1)  # in the first round, every stage counts as released
        for item in range(block_index() // cluster, schedule.items, block_count() // cluster):
            matrix, batch, row, column, first, stop = work_at(item, schedule)
            top, left = (row * cluster + sharer) * rows, column * columns
            is_needed = (item == block_index() // cluster) | (place.per_stage > 0)
            griddep_wait()
            for step in range(first, stop):
                outer, inner = divide(step, sources.inner_steps) if has_outer_depth else (i32(0), step)
                tile = shared_memory("uint8") + 16 * _tile_at(place, stage, step)
                hopper.mbarrier_wait(empty(stage), phase)
                hopper.mbarrier_expect_tx(full(stage), select(is_needed, i32(tile_bytes), 0))
                if is_needed:
                    load(tile, full(stage), factor, batch, left if side else top, outer, inner * depth, sharer)
                stage, phase = next_position(stage, phase, sources.stages)
            for chunk in range(i32(residual_steps)):
                hopper.mbarrier_wait(empty(stage), phase)
                hopper.mbarrier_expect_tx(full(stage), side * 2 * rows * residual_width)
                if side:
                    at = left + chunk * residual_width
                    load_residual(stage_memory(sources, stage), full(stage), sources.residual, matrix, top, at)
                stage, phase = next_position(stage, phase, sources.stages)

    return produce


def _consumer(config: Warpgroups, way_out: hopper_epilogue.WayOut) -> device_function:
    _, fetch_bias, share_bias, store = way_out
    rows, columns, slabs, cluster = config.left.extent, config.right.extent, config.slabs, config.cluster
    alternates = config.alternates
    residual_steps = config.residual_steps
    factors = ((boxing.span, not boxing.along_depth) for boxing in (config.left, config.right))
    multiply = hopper.wgmma_async(config.dtype, columns, *factors)
    count = slabs * columns // 2
    steps = config.left.bytes // rows // 32
    describe_left, describe_right = _descriptor(config.left), _descriptor(config.right)
    await_products, release = hopper.wgmma_waiter(count), releaser(cluster)

    hands_over_early, hands_over_late = alternates and not residual_steps, alternates and residual_steps > 0

    @device_function
    def await_residual(stage: int, phase: int, stages: int) -> None:
        """A parity tells only two rounds apart, so the other team must not wait for a stage that is a round behind."""
        for _ in range(i32(residual_steps)):
            hopper.mbarrier_wait(full(stage), phase)
            stage, phase = next_position(stage, phase, stages)

    @device_function
    def consume(schedule: Schedule, sources: Sources, output: EpilogueParams, team: int) -> None:
        sums, bias = registers(count, "float32"), registers(4, "float32")
        for i in unrolled(count):
            sums[i] = 0
        (left_place, right_place), stages = sources.places, sources.stages
        origin = shared_address(shared_memory("uint8")) // 16 & 0x3FFF
        stage, phase, flip, turn = i32(0), i32(0), i32(0), i32(0)
        own_rows, stride = i32(0) if alternates else team * (64 * slabs), block_count() // cluster
        for item in range(block_index() // cluster, schedule.items, stride):
            matrix, _, row, column, first, stop = work_at(item, schedule)
            turn += 1
            if alternates and turn % 2 == team:  # the other team's tile
                passed = stage + (stop - first + residual_steps)
                stage, phase = passed % stages, phase ^ passed // stages % 2
                continue
            place = matrix, (row * cluster + block_index() % cluster) * rows + own_rows, column * columns
            griddep_wait()
            fetch_bias(bias, output, place)
            if alternates and turn > 1:
                hopper.named_barrier_sync(TURN + team, 256)

            previous = stage
            for step in range(first, stop):
                left_tile = origin + _tile_at(left_place, stage, step)
                right_tile = origin + _tile_at(right_place, stage, step)
                hopper.mbarrier_wait(full(stage), phase)
                hopper.wgmma_fence()
                for part in unrolled(steps):
                    right = describe_right(right_tile, i32(0), part)
                    for slab in unrolled(slabs):
                        left = describe_left(left_tile, own_rows + 64 * slab, part)
                        multiply(sums + slab * (columns // 2), left, right, (step > first) | (part > 0))
                hopper.wgmma_commit()
                hopper.wgmma_wait_all_but_last()
                if step > first:
                    release(previous)
                previous = stage
                stage, phase = next_position(stage, phase, stages)
            if hands_over_early and item + stride < schedule.items:
                hopper.named_barrier_arrive(TURN + 1 - team, 256)
            share_bias(bias, output, team)
            await_products(sums)
            release(previous)
            if hands_over_late and item + stride < schedule.items:
                await_residual(stage, phase, stages)
                hopper.named_barrier_arrive(TURN + 1 - team, 256)
            stage, phase, flip = store(sums, bias, output, sources, place, team, (stage, phase, flip))
        hopper.tma_store_wait_read()

    return consume


def gemm_warpgroups(config: Warpgroups) -> Any:
    way_out = hopper_epilogue.way_out(config)
    produce_left, produce_right = (_producer(config, side, way_out.load_residual) for side in (0, 1))
    consume, cluster, maps = _consumer(config, way_out), config.cluster, config.maps
    readers = 4 * cluster * (1 if config.alternates else config.teams)

    @cuda.jit
    def kernel(schedule: Schedule, sources: Sources, output: EpilogueParams, spans: Any) -> None:
        warp = hopper.warp_index()
        if thread_index() < sources.stages:
            hopper.mbarrier_init(full(thread_index()), 2)
            hopper.mbarrier_init(empty(thread_index()), readers)
            hopper.fence_mbarrier_init()
        if warp == 1 and thread_index() % 32 < maps:
            hopper.prefetch_tensor_map(hopper.tensor_map(thread_index() % 32))
        sync_block()
        if cluster > 1:
            hopper.sync_cluster()

        if warp < 4:
            if warp == 0 and hopper.elect_one():
                produce_left(schedule, sources)
            elif warp == 1 and hopper.elect_one():
                produce_right(schedule, sources)
            elif warp >= 2:
                prefetch(spans, thread_index() % 64, 64)
        else:
            consume(schedule, sources, output, warp // 4 - 1)
        if cluster > 1:  # the other block may still signal our barriers
            hopper.sync_cluster()

    return kernel
