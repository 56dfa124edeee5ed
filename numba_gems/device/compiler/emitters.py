"""The GPU form of each declared function: LLVM for a `builtin`, inline assembly for `ptx`."""

import string
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.core.typeinfer import register_dispatcher
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import lower_builtin, typeof_impl
from numba.cuda.typing.templates import AbstractTemplate

from numba_gems.core.dtypes import DTYPES
from numba_gems.core.user_function import Helper

from ..declare import Assembly, Declared, device_function
from . import kernel_types as kt
from . import vectors
from .loops import Loop, new_loop

Emit = Callable[..., Any]  # (context, builder, *arguments) -> value
Typed = tuple[Any, Emit]  # the result's type, and how to compute it


class _Builtins:
    """Each method takes the types of a call's arguments."""

    @staticmethod
    def i32(given: Any) -> Typed:
        return kt.int32, lambda context, builder, value: context.cast(builder, value, given, kt.int32)

    @staticmethod
    def i64(given: Any) -> Typed:
        return kt.int64, lambda context, builder, value: context.cast(builder, value, given, kt.int64)

    @staticmethod
    def f32(given: Any) -> Typed:
        return types.float32, lambda context, builder, value: context.cast(builder, value, given, types.float32)

    @staticmethod
    def unrolled(count: Any) -> Typed:
        loop = Loop(kt.int32, True)

        def emit(context: Any, builder: Any, stop: Any) -> Any:
            return new_loop(context, builder, loop, kt.I32(0), context.cast(builder, stop, count, kt.int32), kt.I32(1))

        return loop, emit

    @staticmethod
    def inside(index: Any, size: Any) -> Typed:
        common = kt.common_int(index, size, kt.int32)

        def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
            return builder.icmp_unsigned(
                "<", context.cast(builder, a, index, common), context.cast(builder, b, size, common)
            )

        return types.boolean, emit

    @staticmethod
    def select(condition: Any, first: Any, second: Any) -> Typed:
        common = kt.common_int(first, second) or types.unliteral(second if kt.is_integer(first) else first)

        def emit(context: Any, builder: Any, flag: Any, a: Any, b: Any) -> Any:
            options = context.cast(builder, a, first, common), context.cast(builder, b, second, common)
            return builder.select(context.cast(builder, flag, condition, types.boolean), *options)

        return common, emit

    @staticmethod
    def registers(count: Any, dtype: Any) -> Typed:
        def emit(context: Any, builder: Any, *_: Any) -> Any:
            with builder.goto_entry_block():
                array = builder.alloca(ir.ArrayType(kt.storage_type(dtype.literal_value), count.literal_value))
            return builder.gep(array, [kt.I32(0), kt.I32(0)])

        return kt.Pointer(dtype.literal_value, kt.PRIVATE), emit

    @staticmethod
    def shared_memory(dtype: Any) -> Typed:
        pointer = kt.Pointer(dtype.literal_value, kt.SHARED)

        def emit(context: Any, builder: Any, _: Any) -> Any:
            memory = builder.module.globals.get("shared_memory")
            if memory is None:
                empty = ir.ArrayType(ir.IntType(8), 0)
                memory = cgutils.add_global_variable(builder.module, empty, "shared_memory", kt.SHARED)
                memory.linkage, memory.align = "external", 1024  # the period of the widest swizzle
            return builder.bitcast(memory, context.get_value_type(pointer))

        return pointer, emit

    @staticmethod
    def viewed_as(given: Any, dtype: Any) -> Typed:
        pointer = kt.Pointer(dtype.literal_value, given.space)
        return pointer, lambda context, builder, value, _: builder.bitcast(value, context.get_value_type(pointer))

    @staticmethod
    def stepped(given: Any, count: Any) -> Typed:
        def emit(context: Any, builder: Any, pointer: Any, offset: Any) -> Any:
            if given.space != kt.GLOBAL or count != kt.int32:
                return builder.gep(pointer, [context.cast(builder, offset, count, kt.common_int(count, kt.int32))])
            text = f"mad.wide.s32 $0, $1, {DTYPES[given.element].itemsize}, $2;"
            return kt.pure_asm(builder, text, "=l,r,l", pointer.type, offset, pointer)

        return given, emit

    @staticmethod
    def pinned(given: Any) -> Typed:
        word, letter = (kt.I32, "r") if given.space == kt.SHARED else (kt.I64, "l")

        def emit(context: Any, builder: Any, pointer: Any) -> Any:
            text, address = f"mov.b{word.width} $0, $1;", builder.ptrtoint(pointer, word)
            return builder.inttoptr(kt.pure_asm(builder, text, f"={letter},{letter}", word, address), pointer.type)

        return given, emit

    @staticmethod
    def misalignment(given: Any) -> Typed:
        def emit(context: Any, builder: Any, pointer: Any) -> Any:
            past_boundary = builder.and_(builder.ptrtoint(pointer, kt.I32), kt.I32(15))
            return builder.udiv(past_boundary, kt.I32(DTYPES[given.element].itemsize))

        return kt.int32, emit

    @staticmethod
    def move(target: Any, source: Any, count: Any) -> Typed:
        def emit(context: Any, builder: Any, to: Any, origin: Any, _: Any) -> None:
            vectors.store(
                context, builder, to, target, vectors.load(builder, origin, source, count.literal_value), source
            )

        return types.none, emit

    @staticmethod
    def load_if(target: Any, source: Any, count: Any, condition: Any, is_lazy: bool = False) -> Typed:
        def emit(context: Any, builder: Any, to: Any, origin: Any, _: Any, flag: Any) -> None:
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

    @staticmethod
    def lazy_load_if(target: Any, source: Any, count: Any, condition: Any) -> Typed:
        return _Builtins.load_if(target, source, count, condition, is_lazy=True)


