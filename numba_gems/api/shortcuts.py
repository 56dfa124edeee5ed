"""Leads a repeated call straight to its launches, past the checks that it has already passed."""

import marshal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from numba_gems.runtime import dispatch, foreign, libraries, mailbox, tuning
from numba_gems.runtime.dispatch import Prepared, Run
from numba_gems.runtime.operation import inspector

Function = Callable[..., Any]
Split = Callable[[tuple[Any, ...]], tuple[tuple[Any, ...], Any]]


class _Together:
    """Several programs on the same operands, whose results form a tuple. It may have gaps."""

    def __init__(self, parts: Sequence[Prepared | None]) -> None:
        self.parts, self.is_untuned = parts, any(part.is_untuned for part in parts if part)

    def __call__(self, addresses: list[int]) -> tuple[Any, ...]:
        return tuple([part and part(addresses.copy()) for part in self.parts])


def _is_plain(option: Any) -> bool:
    if type(option) in (tuple, list):
        return all(map(_is_plain, option))
    return option is None or type(option) in (int, str, bool, float)


def _repetition(runs: Sequence[Run], arrays: Sequence[Any], result: Any) -> Prepared | _Together | None:
    """What repeats a call, if all it did was to run programs on these very arrays and return what they made."""
    if not runs or any([*map(id, run.operands)] != [*map(id, arrays)] for run in runs):
        return None
    if len(runs) == 1 and runs[0].made is result:
        return runs[0].prepared
    makers = {id(run.made): run.prepared for run in runs}
    if type(result) is tuple and [id(each) for each in result if each is not None] == [id(run.made) for run in runs]:
        return _Together([makers.get(id(each)) for each in result])
    return None


def with_shortcut(function: Function, split: Split) -> Function:
    """`split` parts the arguments into the arrays, in the order of the operands, and all else that counts."""
    modules, by_type, known, trace = sys.modules, libraries.by_type, dispatch.prepared_calls, dispatch.trace

    def entry(*arguments: Any) -> Any:
        arrays, options = split(arguments)
        torch, addresses = modules.get("torch"), [0, 0]
        library = None if torch and torch.compiler.is_dynamo_compiling() else by_type.get(type(arrays[0]))
        if not library or library.is_watched() or trace.runs is not None:
            return function(*arguments)
        try:  # marshal tells 1 from 1.0 and True, at any depth, faster than Python could
            key = library.key([function, marshal.dumps(options, 2)], arrays, addresses)
        except ValueError:  # an option that is no plain value
            key = None
        if key is None:
            return function(*arguments)
        prepared = known.get(key)
        if prepared and not (foreign.in_use or inspector.get() or (tuning.active and prepared.is_untuned)):
            if mailbox.mine.all:
                mailbox.raise_pending_fault()
            return prepared(addresses)
        try:
            trace.runs = []
            result = function(*arguments)
            if (repetition := _repetition(trace.runs, arrays, result)) and _is_plain(options):
                known[key] = repetition
            return result
        finally:
            trace.runs = None

    return entry
