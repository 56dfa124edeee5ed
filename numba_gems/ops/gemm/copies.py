"""Plans the copies that give an operand aligned rows, another order of axes or another dtype."""

import math
from dataclasses import replace

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.checks import is_complex
from numba_gems.core.dtypes import DTYPES
from numba_gems.core.params import INT32_MAX, Int64, ceil_div, fast_divmod, fast_divmod64, round_up
from numba_gems.core.program import Kernel, Program
from numba_gems.device.bf16x6 import PIECES
from numba_gems.ops.complex.parts import scale_into

from .kernels.copies import THREADS, TILE, VECTORS, CopyConfig, CopyJob, JobConfig, copy_padded


def padded_shape(shape: tuple[int, ...], dtype: np.dtype, multiple: int = 1) -> tuple[int, ...]:
    """Rows begin on 16-byte boundaries, and long ones on cache lines."""
    boundary = 128 if shape[-1] * dtype.itemsize >= 1024 else 16
    return (*shape[:-1], round_up(shape[-1], math.lcm(multiple, boundary // dtype.itemsize)))


def _joint_axes(source: Array, target: Array) -> list[tuple[int, int, int]]:
    """Size, source step and target step of all axes but the last, joined where both arrays allow it."""
    axes: list[tuple[int, int, int]] = []
    for size, step, target_step in zip(
        source.shape[:-1], source.element_strides[:-1], target.element_strides[:-1], strict=True
    ):
        if axes and axes[-1][1:] == (size * step, size * target_step):
            axes[-1] = (axes[-1][0] * size, step, target_step)
        elif size > 1:
            axes.append((size, step, target_step))
    return axes


def _job(source: Array, target: Array, cuts: bool = False) -> tuple[JobConfig, CopyJob]:
    source = source.as_numbers()
    axes = _joint_axes(source, target)
    columns = source.shape[-1]
    pitch = target.shape[-1]
    column_step = source.element_strides[-1]
    per_vector = math.gcd(target.alignment(range(target.ndim - 1)) // target.itemsize, pitch)
    nearest = min(axes, key=lambda axis: abs(axis[1]), default=(1, 0, 0))
    transposes = pitch > per_vector and nearest[0] > 2 and abs(nearest[1]) < abs(column_step)
    rows, row_step, target_row = along = nearest if transposes or not axes else axes[-1]
    stack = [axis for axis in axes if axis is not along][::-1] or [(1, 0, 0)]
    config = JobConfig(target.dtype.name, source.dtype.name, per_vector, 0, cuts=cuts)
    if transposes:
        tile_rows = 16 if rows <= 32 else 256 if pitch <= 16 else 128 if pitch <= 32 else 64
        aligned = (source.alignment(()) // source.itemsize, column_step, rows, *(axis[1] for axis in stack))
        config = config._replace(tile_rows=tile_rows, source_vector=math.gcd(*aligned) if row_step == 1 else 1)
        across, down = ceil_div(pitch, TILE // tile_rows), ceil_div(rows, tile_rows)
        blocks = across * down * math.prod(axis[0] for axis in stack)
    else:
        if cuts:  # a thread's loads are then one vector of float32
            per_vector, aligned = 4, (source.alignment(range(source.ndim - 1)) // source.itemsize, columns)
            config = config._replace(target_vector=4, source_vector=math.gcd(4, *aligned) if column_step == 1 else 1)
        across, down = pitch // per_vector, rows
        blocks = ceil_div(target.size // per_vector, VECTORS * THREADS)
        config = config._replace(realigns=source.dtype == target.dtype and per_vector == 8 and column_step == 1)
    wide = target.size // per_vector > INT32_MAX - VECTORS * THREADS
    sizes = [fast_divmod64(n) if wide else fast_divmod(n) for n in (across, down, *(axis[0] for axis in stack))]
    steps = (tuple(Int64(axis[which]) for axis in stack) for which in (1, 2))
    matrix = Int64(rows) if wide else rows, columns, pitch, Int64(row_step), Int64(column_step), Int64(target_row)
    extent = tuple(Int64((end - source.offset) // source.itemsize) for end in source.extent)
    return config, CopyJob._make(
        (source.pointer, target.pointer, tuple(sizes[2:]), *steps, *matrix, *sizes[:2], blocks, extent)
    )


class Copies:
    """Collects up to two copies, which share a launch."""

    def __init__(self, program: Program, plans_only: bool = False) -> None:
        self.program, self.plans_only = program, plans_only
        self.jobs: list[tuple[JobConfig, CopyJob]] = []

    def add(self, name: str, source: Array, dtype: np.dtype, multiple: int = 1) -> Array:
        """The copy, without its padding."""
        key = source, dtype, multiple
        if key not in self.program.copies:
            target = self.program.scratch(padded_shape(source.shape, dtype, multiple), dtype)
            self.program.padding[name] = tuple(n for n in target.shape if n > 1)
            self.program.copies[key] = replace(target, shape=source.shape)
            if is_complex(target) and not self.plans_only:
                scale_into(self.program, source, 1, self.program.copies[key])
            elif target.size and not self.plans_only:
                self.jobs.append(_job(source, target))
        return self.program.copies[key]

    def add_cut(self, name: str, source: Array) -> Array:
        """The bf16x6 pieces, without their padding, along a new axis before the last."""
        key, dtype = (source, "bf16x6"), DTYPES["bfloat16"]
        if key not in self.program.copies:
            *outer, pitch = padded_shape(source.shape, dtype)
            target = self.program.scratch((*outer, PIECES, pitch), dtype)
            self.program.padding[name] = tuple(n for n in target.shape if n > 1)
            self.program.copies[key] = target.sliced(-1, 0, source.shape[-1])
            if target.size and not self.plans_only:
                high = replace(target, shape=(*outer, pitch), strides=(*target.strides[:-2], dtype.itemsize))
                self.jobs.append(_job(source, high, cuts=True))
        return self.program.copies[key]

    def add_into(self, source: Array, target: Array) -> None:
        """Without padding. The last axis of `target` is contiguous."""
        self.jobs.append(_job(source, target))

    def launch(self) -> None:
        if self.jobs:
            configs, jobs = zip(*self.jobs, strict=True)
            wide = tuple(isinstance(job.rows, Int64) for job in jobs)
            shared_bytes = max(
                8 * (TILE + 256) * bool(c.tile_rows) // (1 if c.dtype == "float64" else 2) for c in configs
            )
            kernel = Kernel(copy_padded, CopyConfig(configs, wide), THREADS)
            self.program.launch(kernel, sum(job.blocks for job in jobs), jobs[0], jobs[-1], shared_bytes=shared_bytes)
        self.jobs = []