_REGISTER_TYPES = {"h": types.uint16, "r": kt.int32, "l": kt.int64, "f": types.float32, "d": types.float64}


def _assembly(declared: Assembly, *given: Any) -> Typed:
    names = [name for name in declared.operands if name != "result"]
    returned = declared.operands.get("result")

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        outputs: list[tuple[str, str, Any]] = [("result", returned, None)] if returned else []  # name, letter, place
        inputs: list[tuple[str, str, Any]] = []  # name, constraint, value
        for name, kind, value in zip(names, given, values, strict=True):
            described = declared.operands[name]
            letter, count = described.lstrip("+=")[0], described.lstrip("+=")[1:]
            wanted = _REGISTER_TYPES[letter]
            if not count:
                is_address = isinstance(kind, kt.Pointer)
                llvm_type = context.get_value_type(wanted)
                operand = (
                    builder.ptrtoint(value, llvm_type) if is_address else context.cast(builder, value, kind, wanted)
                )
                inputs.append((name, letter, operand))
            for place in (builder.gep(value, [kt.I32(i)]) for i in range(int(count or 0))):
                if described[0] == "+":
                    inputs.append(("", str(len(outputs)), builder.load(place)))
                if described[0] in "+=":
                    outputs.append((name, letter, place))
                else:
                    inputs.append((name, letter, builder.load(place)))

        spelled = {}
        for name, described in declared.operands.items():
            numbers = [f"${i}" for i, operand in enumerate(outputs + inputs) if operand[0] == name]
            spelled[name] = "{" + ", ".join(numbers) + "}" if described[-1].isdigit() else numbers[0]
            spelled |= {f"{name}{i}": number for i, number in enumerate(numbers)}
        constraints = [f"={letter}" for _, letter, _ in outputs] + [constraint for _, constraint, _ in inputs]
        result_types = [context.get_value_type(_REGISTER_TYPES[letter]) for _, letter, _ in outputs] or [ir.VoidType()]
        result_type = ir.LiteralStructType(result_types) if len(outputs) > 1 else result_types[0]
        operands = [value for _, _, value in inputs]
        call = builder.asm(
            ir.FunctionType(result_type, [operand.type for operand in operands]),
            string.Template(declared.text).substitute(spelled),
            ",".join(constraints + ([] if declared.pure else ["~{memory}"])),
            operands,
            not declared.pure,
        )
        # Barriers and warp-wide instructions must not be cloned into branches.
        call.attributes.add("readnone" if declared.pure else "convergent")
        results = [builder.extract_value(call, i) for i in range(len(outputs))] if len(outputs) > 1 else [call]
        for (_, _, place), result in zip(outputs, results, strict=False):
            if place is not None:
                builder.store(result, place)
        return results[0] if returned else None

    return (_REGISTER_TYPES[returned] if returned else types.none), emit


def _identity(value: Any) -> Hashable:
    """The same for our closures that have the same code and captured the same. A caller's may read changing globals."""
    if isinstance(value, device_function) and str(value.body.__module__).startswith("numba_gems."):
        cells = value.body.__closure__ or ()
        return value.body.__module__, value.body.__code__, *(_identity(cell.cell_contents) for cell in cells)
    if isinstance(value, tuple):
        return type(value), *map(_identity, value)
    return value if callable(value) else repr(value)


# Variants of a kernel have many device functions in common, and typing those is most of the time to compile.
_dispatchers: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def _function_type(declared: Declared) -> Any:
    if isinstance(declared, device_function):
        jitted = cuda.jit(device=True, forceinline=True)(declared.body)
        declared.dispatcher = _dispatchers.setdefault(_identity(declared), jitted)
        return types.Dispatcher(declared.dispatcher)

    def typed(given: Any) -> Typed:
        if isinstance(declared, Assembly):
            return _assembly(declared, *given)
        return getattr(_Builtins, declared.body.__name__)(*given)

    class Call(AbstractTemplate):
        key = declared
        prefer_literal = True

        def generic(self, args: Any, kws: Any) -> Any:
            return typed(args)[0](*args)

    @lower_builtin(declared, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = typed(signature.args)[1](context, builder, *args)
        return context.get_dummy_value() if result is None else result

    cuda_target.target_context.refresh()
    return types.Function(Call)


@typeof_impl.register(Declared)
def _typeof_declared(declared: Declared, context: Any) -> Any:
    if declared.numba_type is None:
        declared.numba_type = _function_type(declared)
    return declared.numba_type


@typeof_impl.register(Helper)
def _typeof_helper(helper: Helper, context: Any) -> Any:
    if helper.dispatcher is None:
        helper.dispatcher = cuda.jit(device=True, fastmath=helper.fastmath)(helper.body)
        for signature in helper.signatures:
            with register_dispatcher(helper.dispatcher):  # it may call itself
                helper.dispatcher.compile_device(signature.args, signature.return_type)
        if helper.signatures:
            helper.dispatcher.disable_compile()
    return types.Dispatcher(helper.dispatcher)
