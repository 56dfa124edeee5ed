"""The data gradient as forward passes, one for each phase of the stride, so that no inserted zero is multiplied."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from numba_gems.core.array import Array
from numba_gems.core.params import ceil_div
from numba_gems.core.window import Axis, Window

from .problem import Convolution, with_channels_exchanged
from .spec import OUTPUT


class Phase(NamedTuple):
    """The positions `first + m * stride` of one axis. They use the taps from `last_tap` down, `tap_step` apart."""

    first: int
    last_tap: int
    tap_step: int
    axis: Axis  # over the output's gradient


def period(axis: Axis) -> int:
    """How far apart the taps are that reach one position."""
    return axis.stride // math.gcd(axis.stride, axis.dilation)


def spacing(axis: Axis) -> int:
    """How far apart their windows are."""
    return axis.dilation // math.gcd(axis.stride, axis.dilation)


def phases_of(axis: Axis) -> list[Phase]:
    """The phases that some tap reaches."""
    tap_step, found = period(axis), []
    for lowest in range(min(axis.kernel, tap_step)):
        taps = range(lowest, axis.kernel, tap_step)
        first = (lowest * axis.dilation - axis.before) % axis.stride
        before = (taps[-1] * axis.dilation - axis.before - first) // axis.stride
        if first < axis.size:
            unit = Axis(axis.output, len(taps), 1, before, spacing(axis), ceil_div(axis.size - first, axis.stride))
            found.append(Phase(first, taps[-1], tap_step, unit))
    return sorted(found)


def _at_phases(image: Array, phases: tuple[Phase, ...], axes: tuple[Axis, ...]) -> Array:
    for number, (phase, axis) in enumerate(zip(phases, axes, strict=False), 2):
        image = image.sliced(number, phase.first, phase.axis.output, axis.stride)
    return image


def forward_passes(problem: Convolution) -> Iterator[Convolution]:
    axes, names = problem.window.axes, problem.names[::-1]
    for phases in itertools.product(*map(phases_of, axes)):
        weight = with_channels_exchanged(problem.weight)
        for number, phase in enumerate(phases, 2):
            weight = weight.sliced(number, phase.last_tap, phase.axis.kernel, -phase.tap_step)
        part = problem.with_result(functools.partial(_at_phases, phases=phases, axes=axes))
        window = Window(tuple(phase.axis for phase in phases))
        yield replace(
            part, image=part.output, weight=weight, output=part.image, computes=OUTPUT, window=window, names=names
        )


def _gaps(axis: Axis) -> Iterator[tuple[int, int, int]]:
    """Runs of phases that no tap reaches: a first position, a length, and how often that repeats."""
    reached = [-1, *(phase.first for phase in phases_of(axis)), axis.stride]
    for low, high in itertools.pairwise(reached):
        first, length = low + 1, high - low - 1
        whole = max((axis.size - high) // axis.stride + 1, 0)
        rest = first + whole * axis.stride
        yield from (
            (at, n, count)
            for at, n, count in [(first, length, whole), (rest, axis.size - rest, 1)]
            if min(length, n, count) > 0
        )


def _at_gap(image: Array, phases: tuple[Phase, ...], axes: tuple[Axis, ...], gap: tuple[int, int, int]) -> Array:
    (first, length, count), number = gap, 2 + len(phases)
    run = _at_phases(image, phases, axes).sliced(number, first, length).with_axis(number)
    stride = axes[len(phases)].stride * image.strides[number]
    return replace(
        run,
        shape=(*run.shape[:number], count, *run.shape[number + 1 :]),
        strides=(*run.strides[:number], stride, *run.strides[number + 1 :]),
    )


def untouched_parts(problem: Convolution) -> Iterator[Convolution]:
    """What `forward_passes` leaves out. Only the result and the terms of each are meaningful."""
    axes = problem.window.axes
    for number, axis in enumerate(axes):
        for phases, gap in itertools.product(itertools.product(*map(phases_of, axes[:number])), _gaps(axis)):
            yield problem.with_result(functools.partial(_at_gap, phases=phases, axes=axes, gap=gap))
