"""Cuts a convolution into tiles, and the transform of a tile into passes and stages."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from numba_gems.core.params import round_up

from .kernels.boxes import PITCH, RUN, TABLE_BYTES
from .kernels.passes import MAX_STAGES


@dataclass(frozen=True)
class FftConfig:
    lengths: tuple[int, ...]  # of a tile along the transformed axes, innermost first
    entries: int  # of the batch in one tile
    is_batch_inner: bool  # they are then the tile's innermost axis, and otherwise its outermost
    box: int  # the most points that a block holds
    algorithm = "fft"

    @property
    def shape(self) -> tuple[int, ...]:
        """Innermost axis first."""
        if self.is_batch_inner:
            return self.entries, *self.lengths
        return (*self.lengths, self.entries) if self.entries > 1 else self.lengths

    @property
    def batch_axis(self) -> int | None:
        return 0 if self.is_batch_inner else len(self.lengths) if self.entries > 1 else None

    @property
    def points(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> tuple[object, ...]:
        return self.algorithm, self.points > self.box, self.box

    def __str__(self) -> str:
        axes = [f"{n} entries" if a == self.batch_axis else str(n) for a, n in enumerate(self.shape)]
        return f"fft of {' x '.join(axes[::-1])} in boxes of {self.box}"


class Digit(NamedTuple):
    """A factor of a tile's size. Those of transformed axes become stages."""

    radix: int
    stride: int  # in the tile
    unit: int  # the stride of its axis
    is_transformed: bool


class Pass(NamedTuple):
    """Its box has `rows` rows of `width` points, `spacing` apart in the tile. Its stages combine the rows."""

    stages: tuple[Digit, ...]
    rows: int
    width: int
    spacing: int
    is_outermost: bool  # so it reads the source, and its inverse writes the result

    @property
    def points(self) -> int:
        return self.rows * self.width


def shared_bytes(points: int, itemsize: int, has_table: bool = True) -> int:
    return round_up(points // RUN, 2) * (PITCH * itemsize + TABLE_BYTES * has_table)


def lengths_from(least: int, multiple: int = 1) -> "itertools.filterfalse[int]":
    """The lengths that the stages can transform, in rising order."""
    ladder = (n << shift >> 2 for shift in itertools.count(2) for n in (4, 5, 6) if n << shift & 3 == 0)
    return itertools.filterfalse(lambda n: n < least or n % multiple, itertools.chain((1, 2, 3), ladder))


def _primes(config: FftConfig) -> list[Digit]:
    """Outermost first, without the run. An odd one leads its axis, so that the later twiddles have exact angles."""
    digits: list[Digit] = []
    stride, unit = RUN, 1
    for axis, length in enumerate(config.shape):
        while stride < unit * length:
            rest = unit * length // stride
            digits.append(Digit(rest if rest % 2 else 2, stride, unit, axis != config.batch_axis))
            stride *= digits[-1].radix
        unit *= length
    return digits[::-1]


def _pass(primes: list[Digit], box: int, is_outermost: bool, is_innermost: bool) -> Pass:
    stages: list[Digit] = []
    for digit in reversed(primes):
        if stages and stages[-1].unit == digit.unit and digit.radix == 2 and stages[-1].radix < RUN:
            stages[-1] = stages[-1]._replace(radix=2 * stages[-1].radix)
        elif digit.is_transformed:
            stages.append(digit)
    rows, spacing = math.prod(digit.radix for digit in primes), primes[-1].stride if primes else RUN
    widths = (odd << shift for odd in (1, 3, 5) for shift in range(4, (box // rows).bit_length()))
    width = RUN if is_innermost else max(n for n in widths if n * rows <= box and spacing % n == 0)
    return Pass(tuple(stages[::-1]), rows, width, spacing, is_outermost)


@functools.lru_cache(4096)
def splits(config: FftConfig) -> list[tuple[Pass, ...]]:
    """The ways to transform a tile in the fewest passes, each outermost first."""
    primes, most_rows = _primes(config), config.box // RUN

    @functools.cache
    def group(first: int, last: int) -> Pass | None:
        if math.prod(digit.radix for digit in primes[first:last]) > most_rows:
            return None
        found = _pass(primes[first:last], config.box, first == 0, last == len(primes))
        return found if len(found.stages) <= MAX_STAGES else None

    ways: list[tuple[int, tuple[Pass, ...]]] = [(0, ())]  # how many primes are taken, and by which passes
    while not (done := [(*passes, each) for first, passes in ways if (each := group(first, len(primes)))]):
        ways = [
            (last, (*passes, each))
            for first, passes in ways
            for last in range(first + 1, len(primes))
            if (each := group(first, last))
        ]
    return done
