"""Loops over our integers. An `unrolled` one always unrolls and a `range` never does; Numba has no such pragma."""

from collections.abc import Sequence

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.core.imputils import RefType, _IternextResult, iternext_impl
from numba.cuda.datamodel import DataModelManager
from numba.cuda.extending import lower_builtin, models, register_model
from numba.cuda.target import CUDATargetContext as Context
from numba.cuda.typing.templates import Signature

from .kernel_types import Int, common_int, typing_rule


class Loop(types.SimpleIteratorType):
    def __init__(self, counter: Int, unroll: bool) -> None:
        self.unroll = unroll
        super().__init__(f"loop_{counter}_{unroll}", counter)


@register_model(Loop)
class _LoopModel(models.StructModel):
    def __init__(self, manager: DataModelManager, given: Loop) -> None:
        counter = given.yield_type
        super().__init__(manager, given, [("counter", types.CPointer(counter)), ("stop", counter), ("step", counter)])


def new_loop(
    context: Context, builder: ir.IRBuilder, loop: Loop, start: ir.Value, stop: ir.Value, step: ir.Value
) -> ir.Value:
    state = cgutils.create_struct_proxy(loop)(context, builder)
    state.counter, state.stop, state.step = cgutils.alloca_once_value(builder, start), stop, step
    return state._getvalue()


def _counting(*bounds: types.Type) -> Signature | None:
    counter = common_int(*bounds)
    return counter and Loop(counter, False)(*[counter] * len(bounds))


typing_rule(range, _counting)


@lower_builtin(range, Int)
@lower_builtin(range, Int, Int)
@lower_builtin(range, Int, Int, Int)
def _range(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
    """Counts upwards only."""
    start, stop = (args[0].type(0), args[0]) if len(args) == 1 else args[:2]
    return new_loop(context, builder, signature.return_type, start, stop, args[2] if len(args) == 3 else stop.type(1))


@lower_builtin("iternext", Loop)
@iternext_impl(RefType.UNTRACKED)
def _next(
    context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value], result: _IternextResult
) -> None:
    loop = signature.args[0]
    state = cgutils.create_struct_proxy(loop)(context, builder, args[0])
    counter = builder.load(state.counter)
    vars(builder.function).setdefault("open_loops", []).append(
        (builder.block, loop, counter, state.counter, state.step)
    )
    result.set_valid(builder.icmp_signed("<", counter, state.stop))
    result.yield_(counter)


def _blocks_before(head: ir.Block) -> set[ir.Block]:
    """Those that can be reached without passing `head`."""
    reached, waiting = set(), [head.function.entry_basic_block]
    while waiting:
        block = waiting.pop()
        if block is not head and block not in reached:
            reached.add(block)
            end = block.terminator
            targets = [end.default, *(case[1] for case in end.cases)] if end.opname == "switch" else end.operands
            waiting += [target for target in targets if isinstance(target, ir.Block)]
    return reached


def close_all(module: ir.Module) -> None:
    """End each loop with one block that steps its counter and carries the pragma.

    LLVM would merge an empty block with the end of an inner loop, and lose the pragma with it.
    """
    for function in module.functions:
        for head, loop, counter, place, step in vars(function).pop("open_loops", []):
            while len(entries := [b for b in function.blocks if head in b.terminator.operands]) == 1:
                head = entries[0]  # a long loop begins with an extra bytecode, which gets a block of its own
            before, latch = _blocks_before(head), function.append_basic_block()
            for block in function.blocks[:-1]:
                if block not in before:
                    block.terminator.replace_usage(head, latch)
            builder = ir.IRBuilder(latch)
            builder.store(builder.add(counter, step, flags=["nsw"]), place)
            pragma = module.add_metadata([f"llvm.loop.unroll.{'full' if loop.unroll else 'disable'}"])
            identity = module.add_metadata([f"{function.name} {head.name}", pragma])
            identity.operands = (identity, pragma)  # a loop's identity is a node that names itself
            builder.branch(head).set_metadata("llvm.loop", identity)
