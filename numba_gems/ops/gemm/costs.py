"""Estimates of a GEMM's time in microseconds. The constants are fitted to timings on Hopper."""

import math
from collections.abc import Iterable
from functools import cached_property

from numba_gems.core.checks import is_complex
from numba_gems.core.dtypes import name_of
from numba_gems.core.gpu import LINE_BYTES, SECTOR_BYTES, Gpu
from numba_gems.core.matrix import Matrix, Operand, Patches, merged
from numba_gems.core.params import ceil_div

from . import split_k, tiled, wgmma
from .epilogue import Epilogue
from .footprints import GatherTraffic
from .operands import is_k_major
from .problem import Gemm, Tile

CYCLES_PER_US = 1700
LAUNCH_US = 1.09
_SUSTAINED_SHARE = 0.8  # of the memory's peak bandwidth
_SOFT_MAX_POWER = 4

# The kernels around the main loop.
_MAIN_LAUNCH_US, _COPY_LAUNCH_US, _UNFOLD_LAUNCH_US, _SPLIT_K_LAUNCH_US = 2.09, 0.78, 1.23, 0.86
_UNFOLD_BYTES_PER_BYTE, _UNFOLD_BYTES_PER_ELEMENT, _UNFOLD_BYTES_PER_IMAGE_BYTE = 0.73, 3, 1
_SPLIT_K_BYTES_PER_RESULT, _SPLIT_K_BYTES_PER_PARTIAL = 8.7, 4.4
# Besides those, where the result lies otherwise than the partial sums.
_SPLIT_K_BYTES_PER_SCALAR_LOAD, _SPLIT_K_BYTES_PER_SCATTERED_LOAD, _SPLIT_K_BYTES_PER_SCATTERED_STORE = 7.3, 20, 50
_PHASE_FIXED_SHARE = 0.4  # of the time of a stride's phase, which does not shrink with its K

# Epilogues. Cycles are for each accumulator, unless the name says otherwise.
_STORE_CYCLES, _STORE_CYCLES_PER_VECTOR = 0.198, 0.26
_NEAR_SCATTER_BYTES, _NEAR_SCATTER_CYCLES, _FAR_SCATTER_CYCLES = 64, 1.01, 2.15
_TERM_SHARE = 0.39  # of the stores' time, added by each term
_PARTIAL_STORE_CYCLES = 0.255
_TMA_STORE_CYCLES, _TMA_STORE_CYCLES_PER_CHUNK = 0.076, 36
_ROW_STORE_CYCLES, _ROW_STORE_CYCLES_PER_CHUNK = 0.11, 1530

# The wgmma loop.
_PROLOGUE_CYCLES, _CLUSTER_SYNC_CYCLES, _EPILOGUE_START_CYCLES = 550, 780, 62
_PINGPONG_EPILOGUE_SLOWDOWN, _ONE_WARPGROUP_EPILOGUE_SLOWDOWN = 1.66, 1.24
_WGMMA_CYCLES_PER_N = 1 / 2  # of one instruction, in the tensor cores
_WGMMA_SMEM_CYCLES, _WGMMA_SMEM_CYCLES_PER_N = 26.1, 0.11  # and to read its operands
_WAVE_FIXED_SHARE = 0.94  # of a wave's time; the rest shrinks with the multiprocessors that are busy
_LOAD_LATENCY_CYCLES, _TMA_ISSUE_CYCLES = 1490, 244
_TMA_CYCLES_PER_BOX, _TMA_CYCLES_PER_LINE = 20.2, 0.72
_IM2COL_CYCLES_PER_BOX, _IM2COL_CYCLES_PER_LINE = 51, 2.75
_TMA_CYCLES_PER_MISSING_LINE, _IM2COL_CYCLES_PER_RAGGED_LINE = 4.22, 1.48  # TMA is slow to fill in zeros
_MULTICAST_SHARE = 0.94  # of an operand's load time that remains when a cluster shares it
_STRADDLING_TMA_SHARE, _STRADDLING_L2_SHARE = 0.31, 1.08  # added by lines that are not aligned
_L2_CYCLES_PER_BYTE, _L2_CONTENTION_CYCLES_PER_BYTE = 0.0033, 0.0122
_HOT_SPOT_CYCLES = 0.14  # for each row of K and each block, where the loop `has_hot_spot` in the L2 cache

