"""Shortens Numba's pipeline for our own functions, and only while we compile. The machine code stays the same.

Four fifths of a kernel's compile time is Numba's Python. A caller's activation keeps the whole pipeline.
"""

import contextlib
import functools
import gc
import inspect
import threading
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from unittest import mock

from numba.cuda import lowering, types
from numba.cuda.core import analysis, base, interpreter, ir, postproc, transforms, typed_passes, untyped_passes
from numba.cuda.core.compiler import StateDict
from numba.cuda.core.compiler_machinery import CompilerPass, PassManager
from numba.cuda.core.errors import TypingError
from numba.cuda.typing.context import BaseContext
from numba.cuda.typing.templates import Signature

# For `with` blocks, inner functions, exceptions, overloads to inline, `literally` and array expressions.
_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.RewriteDynamicRaises,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)
_ALLOCATIONS_PER_COLLECTION = 1_000_000  # at Python's 700, the collector walks Numba's and torch's heap over and over
_FunctionType = next(kind for kind in types.Function.__mro__ if "get_call_type" in vars(kind))
_run_passes, _run_pass, _get_call_type = PassManager.run, PassManager._runPass, _FunctionType.get_call_type

_post_process, _drop_with_exits = postproc.PostProcessor.run, interpreter.peep_hole_delete_with_exit
_takes_location = functools.lru_cache(4096)(base._has_loc)  # it inspects a signature for every operation lowered


class _Current(threading.local):
    """Other threads may be compiling for the CPU, with the same classes."""

    is_ours = False


_current = _Current()
# Each entry keeps its function type alive, so that the id in its key stays unique. A string is a failure.
_signatures: dict[Hashable, tuple[types.Function, Signature | str]] = {}


def _run_needed_passes(manager: PassManager, state: StateDict) -> None:
    function = state.func_id
    is_ours = function.modname.startswith("numba_gems.")
    if is_ours and not any(map(inspect.iscode, function.code.co_consts)):
        manager.passes = [(kind, name) for kind, name in manager.passes if kind not in _UNUSED_PASSES]
    outer, _current.is_ours = _current.is_ours, is_ours
    try:
        _run_passes(manager, state)
    finally:
        _current.is_ours = outer


def _run_pass_unchecked(manager: PassManager, index: int, each: CompilerPass, state: StateDict) -> None:
    """Numba checks its own IR after every pass, and formats an event for it."""
    if _current.is_ours:
        each.analysis = manager._analysis
        each.run_pass(state)
    else:
        _run_pass(manager, index, each, state)


def _post_process_lazily(processor: postproc.PostProcessor, emit_dels: bool = False, **keywords: bool) -> None:
    """Numba finds the lifetime of every variable five times, though only its last pass needs that, for `del`."""
    if _current.is_ours and not emit_dels:
        function = processor.func_ir
        function.blocks = transforms.canonicalize_cfg(function.blocks)
        function.variable_lifetime, function.generator_info = postproc.VariableLifetime(function.blocks), None
    else:
        _post_process(processor, emit_dels, **keywords)


def _drop_others_with_exits(function: ir.FunctionIR) -> ir.FunctionIR:
    return function if _current.is_ours else _drop_with_exits(function)


def _find_temporaries(lower: lowering.Lower) -> None:
    """Variables that are assigned once and stay in their block need no stack slot. Numba takes quadratic time."""
    blocks = lower.func_ir.blocks
    assigned = Counter(each.target.name for block in blocks.values() for each in block.find_insts(ir.assign_types))
    shared = analysis.must_use_alloca(blocks).union(*analysis.compute_use_defs(blocks).usemap.values())
    lower._singly_assigned_vars = {name for name, count in assigned.items() if count == 1} - shared
    lower._blk_local_varmap = {}


def _remembered_call_type(
    function: types.Function, context: BaseContext, args: tuple[types.Type, ...], keywords: Mapping[str, types.Type]
) -> Signature:
    """`a + b` tries every NumPy, datetime and tuple template, several times in typing and again in lowering."""
    if keywords or not _current.is_ours:
        return _get_call_type(function, context, args, keywords)
    if (key := (id(function), *args)) not in _signatures:
        try:
            _signatures[key] = function, _get_call_type(function, context, args, keywords)
        except TypingError as error:
            _signatures[key] = function, str(error)
    _, outcome = _signatures[key]
    if isinstance(outcome, str):
        raise TypingError(outcome)
    return outcome


def _catch_up_on_collections() -> None:
    """Or the collector would stall a later call, as it walks what compiling has left."""
    gc.collect(1)
    gc.set_threshold(1, 0, 0)
    _ = [set[int]() for _ in range(3)]  # these start a collection, and a full one if the heap has grown by a quarter


@contextlib.contextmanager
def shortened() -> Iterator[None]:
    """The caller holds Numba's compiler lock."""
    threshold = gc.get_threshold()
    with (
        mock.patch.multiple(PassManager, run=_run_needed_passes, _runPass=_run_pass_unchecked),
        mock.patch.object(_FunctionType, "get_call_type", _remembered_call_type),
        mock.patch.object(postproc.PostProcessor, "run", _post_process_lazily),
        mock.patch.object(lowering.Lower, "_find_singly_assigned_variable", _find_temporaries),
        mock.patch.object(interpreter, "peep_hole_delete_with_exit", _drop_others_with_exits),
        mock.patch.object(base, "_has_loc", _takes_location),
    ):
        gc.set_threshold(threshold[0] and _ALLOCATIONS_PER_COLLECTION)
        try:
            yield
            if gc.isenabled() and threshold[0]:
                _catch_up_on_collections()
        finally:
            gc.set_threshold(*threshold)
