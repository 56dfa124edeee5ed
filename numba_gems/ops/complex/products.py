"""A complex matrix product or convolution as real ones.

One of its three arrays, the expanded one, is held in the workspace with a 2x2 real matrix for each element. The other
two are then real arrays with twice the channels, and one real pass does all the work. An array whose channels are not
neighbours in memory takes a pass for each of its parts instead.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from numba_gems.core.array import Array, dense_strides
from numba_gems.core.checks import is_complex
from numba_gems.core.dtypes import DTYPES, real_type
from numba_gems.core.params import round_up
from numba_gems.core.program import Program

from .parts import combine, interleaved, part_of, parts, scale_into, units

_EXPANDING_TRAFFIC = 5  # times the array's bytes: it is read, and twice as much is written and read again
_PASS_BYTES = 10_000_000  # that could be moved in the time that a further launch takes


class RealPass(NamedTuple):
    arrays: tuple[Array, ...]  # by role
    alpha: float
    terms: tuple[tuple[Array, float], ...]
    workspace_limit: int


class _View(NamedTuple):
    array: Array
    parts: tuple[int, ...]  # which ones it holds, in turn along its channels


def _by_parts(array: Array) -> list[_View]:
    return [_View(view, (part,)) for part, view in enumerate(parts(array))]


def _views(array: Array, axis: int) -> list[_View]:
    whole = interleaved(array, axis)
    return [_View(whole, (0, 1))] if whole else _by_parts(array)


@dataclass(frozen=True)
class ComplexProduct:
    arrays: tuple[Array, ...]  # two operands and the result, by role
    computes: int
    shared_axes: Mapping[tuple[int, int], int]  # for two roles, the axis of the first that the second has too
    alpha: complex
    terms: tuple[tuple[Array, complex], ...]  # with the result's shape; only the last may be the result itself
    dtype: str  # in which the operands are multiplied
    workspace_limit: int = 2**62

    def cheapest_to_expand(self) -> int:
        """The role whose expansion moves the fewest bytes. Choosing a real array means that none is expanded."""

        def moved_bytes(expanded: int) -> int:
            sizes = [array.size * array.itemsize for array in self.arrays]
            own, (first, second) = sizes.pop(expanded), self._other_views(expanded).values()
            if not is_complex(self.arrays[expanded]):
                return 2 * (own + sum(sizes) + _PASS_BYTES)
            return _EXPANDING_TRAFFIC * own + len(first) * len(second) * (sum(sizes) + _PASS_BYTES) + _PASS_BYTES

        return min((1, 0, 2), key=moved_bytes)

    def plan(self, program: Program, expanded: int, plan_pass: Callable[[RealPass], None]) -> None:
        """The first pass chooses the call's config, and the others follow it."""
        array, passes = self.arrays[expanded], list[RealPass]()
        blocks_bytes = 4 * round_up(array.size * self._part_dtype.itemsize, 256)

        def run(real: RealPass) -> None:
            with program.lending_scratch(), program.following(bool(passes)):
                plan_pass(real)
            passes.append(real)

        if is_complex(array) and 2 * blocks_bytes <= self.workspace_limit:
            replace(self, workspace_limit=self.workspace_limit - blocks_bytes)._expand(program, expanded, run)
        else:
            blocks_bytes = 0
            self._part_by_part(program, run)
        program.options = [
            each._replace(
                microseconds=len(passes) * each.microseconds, workspace_bytes=each.workspace_bytes + blocks_bytes
            )
            for each in program.options
        ]

    @property
    def _part_dtype(self) -> np.dtype:
        return DTYPES[real_type(self.dtype)]

    @property
    def _scales(self) -> tuple[float, complex]:
        """`alpha` as a real factor, which the passes apply, and a complex one, which mixes the parts."""
        if any(array.size == 0 for array in self.arrays):
            return 1.0, 1  # an empty sum is not scaled
        return (1.0, self.alpha) if self.alpha.imag else (self.alpha.real, 1)

    def _other_views(self, expanded: int) -> dict[int, list[_View]]:
        return {r: _views(self.arrays[r], self.shared_axes[r, expanded]) for r in range(3) if r != expanded}

    def _pass(self, arrays: Mapping[int, Array], alpha: float, terms: Sequence[tuple[Array, float]]) -> RealPass:
        return RealPass(tuple(arrays[role] for role in range(3)), alpha, tuple(terms), self.workspace_limit)

    def _store_terms(self, program: Program) -> None:
        """Writes their scaled sum to the result. The last goes first, since it may be the result itself."""
        for number, (term, scale) in enumerate(reversed(self.terms)):
            scale_into(program, term, scale, self.arrays[self.computes], accumulates=number > 0)

    def _real_terms(self, program: Program, axis: int | None) -> list[list[tuple[Array, float]]]:
        """The terms that a pass adds to each view of the result, which is interleaved along `axis` or else by parts.

        Terms that a real pass cannot add are stored in the result first, and the passes then add to that.
        """

        def viewed(array: Array) -> list[Array]:
            return parts(array) if axis is None else list(filter(None, [interleaved(array, axis)]))

        results = viewed(self.arrays[self.computes])
        if any(scale.imag or term.is_conjugated or len(viewed(term)) != len(results) for term, scale in self.terms):
            self._store_terms(program)
            return [[(result, 1.0)] for result in results]
        return [[(viewed(term)[i], scale.real) for term, scale in self.terms] for i in range(len(results))]

    def _part_by_part(self, program: Program, run: Callable[[RealPass], None]) -> None:
        """With no workspace: a pass for each product of two parts."""
        (alpha, scale), roles = self._scales, [role for role in range(3) if role != self.computes]
        factors = [list(zip(parts(self.arrays[role]), units(self.arrays[role]), strict=True)) for role in roles]
        results = zip(parts(self.arrays[self.computes]), self._real_terms(program, None), strict=True)
        for part, (result, terms) in enumerate(results):
            for (first, first_unit), (second, second_unit) in itertools.product(*factors):
                if share := part_of(scale * first_unit * second_unit, part):
                    run(self._pass({roles[0]: first, roles[1]: second, self.computes: result}, alpha * share, terms))
                    terms = [(result, 1.0)]

    def _block(
        self, program: Program, expanded: int, views: Mapping[int, _View]
    ) -> tuple[Array, dict[tuple[int, ...], Array]]:
        """The real array that stands for the expanded one in a pass over `views`, and its slice for each two parts."""
        array, axes = self.arrays[expanded], [self.shared_axes[expanded, role] for role in views]
        shape = list(array.shape)
        for axis, view in zip(axes, views.values(), strict=True):
            shape[axis] *= len(view.parts)
        strides = dense_strides(shape, self._part_dtype.itemsize, array.memory_order)
        block, entries = replace(program.scratch(shape, self._part_dtype), strides=strides), {}
        for places in itertools.product(*(enumerate(view.parts) for view in views.values())):
            entry = block
            for axis, view, (place, _) in zip(axes, views.values(), places, strict=True):
                entry = entry.sliced(axis, place, array.shape[axis], len(view.parts))
            entries[tuple(part for _, part in places)] = entry
        return block, entries

    def _expand(self, program: Program, expanded: int, run: Callable[[RealPass], None]) -> None:
        """An expanded operand is filled before the passes, and an expanded result is summed up after them."""
        (alpha, scale), array, others = self._scales, self.arrays[expanded], self._other_views(expanded)
        roles = sorted(others, key=lambda role: role != self.computes)  # the result first, if it is one of them
        passes, entries = [], dict[tuple[int, ...], Array]()
        for pair in itertools.product(*(others[role] for role in roles)):
            views = dict(zip(roles, pair, strict=True))
            block, more = self._block(program, expanded, views)
            passes.append({expanded: block} | {role: view.array for role, view in views.items()})
            entries |= more
        first_units, second_units = (units(self.arrays[role]) for role in roles)

        if expanded == self.computes:
            for arrays in passes:
                run(self._pass(arrays, alpha, ()))
            self._store_terms(program)
            matrix = [[part_of(scale * first_units[p] * second_units[q], r) for p, q in entries] for r in range(2)]
            combine(program, list(entries.values()), matrix, parts(array), accumulates=bool(self.terms))
            return
        matrix = [[part_of(scale * second_units[p] * unit, r) for unit in units(array)] for r, p in entries]
        combine(program, parts(array), matrix, list(entries.values()))
        is_whole, sources = len(others[self.computes]) == 1, len(others[roles[1]])
        terms = self._real_terms(program, self.shared_axes[self.computes, expanded] if is_whole else None)
        for number, arrays in enumerate(passes):
            added = [(arrays[self.computes], 1.0)] if number % sources else terms[number // sources]
            run(self._pass(arrays, alpha, added))