# These wgmma tiles seldom win in tuning. Each has to earn the kernel that it takes.
_RARE_TILE_MARGIN = 1.02
_RARE_TILES = {  # M, N, whether the schedule is pingpong, and the cluster
    *((m, n, False, 2) for m, n in [(256, 128), (128, 192), (128, 128), (64, 128)]),
    *((64, n, True, 2) for n in (256, 192)),
    *((m, n, False, 1) for m, n in [(256, 96), (128, 32)]),
}

# bf16x6. Its estimates are raised, so that it is not chosen for a gain that is within their error.
_BF16X6_MARGIN, _BF16X6_MARGIN_US = 1.1, 1.0
_BF16X6_CYCLES, _BF16X6_CYCLES_PER_N = 65, 2.55  # for 64 rows and a K of 16
_BF16X6_WAIT_CYCLES = 370  # of each step, unless another warpgroup multiplies meanwhile
_BF16X6_MMA_CYCLES_PER_FMA, _BF16X6_CUT_CYCLES_PER_ELEMENT = 0.052, 0.052  # the first over the GPU's `mma_speedup`

# The FMA and mma.sync loops where TMA feeds them. An FMA of complex numbers counts as one.
_TMA_FED_FMAS_PER_CYCLE = {"float32": 148, "float64": 172, "complex64": 31.7, "complex128": 39.9}
_TMA_FED_CYCLES_PER_ELEMENT = {"float32": 0.033, "float64": 0.0273, "complex64": 0.054, "complex128": 0.038}
_COMPLEX_STORE_CYCLES = {"complex64": 0.51, "complex128": 0.45}
_TMA_FED_STEP_CYCLES = 25
_K_MAJOR_FMA_SHARE = 0.062  # added by each such operand, through conflicts between the registers' banks

# The FMA and mma.sync loops. Tables are by the operands' bytes per element.
_FMAS_PER_CYCLE = {2: 96, 4: 132, 8: 35}
_FMA_SMEM_ELEMENTS_PER_CYCLE = 18.7
_MMA_FMAS_PER_CYCLE = {2: 2090, 4: 870, 8: 188}
_MMA_SMEM_BYTES_PER_CYCLE = 183
_STEP_CYCLES_PER_WARP = 8.8
_GATHER_CYCLES_PER_LOAD, _GATHER_CYCLES_PER_AXIS, _IM2COL_GATHER_CYCLES_PER_LOAD = 0.082, 0.11, 0.058  # to issue
_GATHER_L1_CYCLES_PER_LOAD, _GATHER_L1_CYCLES_PER_LINE, _GATHER_L2_CYCLES_PER_LINE = 0.213, 0.167, 1.15
_GATHER_BYTES_PER_CYCLE, _STRADDLING_GATHER_SHARE = 41, 0.4
_WARPS_TO_HIDE_LATENCY = {"fma": 2.24, "mma": 2.56}
# Where one block takes all registers, no other fills the waits at each step's barrier.
_LONE_BLOCK_SLOWDOWN, _LONE_IM2COL_SLOWDOWN = {2: 1.08, 4: 1.04, 8: 1.12}, 1.07
_LEAST_STEP_CYCLES, _WAITING_STEP_CYCLES = 45, 1030  # the latter where loads are too narrow for cp.async
_ASYNC_LATENCY_CYCLES = 900
_BLOCK_START_CYCLES = 247
_GATHER_HOT_SPOT_CYCLES = 0.1  # as `_HOT_SPOT_CYCLES`
_EXPOSED_SHARE = 0.261  # of a block's own work, which adds to its waits


def memory_us(gpu: Gpu, moved_bytes: float) -> float:
    return moved_bytes / (_SUSTAINED_SHARE * gpu.bytes_per_us)


def pass_us(gpu: Gpu, moved_bytes: float) -> float:
    """Of a kernel that only moves data."""
    return LAUNCH_US + memory_us(gpu, moved_bytes)


def soft_max(*times: float) -> float:
    """Limits that are near each other never overlap perfectly."""
    total = 0.0
    for time in times:  # planning calls this most often, and `sum` would need a list
        total += time**_SOFT_MAX_POWER
    largest: float = total ** (1 / _SOFT_MAX_POWER)
    return largest


def copy_us(gpu: Gpu, copied_bytes: int) -> float:
    return _COPY_LAUNCH_US + memory_us(gpu, 2 * copied_bytes)


