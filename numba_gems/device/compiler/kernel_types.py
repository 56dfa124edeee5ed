"""Teaches Numba our integers and pointers. Its own types and a user's kernels are untouched."""

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.cuda import types
from numba.cuda.datamodel import DataModelManager
from numba.cuda.extending import lower_builtin, lower_cast, models, register_model
from numba.cuda.target import CUDATargetContext as Context
from numba.cuda.typing.context import BaseContext as TypingContext
from numba.cuda.typing.templates import AbstractTemplate, Signature, infer_global

from numba_gems.core.dtypes import DTYPES, compute_type, is_float
from numba_gems.core.gpu import Feature

from ..declare import if_supported

GLOBAL, SHARED, PRIVATE = 1, 3, 0  # LLVM address spaces
I16, I32, I64, F32 = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()


class Int(types.Type):
    def __init__(self, bitwidth: int) -> None:
        self.bitwidth = bitwidth
        super().__init__(f"i{bitwidth}")

    def unify(self, context: TypingContext, other: types.Type) -> "Int | None":
        return common_int(self, other)


class Pointer(types.Type):
    def __init__(self, element: str, space: int) -> None:
        self.element, self.space = element, space
        super().__init__(f"pointer_{element}_{space}")


int32, int64 = Int(32), Int(64)


def common_int(*given: types.Type) -> Int | None:
    """The type of an operation on integers of which at least one is ours."""
    ours = [t for t in given if isinstance(t, Int)]
    if ours and all(is_integer(t) for t in given):
        return max(ours, key=lambda t: t.bitwidth)
    return None


def is_integer(given: types.Type) -> bool:
    return isinstance(given, Int | types.Integer | types.Boolean)


def storage_type(element: str) -> ir.Type:
    """A float that the kernel does not compute in is kept as its bits."""
    bits = 8 * DTYPES[element].itemsize
    if is_float(element) and compute_type(element) == element:
        return F32 if bits == 32 else ir.DoubleType()
    return ir.IntType(bits)


def value_type(element: str) -> types.Type:
    """What reading an element gives."""
    name = compute_type(element)
    return {"int32": int32, "int64": int64}.get(name) or getattr(types, name)


def resized(builder: ir.IRBuilder, value: ir.Value, wanted: ir.IntType, signed: bool) -> ir.Value:
    if value.type.width >= wanted.width:
        return builder.trunc(value, wanted)
    return builder.sext(value, wanted) if signed else builder.zext(value, wanted)


def pure_asm(builder: ir.IRBuilder, text: str, constraints: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    call = builder.asm(ir.FunctionType(result, [o.type for o in operands]), text, constraints, operands, False)
    call.attributes.add("readnone")
    return call


def widened(builder: ir.IRBuilder, stored: ir.Value, element: str) -> ir.Value:
    if element == "float16":
        return pure_asm(builder, "cvt.f32.f16 $0, $1;", "=f,h", F32, stored)
    if element == "bfloat16":
        return builder.bitcast(builder.shl(builder.zext(stored, I32), I32(16)), F32)
    if is_float(element):
        return stored
    return resized(builder, stored, ir.IntType(value_type(element).bitwidth), DTYPES[element].kind == "i")


_ROUND_TO_16_BITS = {
    "float16": "cvt.rn.f16.f32 $0, $1;",
    "bfloat16": if_supported(
        Feature.CVT_BF16,
        "cvt.rn.bf16.f32 $0, $1;",
        "{ .reg .b32 t, odd; .reg .pred p; mov.b32 t, $1; bfe.u32 odd, t, 16, 1; add.u32 t, t, odd;"
        " add.u32 t, t, 0x7fff; shr.u32 t, t, 16; setp.nan.f32 p, $1, $1; @p mov.b32 t, 0x7fff; cvt.u16.u32 $0, t; }",
    ),
}


_ROUND_TO_ODD = (  # which rounding to fewer bits afterwards cannot tell from the exact value
    "{ .reg .b32 t; .reg .f64 back; .reg .pred p; cvt.rz.f32.f64 t, $1; cvt.f64.f32 back, t;"
    " setp.ne.f64 p, back, $1; @p or.b32 t, t, 1; mov.b32 $0, t; }"
)


def narrowed(context: Context, builder: ir.IRBuilder, value: ir.Value, given: types.Type, element: str) -> ir.Value:
    if element == "float16" and given == types.float64:
        return pure_asm(builder, "cvt.rn.f16.f64 $0, $1;", "=h,d", I16, value)
    if element == "bfloat16" and given == types.float64:
        value, given = pure_asm(builder, _ROUND_TO_ODD, "=f,d", F32, value), types.float32
    value = context.cast(builder, value, given, value_type(element))
    if element in _ROUND_TO_16_BITS:
        return pure_asm(builder, _ROUND_TO_16_BITS[element], "=h,f", I16, value)
    return value if is_float(element) else builder.trunc(value, storage_type(element))


@register_model(Int)
class _IntModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, given: Int) -> None:
        super().__init__(manager, given, ir.IntType(given.bitwidth))


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, given: Pointer) -> None:
        super().__init__(manager, given, storage_type(given.element).as_pointer(given.space))


@lower_cast(Int, Int)
@lower_cast(Int, types.Integer)
@lower_cast(types.Integer, Int)
@lower_cast(types.IntegerLiteral, Int)
@lower_cast(types.Boolean, Int)
@lower_cast(types.BooleanLiteral, Int)
def _cast_integer(
    context: Context, builder: ir.IRBuilder, given: types.Type, wanted: types.Type, value: ir.Value
) -> ir.Value:
    if isinstance(given, types.Literal):
        return ir.IntType(wanted.bitwidth)(int(given.literal_value))
    return resized(builder, value, ir.IntType(wanted.bitwidth), getattr(given, "signed", isinstance(given, Int)))


