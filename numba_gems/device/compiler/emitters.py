"""Lets Numba call a declared function: a `builtin`'s emitter, inline assembly for `ptx`, or a device function."""

import string
import weakref
from collections.abc import Callable, Hashable, Sequence

from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.core.typeinfer import register_dispatcher
from numba.cuda.descriptor import cuda_target
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.extending import lower_builtin, typeof_impl
from numba.cuda.target import CUDATargetContext as Context
from numba.cuda.typing.templates import AbstractTemplate, Signature

from numba_gems.core.user_function import Helper

from ..declare import Assembly, Declared, builtin, device_function
from . import kernel_types as kt

# The result's type, and what computes it from a context, a builder and the arguments.
Lowering = tuple[types.Type, Callable[..., ir.Value | None]]
Emitter = Callable[..., Lowering]  # takes the arguments' types


_emitters: dict[Declared, Emitter] = {}


def emitter(declared: builtin) -> Callable[[Emitter], Emitter]:
    """Register the GPU form of a `builtin`."""
    return lambda function: _emitters.setdefault(declared, function)


_REGISTER_TYPES = {"h": types.uint16, "r": kt.int32, "l": kt.int64, "f": types.float32, "d": types.float64}


def _assembly(declared: Assembly, *given: types.Type) -> Lowering:
    names = [name for name in declared.operands if name != "result"]
    returned = declared.operands.get("result")

    def emit(context: Context, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value | None:
        outputs: list[tuple[str, str, ir.Value]] = (
            [("result", returned, None)] if returned else []
        )  # name, letter, place
        inputs: list[tuple[str, str, ir.Value]] = []  # name, constraint, value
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


def _identity(value: object) -> Hashable:
    """The same for our closures that have the same code and captured the same. A caller's may read changing globals."""
    if isinstance(value, device_function) and str(value.body.__module__).startswith("numba_gems."):
        cells = value.body.__closure__ or ()
        return value.body.__module__, value.body.__code__, *(_identity(cell.cell_contents) for cell in cells)
    if isinstance(value, tuple):
        return type(value), *map(_identity, value)
    return value if callable(value) else repr(value)


# Variants of a kernel have many device functions in common, and typing those is most of the time to compile.
_dispatchers: weakref.WeakValueDictionary[Hashable, CUDADispatcher] = weakref.WeakValueDictionary()


def _function_type(declared: Declared) -> types.Type:
    if isinstance(declared, device_function):
        jitted = cuda.jit(device=True, forceinline=True)(declared.body)
        declared.dispatcher = _dispatchers.setdefault(_identity(declared), jitted)
        return types.Dispatcher(declared.dispatcher)

    def lowering(given: Sequence[types.Type]) -> Lowering:
        if isinstance(declared, Assembly):
            return _assembly(declared, *given)
        return _emitters[declared](*given)

    class Call(AbstractTemplate):
        key = declared
        prefer_literal = True

        def generic(self, args: Sequence[types.Type], kws: dict[str, types.Type]) -> Signature:
            return lowering(args)[0](*args)

    @lower_builtin(declared, types.VarArg(types.Any))
    def lower(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        result = lowering(signature.args)[1](context, builder, *args)
        return context.get_dummy_value() if result is None else result

    cuda_target.target_context.refresh()
    return types.Function(Call)


@typeof_impl.register(Declared)
def _typeof_declared(declared: Declared, context: object) -> types.Type:
    if declared.numba_type is None:
        declared.numba_type = _function_type(declared)
    return declared.numba_type


@typeof_impl.register(Helper)
def _typeof_helper(helper: Helper, context: object) -> types.Type:
    if helper.dispatcher is None:
        helper.dispatcher = cuda.jit(device=True, fastmath=helper.fastmath)(helper.body)
        for signature in helper.signatures:
            with register_dispatcher(helper.dispatcher):  # it may call itself
                helper.dispatcher.compile_device(signature.args, signature.return_type)
        if helper.signatures:
            helper.dispatcher.disable_compile()
    return types.Dispatcher(helper.dispatcher)