def unfold_us(gpu: Gpu, stored_bytes: int, image_bytes: int, itemsize: int) -> float:
    stores = (_UNFOLD_BYTES_PER_BYTE + _UNFOLD_BYTES_PER_ELEMENT / itemsize) * stored_bytes
    return _UNFOLD_LAUNCH_US + memory_us(gpu, stores + _UNFOLD_BYTES_PER_IMAGE_BYTE * image_bytes)


def phase_share(depth_share: float) -> float:
    """Of the time of a data gradient's deepest phase."""
    return _PHASE_FIXED_SHARE + (1 - _PHASE_FIXED_SHARE) * depth_share


def moved_bytes(gemm: Gemm) -> int:
    stored = [*gemm.operands, gemm.epilogue.out, *(term for term, _ in gemm.epilogue.terms)]
    return sum(matrix.array.size * matrix.itemsize for matrix in stored)


def _straddling(operand: Operand) -> float:
    """0 if the lines of `operand` begin on cache lines, a half if on sectors, and else 1."""
    array = operand.array
    strides = (abs(stride) for size, stride in zip(array.shape, array.strides, strict=True) if size > 1)
    pitch = min((stride for stride in strides if stride > operand.itemsize), default=0)
    return 0 if pitch < LINE_BYTES else ((pitch % LINE_BYTES > 0) + (pitch % SECTOR_BYTES > 0)) / 2


def _gather_issue_cycles(operand: Operand, has_spare_registers: bool) -> float:
    """For one load, whose line takes a division for each axis but its first.

    The lines of a K-major tile are the same at each step, so spare registers keep their offsets.
    """
    if isinstance(operand, Patches):
        divisions, checks = len(operand.window.axes), _IM2COL_GATHER_CYCLES_PER_LOAD
    else:
        divisions, checks = len(merged(operand.rows if is_k_major(operand) else operand.columns)) - 1, 0
    if has_spare_registers and is_k_major(operand):
        divisions = 0
    return _GATHER_CYCLES_PER_LOAD + divisions * _GATHER_CYCLES_PER_AXIS + checks


def _store_cycles(epilogue: Epilogue, step: int) -> float:
    """For each sum. Scattered stores cost less where neighbours in a row still share a cache line."""
    if step <= 1 and is_complex(epilogue.out.origin):
        return _COMPLEX_STORE_CYCLES[epilogue.out.origin.dtype.name]
    if step <= 1:
        return _STORE_CYCLES + _STORE_CYCLES_PER_VECTOR / epilogue.vector()
    return _NEAR_SCATTER_CYCLES if step * epilogue.out.itemsize <= _NEAR_SCATTER_BYTES else _FAR_SCATTER_CYCLES


def _waves(items_per_sm: float) -> float:
    return _WAVE_FIXED_SHARE * math.ceil(items_per_sm) + (1 - _WAVE_FIXED_SHARE) * max(items_per_sm, 1)


