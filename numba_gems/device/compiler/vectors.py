"""Loads and stores of several elements in one instruction, which Numba never makes by itself."""

from llvmlite import ir
from numba.cuda.target import CUDATargetContext as Context

from numba_gems.core.dtypes import DTYPES

from . import kernel_types as kt


def _accesses(
    builder: ir.IRBuilder, start: ir.Value, pointer: kt.Pointer, count: int
) -> tuple[list[ir.Value], int, int]:
    """Cut a run into vectors of words: their addresses, their bytes, and the elements in a word."""
    itemsize = DTYPES[pointer.element].itemsize
    size = itemsize if pointer.space == kt.PRIVATE else min(count * itemsize, 16)
    per_word = max(1, min(size, 4) // itemsize)
    word = kt.storage_type(pointer.element) if per_word == 1 else ir.IntType(8 * itemsize * per_word)
    vector = word if size == itemsize * per_word else ir.VectorType(word, size // (itemsize * per_word))
    firsts = (builder.gep(start, [kt.I32(first)]) for first in range(0, count, size // itemsize))
    return [builder.bitcast(first, vector.as_pointer(pointer.space)) for first in firsts], size, per_word


def _opaque(builder: ir.IRBuilder, word: ir.Value) -> ir.Value:
    """Hides what a word is made of, or LLVM would split a vector of narrow elements into several accesses."""
    letter = "r" if word.type.width == 32 else "h"
    return kt.pure_asm(builder, f"mov.b{word.type.width} $0, $1;", f"={letter},{letter}", word.type, word)


def _parts(builder: ir.IRBuilder, value: ir.Value) -> list[ir.Value]:
    if not isinstance(value.type, ir.VectorType):
        return [value]
    return [builder.extract_element(value, kt.I32(i)) for i in range(value.type.count)]


def _joined(builder: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    vector = ir.Constant(ir.VectorType(parts[0].type, len(parts)), ir.Undefined)
    for i, part in enumerate(parts):
        vector = builder.insert_element(vector, part, kt.I32(i))
    return parts[0] if len(parts) == 1 else vector


def _groups(items: list[ir.Value], size: int) -> list[list[ir.Value]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _predicated_load(
    builder: ir.IRBuilder, address: ir.Value, size: int, condition: ir.Value, is_lazy: bool
) -> list[ir.Value]:
    wanted = address.type.pointee
    word, count = (wanted.element, wanted.count) if isinstance(wanted, ir.VectorType) else (wanted, 1)
    bits = 8 * size // count
    register, names = ir.IntType(max(bits, 16)), [f"${i}" for i in range(count)]
    zeros = "".join(f" mov.b{register.width} {name}, 0;" for name in names)
    access = f"v{count}.b{bits} {{{', '.join(names)}}}" if count > 1 else f"b{bits} $0"
    text = f"{{ .reg .pred p; setp.ne.u32 p, ${count + 1}, 0;{zeros} @p ld.global.{access}, [${count}]; }}"
    constraints = {16: "=h,", 32: "=r,", 64: "=l,"}[register.width] * count + "l,r"
    result = ir.LiteralStructType([register] * count) if count > 1 else register
    if is_lazy:
        call = kt.pure_asm(builder, text, constraints, result, address, condition)
    else:
        call = builder.asm(
            ir.FunctionType(result, [address.type, condition.type]), text, constraints, [address, condition], True
        )
    words = [builder.extract_value(call, i) for i in range(count)] if count > 1 else [call]
    return [builder.trunc(each, word) if bits == 8 else builder.bitcast(each, word) for each in words]


def load(
    builder: ir.IRBuilder,
    start: ir.Value,
    pointer: kt.Pointer,
    count: int,
    condition: ir.Value | None = None,
    is_lazy: bool = False,
) -> list[ir.Value]:
    addresses, size, per_word = _accesses(builder, start, pointer, count)
    if condition is None:
        words = [word for address in addresses for word in _parts(builder, builder.load(address, align=size))]
    else:
        words = [word for address in addresses for word in _predicated_load(builder, address, size, condition, is_lazy)]
    if per_word == 1:
        return words
    elements = ir.VectorType(kt.storage_type(pointer.element), per_word)
    return [item for word in words for item in _parts(builder, builder.bitcast(_opaque(builder, word), elements))]


def store(
    context: Context,
    builder: ir.IRBuilder,
    start: ir.Value,
    pointer: kt.Pointer,
    items: list[ir.Value],
    source: kt.Pointer,
) -> None:
    """Converts the items, which were loaded through a pointer of type `source`."""
    if pointer.element != source.element:
        values = [kt.widened(builder, item, source.element) for item in items]
        items = [kt.narrowed(context, builder, v, kt.value_type(source.element), pointer.element) for v in values]
    addresses, size, per_word = _accesses(builder, start, pointer, len(items))
    if per_word > 1:
        word = ir.IntType(items[0].type.width * per_word)
        items = [_opaque(builder, builder.bitcast(_joined(builder, group), word)) for group in _groups(items, per_word)]
    for address, words in zip(addresses, _groups(items, len(items) // len(addresses)), strict=True):
        builder.store(_joined(builder, words), address, align=size)
