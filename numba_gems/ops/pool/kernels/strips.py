"""The strip kernels: two ways to give each thread a strip, for the forward and backward passes alike."""

from numba_gems.core.images import Strided
from numba_gems.core.params import Pointer
from numba_gems.core.program import KernelFunction
from numba_gems.device import cuda
from numba_gems.device.arithmetic import divide, i32, i64
from numba_gems.device.declare import device_function
from numba_gems.device.memory import cp_async_wait_all, shared_memory
from numba_gems.device.staging import mirror, run_copier
from numba_gems.device.threads import block_index, sync_block, thread_index
from numba_gems.device.windows import Plane

from .divisor import AvgDivisor
from .strip_avg import average_backward_strip, average_strip
from .strip_backward import backward_strip
from .strip_layout import PoolPass, StagedRows, Stages, StripConfig, StripGeometry, StripGrid
from .strip_max import forward_strip


def _strip_function(config: StripConfig) -> device_function:
    if config.direction in (PoolPass.AVERAGE, PoolPass.AVERAGE_BACKWARD):
        return average_strip(config) if config.direction.is_forward else average_backward_strip(config)
    return forward_strip(config) if config.direction.is_forward else backward_strip(config)


def _place_function(config: StripConfig) -> device_function:
    has_middle_axis = config.has_middle_axis

    @device_function
    def place(index: int, grid: StripGrid) -> tuple[int, int, int, int]:
        """The plane, the strip in it, and the place on the two other axes."""
        index, x = divide(index, grid.last)
        index, y = divide(index, grid.middle) if has_middle_axis else (index, i32(0))
        plane, strip = divide(index, grid.strips)
        return plane, strip, y, x

    return place


@device_function
def _plane(array: Strided, batch: int, channel: int) -> Plane:
    data = array.data + (batch * array.batch + channel * array.channel)
    return Plane(data, array.steps[0], array.steps[1], array.steps[2])


def pool_strips(config: StripConfig) -> KernelFunction:
    do_strip, place = _strip_function(config), _place_function(config)
    threads, vector, channels_inner = config.threads, config.vector, config.channels_inner

    @cuda.jit
    def kernel(
        image: Strided,
        pooled: Strided,
        indices: Strided,
        shape: StripGeometry,
        grid: StripGrid,
        extra: Pointer | AvgDivisor,
    ) -> None:
        """Neighbouring threads take neighbours in memory, and the L1 cache serves what their windows share."""
        index = block_index() * threads + thread_index()
        if index >= grid.total:
            return
        if channels_inner:
            index, group = divide(index, grid.channels)
            batch, strip, y, x = place(index, grid)
        else:
            plane, strip, y, x = place(index, grid)
            batch, group = divide(plane, grid.channels)
        channel = group * vector
        planes = _plane(image, batch, channel), _plane(pooled, batch, channel), _plane(indices, batch, channel)
        do_strip(planes[0], planes[1], planes[2], strip, y, x, shape, extra)

    return kernel


@device_function
def _run_of(stage: StagedRows, first_strip: int, planes: int, last_strip: int) -> tuple[int, int]:
    """The start, within its first plane, and the length of what a run of strips over `planes + 1` planes touches."""
    first_row = max(min(first_strip * stage.step + stage.start, stage.rows - stage.margin), 0)
    end_row = min(max(last_strip * stage.step + stage.start + stage.length, stage.margin), stage.rows)
    return first_row * stage.row_size, (planes * stage.rows + end_row - first_row) * stage.row_size


@device_function
def _staged_plane(copy: Pointer, start: int, array: Strided, stage: StagedRows, plane: int) -> Plane:
    return Plane(copy + (plane * stage.rows * stage.row_size - start), array.steps[0], array.steps[1], i32(1))


def pool_staged_strips(config: StripConfig) -> KernelFunction:
    do_strip, place = _strip_function(config), _place_function(config)
    threads, dtype, index_dtype = config.threads, config.dtype, config.index_dtype
    forward, with_indices = config.direction.is_forward, config.direction.has_indices
    copy_in, copy_out = run_copier(dtype, threads, to_shared=True), run_copier(dtype, threads, to_shared=False)
    copy_indices = run_copier(index_dtype, threads, to_shared=not forward)

    @device_function
    def locate(
        array: Strided, shared: Pointer, stage: StagedRows, plane: int, strip: int, planes: int, last_strip: int
    ) -> tuple[Pointer, Pointer, int, int]:
        """The run in global memory, its copy in shared memory, its start in its first plane, and its length."""
        start, count = _run_of(stage, strip, planes, last_strip)
        original = array.data + (i64(plane) * (stage.rows * stage.row_size) + start)
        return original, mirror(shared + stage.place, original), start, count

    @cuda.jit
    def kernel(
        image: Strided,
        pooled: Strided,
        indices: Strided,
        shape: StripGeometry,
        grid: StripGrid,
        stages: Stages,
        per_block: int,
        extra: Pointer | AvgDivisor,
    ) -> None:
        """For contiguous arrays, where a run of strips reads one run of memory and writes another."""
        first = block_index() * per_block
        strips = min(per_block, grid.total - first)
        first_plane, first_strip = divide(first, grid.strips)
        planes, last_strip = divide(first_strip + strips - 1, grid.strips)
        run = first_plane, first_strip, planes, last_strip
        image_run, image_copy, image_start, image_count = locate(image, shared_memory(dtype), stages.image, *run)
        pooled_run, pooled_copy, pooled_start, pooled_count = locate(pooled, shared_memory(dtype), stages.pooled, *run)
        index_run, index_copy, _, _ = locate(indices, shared_memory(index_dtype), stages.indices, *run)

        if forward:
            copy_in(image_copy, image_run, image_count)
        else:
            if with_indices:
                copy_indices(index_copy, index_run, pooled_count)
            copy_in(pooled_copy, pooled_run, pooled_count)
        cp_async_wait_all()
        sync_block()

        width = grid.middle.value * grid.last.value
        for index in range(first_strip * width + thread_index(), (first_strip + strips) * width, threads):
            plane, strip, y, x = place(index, grid)
            image_plane = _staged_plane(image_copy, image_start, image, stages.image, plane)
            pooled_plane = _staged_plane(pooled_copy, pooled_start, pooled, stages.pooled, plane)
            index_plane = _staged_plane(index_copy, pooled_start, pooled, stages.pooled, plane)
            do_strip(image_plane, pooled_plane, index_plane, strip, y, x, shape, extra)
        sync_block()

        if forward:
            copy_out(pooled_run, pooled_copy, pooled_count)
            if with_indices:
                copy_indices(index_run, index_copy, pooled_count)
        else:
            copy_out(image_run, image_copy, image_count)

    return kernel