class Estimator:
    """For one GEMM, whose operands are as the main loop will read them."""

    def __init__(self, gpu: Gpu, gemm: Gemm, loop: wgmma.WgmmaGemm | None) -> None:
        self.gpu, self.gemm, self.loop = gpu, gemm, loop
        self.shape = loop.shape if loop else gemm.computed_shape
        self.dtype, self.itemsize, epilogue = name_of(gemm.dtype), gemm.dtype.itemsize, gemm.epilogue
        self.memory_us = memory_us(gpu, moved_bytes(gemm))
        self.are_patches = [isinstance(operand, Patches) for operand in gemm.operands]
        self.straddling = list(map(_straddling, gemm.operands))
        epilogue = epilogue.changed(Matrix.transposed) if loop and loop.transposes_result else epilogue
        step = abs(merged(epilogue.out.columns)[-1][1])
        self.store_cycles = _store_cycles(epilogue, step) * (1 + _TERM_SHARE * len(epilogue.terms))

    def steps(self, tile: Tile) -> int:
        return self.loop.steps(tile) if self.loop else tiled.steps_of(self.gemm, tile)

    def tiles(self, tile: Tile) -> int:
        batches, rows, columns = self.shape
        return batches * ceil_div(rows, tile.m * tile.cluster) * tile.cluster * ceil_div(columns, tile.n)

    def slots(self, tile: Tile) -> int:
        return self.gpu.multiprocessors * (1 if self.loop else tiled.blocks_at_once(tile, self.gemm))

    def _epilogue_cycles(self, tile: Tile, splits: int) -> float:
        sums = tile.m * tile.n
        if splits > 1:
            return _PARTIAL_STORE_CYCLES * sums
        if self.loop and (packed := self.loop.packed(tile)):
            chunks = tile.warp_m // 64 * tile.n // packed.width
            if packed.by_tma:
                return _TMA_STORE_CYCLES * sums + _TMA_STORE_CYCLES_PER_CHUNK * chunks
            return _ROW_STORE_CYCLES * sums + _ROW_STORE_CYCLES_PER_CHUNK * chunks
        return self.store_cycles * sums

    def _tma_cycles(self, loop: wgmma.WgmmaGemm, tile: Tile, splits: int, busy: float) -> float:
        """Of one step's loads, with a share `busy` of the multiprocessors at work.

        Issuing costs time for each box, TMA for each line, and the L2 cache for each byte.
        A resident operand may leave too few stages to hide the memory's latency.
        """
        resident = loop.resident_side(self.gpu, tile, splits)
        waiting = 0 if resident is None else _LOAD_LATENCY_CYCLES / loop.stages_beside(self.gpu, tile, resident)
        # The share of steps in which TMA fills in channels. Between groups it finds the zeros in memory.
        ragged = (loop.inner_k % tile.k > 0) / ceil_div(loop.inner_k, tile.k) / self.shape[0]
        issuing = copying = fetched = 0.0
        for side in {0, 1} - {resident}:
            layout, own = loop.smem_layout(side, tile), _MULTICAST_SHARE if side and tile.cluster > 1 else 1
            per_box = _IM2COL_CYCLES_PER_BOX if self.are_patches[side] else _TMA_CYCLES_PER_BOX
            per_line = _IM2COL_CYCLES_PER_LINE if self.are_patches[side] else _TMA_CYCLES_PER_LINE
            issuing = max(
                issuing, _TMA_ISSUE_CYCLES + per_box * (1 if layout.k_major else layout.extent // layout.width)
            )
            lines, straddling = layout.bytes / layout.span, self.straddling[side] / (tile.cluster if side else 1)
            copying += own * lines * per_line * (1 + _STRADDLING_TMA_SHARE * straddling)
            if layout.k_major:
                missing = max(layout.extent - self.shape[1 + side], 0) * layout.span / LINE_BYTES
                copying += missing * _TMA_CYCLES_PER_MISSING_LINE
                copying += self.are_patches[side] * ragged * lines * _IM2COL_CYCLES_PER_RAGGED_LINE
            fetched += lines * (own * layout.span + LINE_BYTES * _STRADDLING_L2_SHARE * straddling)
        fetching = fetched * (_L2_CYCLES_PER_BYTE + _L2_CONTENTION_CYCLES_PER_BYTE * busy)
        return soft_max(waiting, issuing, copying, fetching)

    def _multiply_cycles(self, loop: wgmma.WgmmaGemm, tile: Tile) -> float:
        """Of one step that TMA feeds."""
        if tile.cuts:
            own = tile.k / 16 * (_BF16X6_CYCLES + _BF16X6_CYCLES_PER_N * tile.n)
            return max(tile.m / 64 * own, own + _BF16X6_WAIT_CYCLES)
        if tile.by_tma:
            reading = (1 / tile.warp_m + 1 / tile.warp_n) * _TMA_FED_CYCLES_PER_ELEMENT[self.dtype]
            slowdown = 1 + _K_MAJOR_FMA_SHARE * (self.dtype == "float32") * sum(side.k_major for side in loop.sides)
            each = slowdown * (1 / _TMA_FED_FMAS_PER_CYCLE[self.dtype] + reading)
            return _TMA_FED_STEP_CYCLES + tile.m * tile.n * tile.k * each
        instruction = soft_max(_WGMMA_CYCLES_PER_N * tile.n, _WGMMA_SMEM_CYCLES + _WGMMA_SMEM_CYCLES_PER_N * tile.n)
        return tile.m / 64 * tile.k * self.itemsize / 32 * instruction

    def _wgmma_cycles(self, loop: wgmma.WgmmaGemm, tile: Tile, splits: int, items: int, steps: int) -> float:
        share = items / self.gpu.multiprocessors
        waves, multiply = _waves(share), self._multiply_cycles(loop, tile)
        step = soft_max(multiply, self._tma_cycles(loop, tile, splits, min(share, 1)))
        sharers = min(self.tiles(tile), self.gpu.multiprocessors) * loop.has_hot_spot
        first = steps * soft_max(step, sharers * tile.k * _HOT_SPOT_CYCLES)
        main = steps * step if sharers and loop.resident_side(self.gpu, tile, splits) is not None else first
        slowdown = _ONE_WARPGROUP_EPILOGUE_SLOWDOWN if tile.m == 64 and not tile.by_tma else 1
        slowdown = _PINGPONG_EPILOGUE_SLOWDOWN if tile.pingpong else slowdown
        epilogue = _EPILOGUE_START_CYCLES + self._epilogue_cycles(tile, splits) * slowdown
        between = soft_max(main, (main + epilogue) / 2) if tile.pingpong else main + epilogue
        return _PROLOGUE_CYCLES + _CLUSTER_SYNC_CYCLES * (tile.cluster - 1) + (waves - 1) * between + first + epilogue

    @cached_property
    def _gathers(self) -> list[GatherTraffic]:
        return list(map(GatherTraffic.of, self.gemm.operands))

    @cached_property
    def _issue_cycles(self) -> list[list[float]]:
        """For each operand, without and with spare registers."""
        is_unlimited = not tiled.limits_registers(gather.vector for gather in self._gathers)
        return [[_gather_issue_cycles(each, spare) for spare in (False, is_unlimited)] for each in self.gemm.operands]

    def _arithmetic_cycles(self, tile: Tile) -> float:
        """Of one step of the FMA and mma.sync loops, without its gathers."""
        volume = tile.m * tile.n * tile.k
        fragments = volume * (1 / tile.warp_m + 1 / tile.warp_n)
        if tile.loop == "fma":
            issuing = volume / _FMAS_PER_CYCLE[self.itemsize] + fragments / _FMA_SMEM_ELEMENTS_PER_CYCLE
        elif tile.cuts:
            issuing = volume * _BF16X6_MMA_CYCLES_PER_FMA / self.gpu.arch.mma_speedup
            issuing += fragments * _BF16X6_CUT_CYCLES_PER_ELEMENT
        else:
            issuing = (
                volume / _MMA_FMAS_PER_CYCLE[self.itemsize] + fragments * self.itemsize / _MMA_SMEM_BYTES_PER_CYCLE
            )
        return issuing + _STEP_CYCLES_PER_WARP * tiled.threads_of(tile) / 32

    def _tiled_step_cycles(self, tile: Tile) -> float:
        issuing, caching, fetched = self._arithmetic_cycles(tile), 0.0, 0.0
        has_few_sums = tiled.sum_registers(tile, self.gemm) < 128
        for side, (vector, lines, sector_bytes, is_cached) in enumerate(self._gathers):
            extent, size = (tile.m, tile.n)[side], self.shape[1 + side]
            loads, real = extent * tile.k / vector, size / ceil_div(size, extent) * min(tile.k, self.gemm.shape[3])
            real *= 1 + _STRADDLING_GATHER_SHARE * self.straddling[side] * is_cached
            per_line = _GATHER_L1_CYCLES_PER_LINE if is_cached else _GATHER_L2_CYCLES_PER_LINE
            issuing += loads * self._issue_cycles[side][has_few_sums]
            caching += loads * _GATHER_L1_CYCLES_PER_LOAD + real * lines * per_line
            fetched += real * sector_bytes
        return soft_max(issuing, caching, fetched / _GATHER_BYTES_PER_CYCLE)

    @cached_property
    def _gathers_hot_spot(self) -> bool:
        """As in the wgmma loop, if the loads of the short rows bypass the L1 cache."""
        return self.shape[0] == 1 and any(
            not gather.is_cached and abs(merged(operand.columns)[-1][1]) * self.itemsize < LINE_BYTES
            for operand, gather in zip(self.gemm.operands, self._gathers, strict=True)
            if isinstance(operand, Matrix) and not is_k_major(operand)
        )

    def _tiled_cycles(self, tile: Tile, splits: int, items: int, steps: int) -> float:
        each, at_once = ceil_div(items, self.gpu.multiprocessors), tiled.blocks_at_once(tile, self.gemm)
        warps = tiled.threads_of(tile) // 32 * min(each, at_once)
        slowness = soft_max(1, _WARPS_TO_HIDE_LATENCY[tile.loop] / warps)
        busy = each * (steps * self._tiled_step_cycles(tile) + self._epilogue_cycles(tile, splits)) * slowness
        if at_once == 1:
            busy *= _LONE_IM2COL_SLOWDOWN if self.gemm.has_patches else _LONE_BLOCK_SLOWDOWN[self.itemsize]
        rounds = ceil_div(each, at_once)
        waits = any(gather.vector * self.itemsize < 4 for gather in self._gathers)
        stages = tiled.stages_of(self.gpu, min(each, at_once), (tile.m + tile.n) * (tile.k + 3) * self.itemsize)
        latency = _WAITING_STEP_CYCLES if waits else _ASYNC_LATENCY_CYCLES / (stages - 1)
        waiting = steps * (_LEAST_STEP_CYCLES + latency) + _BLOCK_START_CYCLES
        sharers = self.tiles(tile) * self._gathers_hot_spot
        queuing = sharers * min(sharers / self.gpu.multiprocessors, 1) * self.gemm.shape[3] * _GATHER_HOT_SPOT_CYCLES
        return soft_max(busy, rounds * waiting + _EXPOSED_SHARE * busy / min(each, at_once), queuing)

    def least_microseconds(self, tile: Tile, counts: Iterable[int]) -> list[float]:
        """For each count of splits, a lower bound on `microseconds` that is far quicker to compute."""
        tiles, steps, multiprocessors = self.tiles(tile), self.steps(tile), self.gpu.multiprocessors
        if self.loop:
            step = soft_max(self._multiply_cycles(self.loop, tile), _TMA_ISSUE_CYCLES)
            fixed: float = _PROLOGUE_CYCLES + _CLUSTER_SYNC_CYCLES * (tile.cluster - 1) + _EPILOGUE_START_CYCLES
            fixed += min(_PARTIAL_STORE_CYCLES, _TMA_STORE_CYCLES) * tile.m * tile.n
        else:
            loads = (tile.m + tile.n) * tile.k * self.itemsize / 16
            step, fixed = self._arithmetic_cycles(tile) + loads * _GATHER_CYCLES_PER_LOAD, 0
        found = []
        for splits in counts:
            share = tiles * splits / multiprocessors
            if self.loop:
                each = _waves(share) * step
            else:
                each = max(math.ceil(share) * step, _LEAST_STEP_CYCLES + _ASYNC_LATENCY_CYCLES / 3)
            found.append(self._with_other_costs(fixed + ceil_div(steps, splits) * each, splits))
        return found

    def microseconds(self, tile: Tile, splits: int) -> float:
        work = tile, splits, self.tiles(tile) * splits, ceil_div(self.steps(tile), splits)
        cycles = self._wgmma_cycles(self.loop, *work) if self.loop else self._tiled_cycles(*work)
        time = self._with_other_costs(cycles, splits)
        if self.loop and self.itemsize == 2 and (tile.m, tile.n, tile.pingpong, tile.cluster) in _RARE_TILES:
            return time * _RARE_TILE_MARGIN
        return time * _BF16X6_MARGIN + _BF16X6_MARGIN_US if tile.cuts else time

    @cached_property
    def _scattering_bytes(self) -> tuple[float, float]:
        """For each partial sum if their loads are scattered, and for each result if its stores are."""
        out = self.gemm.epilogue.out
        gap = max(abs(merged(out.columns)[-1][1]) - 1, 0) * out.itemsize
        if not gap:
            return 0, 0
        per_load = max(_SPLIT_K_BYTES_PER_SCALAR_LOAD, split_k.scattered_share(out) * _SPLIT_K_BYTES_PER_SCATTERED_LOAD)
        return per_load, min(gap / SECTOR_BYTES, 1) * _SPLIT_K_BYTES_PER_SCATTERED_STORE

    def _with_other_costs(self, cycles: float, splits: int) -> float:
        time = _MAIN_LAUNCH_US + soft_max(cycles / CYCLES_PER_US, self.memory_us)
        if self.gemm.has_partials(self.shape, splits):
            per_load, per_store = self._scattering_bytes
            scattering = splits * per_load if splits <= split_k.MOST_SCATTERED_PARTS else per_store
            per_result = _SPLIT_K_BYTES_PER_RESULT + splits * _SPLIT_K_BYTES_PER_PARTIAL + scattering
            per_result *= 1 + self.gemm.is_complex
            time += _SPLIT_K_LAUNCH_US + memory_us(self.gpu, per_result * math.prod(self.shape))
        return time