@lower_cast(Int, types.Float)
def _cast_to_float(
    context: Context, builder: ir.IRBuilder, given: types.Type, wanted: types.Type, value: ir.Value
) -> ir.Value:
    return builder.sitofp(value, context.get_value_type(wanted))


@lower_cast(Int, types.Boolean)
def _cast_to_bool(
    context: Context, builder: ir.IRBuilder, given: types.Type, wanted: types.Type, value: ir.Value
) -> ir.Value:
    return builder.icmp_signed("!=", value, value.type(0))


def typing_rule(function: Callable[..., object], rule: Callable[..., Signature | None]) -> None:
    def generic(self: AbstractTemplate, args: Sequence[types.Type], kws: dict[str, types.Type]) -> Signature | None:
        return rule(*args)

    infer_global(function)(type("Rule", (AbstractTemplate,), {"key": function, "generic": generic}))


_BinaryOp = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]


def _integer_operator(functions: list[Callable[..., object]], emit: _BinaryOp, compares: bool = False) -> None:
    def rule(*args: types.Type) -> Signature | None:
        common = common_int(*args) if len(args) == 2 else None
        return common and (types.boolean if compares else common)(*args)

    def lower(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        common = common_int(*signature.args)
        return emit(builder, *(context.cast(builder, v, t, common) for v, t in zip(args, signature.args, strict=True)))

    for function in functions:
        typing_rule(function, rule)
        for other in (types.Integer, types.Boolean):
            lower_builtin(function, Int, other)(lower)
            lower_builtin(function, other, Int)(lower)
        lower_builtin(function, Int, Int)(lower)


def _define_integer_operators() -> None:
    def instruction(name: str) -> _BinaryOp:
        # Promising no overflow lets LLVM fold constants into addresses.
        flags = ["nsw"] if name in ("add", "sub", "mul") else []
        return lambda builder, a, b: getattr(builder, name)(a, b, flags=flags)

    def comparison(symbol: str) -> _BinaryOp:
        return lambda builder, a, b: builder.icmp_signed(symbol, a, b)

    arithmetic = {"add": "add", "sub": "sub", "mul": "mul", "floordiv": "udiv", "mod": "urem"}
    bitwise = {"lshift": "shl", "rshift": "ashr", "and": "and_", "or": "or_", "xor": "xor"}
    for name, llvm_name in (arithmetic | bitwise).items():
        _integer_operator([getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")], instruction(llvm_name))
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _integer_operator([getattr(operator, name)], comparison(symbol), compares=True)
    _integer_operator([min], lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))
    _integer_operator([max], lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))


_define_integer_operators()
typing_rule(operator.neg, lambda a: a(a) if isinstance(a, Int) else None)
typing_rule(bool, lambda a: types.boolean(a) if isinstance(a, Int) else None)


@lower_builtin(operator.neg, Int)
def _negate(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
    return builder.neg(args[0])


@lower_builtin(bool, Int)
def _truth(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
    return context.cast(builder, args[0], signature.args[0], types.boolean)


def _offset_type(index: types.Type) -> Int:
    return index if isinstance(index, Int) else int32


def _type_of_offset(pointer: types.Type, index: types.Type | None = None) -> Signature | None:
    return pointer(pointer, _offset_type(index)) if isinstance(pointer, Pointer) and is_integer(index) else None


def _type_of_load(container: types.Type, index: types.Type) -> Signature | None:
    if isinstance(container, Pointer) and is_integer(index):
        return value_type(container.element)(container, _offset_type(index))
    if isinstance(container, types.UniTuple) and isinstance(index, Int):
        return container.dtype(container, index)
    return None


def _type_of_store(pointer: types.Type, index: types.Type, value: types.Type) -> Signature | None:
    return types.none(pointer, _offset_type(index), value) if isinstance(pointer, Pointer) else None


for _function in (operator.add, operator.iadd, operator.sub, operator.isub):
    typing_rule(_function, _type_of_offset)
typing_rule(operator.getitem, _type_of_load)
typing_rule(operator.setitem, _type_of_store)


@lower_builtin(operator.add, Pointer, Int)
@lower_builtin(operator.iadd, Pointer, Int)
def _step_forward(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
    return builder.gep(args[0], [args[1]])


@lower_builtin(operator.sub, Pointer, Int)
@lower_builtin(operator.isub, Pointer, Int)
def _step_back(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
    return builder.gep(args[0], [builder.neg(args[1])])


@lower_builtin(operator.getitem, Pointer, Int)
def _load(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
    return widened(builder, builder.load(builder.gep(args[0], [args[1]])), signature.args[0].element)


@lower_builtin(operator.setitem, Pointer, Int, types.Any)
def _store(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
    pointer, _, given = signature.args
    builder.store(narrowed(context, builder, args[2], given, pointer.element), builder.gep(args[0], [args[1]]))
    return context.get_dummy_value()


@lower_builtin(operator.getitem, types.UniTuple, Int)
def _choose_item(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
    # Selects, which fold once the index is a constant, where Numba would use a switch and a bounds check.
    items, index = args
    chosen = builder.extract_value(items, 0)
    for i in range(1, signature.args[0].count):
        chosen = builder.select(
            builder.icmp_signed("==", index, index.type(i)), builder.extract_value(items, i), chosen
        )
    return chosen
