"""The LLVM form of each `builtin`. An emitter takes the types of a call's arguments."""

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.target import CUDATargetContext as Context

from numba_gems.core.dtypes import DTYPES

from .. import arithmetic, memory
from . import kernel_types as kt
from . import vectors
from .emitters import Lowering, emitter
from .loops import Loop, new_loop


@emitter(arithmetic.i32)
def _i32(given: types.Type) -> Lowering:
    return kt.int32, lambda context, builder, value: context.cast(builder, value, given, kt.int32)


@emitter(arithmetic.i64)
def _i64(given: types.Type) -> Lowering:
    return kt.int64, lambda context, builder, value: context.cast(builder, value, given, kt.int64)


@emitter(arithmetic.f32)
def _f32(given: types.Type) -> Lowering:
    return types.float32, lambda context, builder, value: context.cast(builder, value, given, types.float32)


@emitter(arithmetic.unrolled)
def _unrolled(count: types.Type) -> Lowering:
    loop = Loop(kt.int32, True)

    def emit(context: Context, builder: ir.IRBuilder, stop: ir.Value) -> ir.Value:
        return new_loop(context, builder, loop, kt.I32(0), context.cast(builder, stop, count, kt.int32), kt.I32(1))

    return loop, emit


@emitter(arithmetic.inside)
def _inside(index: types.Type, size: types.Type) -> Lowering:
    common = kt.common_int(index, size, kt.int32)

    def emit(context: Context, builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.icmp_unsigned(
            "<", context.cast(builder, a, index, common), context.cast(builder, b, size, common)
        )

    return types.boolean, emit


@emitter(arithmetic.select)
def _select(condition: types.Type, first: types.Type, second: types.Type) -> Lowering:
    common = kt.common_int(first, second) or types.unliteral(second if kt.is_integer(first) else first)

    def emit(context: Context, builder: ir.IRBuilder, flag: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        options = context.cast(builder, a, first, common), context.cast(builder, b, second, common)
        return builder.select(context.cast(builder, flag, condition, types.boolean), *options)

    return common, emit


@emitter(memory.registers)
def _registers(count: types.IntegerLiteral, dtype: types.StringLiteral) -> Lowering:
    def emit(context: Context, builder: ir.IRBuilder, *_: ir.Value) -> ir.Value:
        with builder.goto_entry_block():
            array = builder.alloca(ir.ArrayType(kt.storage_type(dtype.literal_value), count.literal_value))
        return builder.gep(array, [kt.I32(0), kt.I32(0)])

    return kt.Pointer(dtype.literal_value, kt.PRIVATE), emit


@emitter(memory.shared_memory)
def _shared_memory(dtype: types.StringLiteral) -> Lowering:
    pointer = kt.Pointer(dtype.literal_value, kt.SHARED)

    def emit(context: Context, builder: ir.IRBuilder, _: ir.Value) -> ir.Value:
        variable = builder.module.globals.get("shared_memory")
        if variable is None:
            empty = ir.ArrayType(ir.IntType(8), 0)
            variable = cgutils.add_global_variable(builder.module, empty, "shared_memory", kt.SHARED)
            variable.linkage, variable.align = "external", 1024  # the period of the widest swizzle
        return builder.bitcast(variable, context.get_value_type(pointer))

    return pointer, emit


@emitter(memory.viewed_as)
def _viewed_as(given: kt.Pointer, dtype: types.StringLiteral) -> Lowering:
    pointer = kt.Pointer(dtype.literal_value, given.space)
    return pointer, lambda context, builder, value, _: builder.bitcast(value, context.get_value_type(pointer))


@emitter(memory.stepped)
def _stepped(given: kt.Pointer, count: types.Type) -> Lowering:
    def emit(context: Context, builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value) -> ir.Value:
        if given.space != kt.GLOBAL or count != kt.int32:
            return builder.gep(pointer, [context.cast(builder, offset, count, kt.common_int(count, kt.int32))])
        text = f"mad.wide.s32 $0, $1, {DTYPES[given.element].itemsize}, $2;"
        return kt.pure_asm(builder, text, "=l,r,l", pointer.type, offset, pointer)

    return given, emit


@emitter(memory.strided_by)
def _strided_by(given: kt.Pointer, index: kt.Int, stride: kt.Int) -> Lowering:
    def emit(context: Context, builder: ir.IRBuilder, pointer: ir.Value, *factors: ir.Value) -> ir.Value:
        return kt.pure_asm(builder, "mad.wide.s32 $0, $1, $2, $3;", "=l,r,r,l", pointer.type, *factors, pointer)

    return given, emit


@emitter(memory.pinned)
def _pinned(given: kt.Pointer) -> Lowering:
    word, letter = (kt.I32, "r") if given.space == kt.SHARED else (kt.I64, "l")

    def emit(context: Context, builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
        text, address = f"mov.b{word.width} $0, $1;", builder.ptrtoint(pointer, word)
        return builder.inttoptr(kt.pure_asm(builder, text, f"={letter},{letter}", word, address), pointer.type)

    return given, emit


@emitter(memory.misalignment)
def _misalignment(given: kt.Pointer) -> Lowering:
    def emit(context: Context, builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
        past_boundary = builder.and_(builder.ptrtoint(pointer, kt.I32), kt.I32(15))
        return builder.udiv(past_boundary, kt.I32(DTYPES[given.element].itemsize))

    return kt.int32, emit


@emitter(memory.move)
def _move(target: kt.Pointer, source: kt.Pointer, count: types.IntegerLiteral) -> Lowering:
    def emit(context: Context, builder: ir.IRBuilder, to: ir.Value, origin: ir.Value, _: ir.Value) -> None:
        vectors.store(context, builder, to, target, vectors.load(builder, origin, source, count.literal_value), source)

    return types.none, emit


@emitter(memory.load_if)
def _load_if(
    target: kt.Pointer, source: kt.Pointer, count: types.IntegerLiteral, condition: types.Type, is_lazy: bool = False
) -> Lowering:
    def emit(
        context: Context, builder: ir.IRBuilder, to: ir.Value, origin: ir.Value, _: ir.Value, flag: ir.Value
    ) -> None:
        flag = context.cast(builder, flag, condition, kt.int32)
        vectors.store(
            context,
            builder,
            to,
            target,
            vectors.load(builder, origin, source, count.literal_value, flag, is_lazy),
            source,
        )

    return types.none, emit


@emitter(memory.lazy_load_if)
def _lazy_load_if(
    target: kt.Pointer, source: kt.Pointer, count: types.IntegerLiteral, condition: types.Type
) -> Lowering:
    return _load_if(target, source, count, condition, is_lazy=True)
