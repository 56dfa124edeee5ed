"""Compiles a small subset of Python for the host, through LLVM IR. Numba would take seconds, and this milliseconds.

Every value is a 64-bit word: an integer, or an address such as that of a Python object. The subset has functions,
assignments to names, `if`, `for ... in range(n)`, `return`, integer arithmetic and comparisons, `and`, `or`, `not`,
the module's integer constants, and `intrinsics`.
"""

import ast
import ctypes
import inspect
import itertools
from collections.abc import Sequence
from types import ModuleType

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitAnd: "and", ast.BitOr: "or"}
_SHIFTS = {ast.LShift: "shl", ast.RShift: "ashr"}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}


class _Function:
    """Each variable has a slot on the stack, so no value has to be merged where branches meet."""

    def __init__(self, node: ast.FunctionDef, names: dict[str, object], fields: dict[str, int]) -> None:
        self.names, self.fields, self.numbers = names, fields, itertools.count()
        parameters = [each.arg for each in node.args.args]
        assigned = [each.id for each in ast.walk(node) if isinstance(each, ast.Name) and type(each.ctx) is ast.Store]
        self.variables = dict.fromkeys(parameters + assigned)
        self.slots = [f"%{name} = alloca i64" for name in self.variables]
        self.lines = [f"store i64 %{name}.given, ptr %{name}" for name in parameters]
        self.run(node.body)
        header = f"define i64 @{node.name}({', '.join(f'i64 %{name}.given' for name in parameters)}) nounwind {{"
        self.text = "\n".join([header, *self.slots, *self.lines, "ret i64 0", "}"])

    def fresh(self) -> str:
        return f"t.{next(self.numbers)}"

    def emit(self, instruction: str) -> str:
        self.lines.append(f"%{(name := self.fresh())} = {instruction}")
        return f"%{name}"

    def branch(self, test: ast.expr, if_true: str, if_false: str) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return self.branch(operand, if_false, if_true)
            case ast.BoolOp(operator, [*leading, last]):
                for operand in leading:
                    onward = self.fresh()
                    self.branch(operand, *((onward, if_false) if type(operator) is ast.And else (if_true, onward)))
                    self.lines.append(f"{onward}:")
                return self.branch(last, if_true, if_false)
            case ast.Compare(left, [comparison], [right]):
                holds = self.emit(f"icmp {_COMPARISONS[type(comparison)]} i64 {self.value(left)}, {self.value(right)}")
            case _:
                holds = self.emit(f"icmp ne i64 {self.value(test)}, 0")
        self.lines.append(f"br i1 {holds}, label %{if_true}, label %{if_false}")
        return None

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Expr(ast.Constant(str())):
                    pass
                case ast.Expr(value):
                    self.value(value)
                case ast.Assign([ast.Name(name)], value):
                    self.assign(name, self.value(value))
                case ast.Return(value):
                    self.lines += [f"ret i64 {self.value(value) if value else 0}", f"{self.fresh()}:"]
                case ast.If(test, body, otherwise):
                    if_true, if_false, end = self.fresh(), self.fresh(), self.fresh()
                    self.branch(test, if_true, if_false)
                    for label, part in (if_true, body), (if_false, otherwise):
                        self.lines.append(f"{label}:")
                        self.run(part)
                        self.lines.append(f"br label %{end}")
                    self.lines.append(f"{end}:")
                case ast.For(ast.Name(name) as counter, ast.Call(ast.Name("range"), [stop]), body, []):
                    top, inside, end, limit = self.fresh(), self.fresh(), self.fresh(), self.value(stop)
                    self.assign(name, "0")
                    self.lines += [f"br label %{top}", f"{top}:"]
                    holds = self.emit(f"icmp slt i64 {self.value(counter)}, {limit}")
                    self.lines += [f"br i1 {holds}, label %{inside}, label %{end}", f"{inside}:"]
                    self.run(body)
                    self.assign(name, self.emit(f"add i64 {self.value(counter)}, 1"))
                    self.lines += [f"br label %{top}", f"{end}:"]
                case _:
                    raise SyntaxError(f"line {statement.lineno} is outside the subset that becomes native code")

    def assign(self, name: str, value: str) -> None:
        self.lines.append(f"store i64 {value}, ptr %{name}")

    def pointer(self, address: str, index: str) -> str:
        return self.emit(f"getelementptr i64, ptr {self.emit(f'inttoptr i64 {address} to ptr')}, i64 {index}")

    def call(self, function: str, arguments: Sequence[ast.expr], returns: str = "i64") -> str:
        return self.emit(f"call {returns} {function}({', '.join([f'i64 {self.value(each)}' for each in arguments])})")

    def value(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int(number)):
                return str(int(number))
            case ast.Name(name) if name in self.variables:
                return self.emit(f"load i64, ptr %{name}")
            case ast.Name(name) if isinstance(constant := self.names[name], int):
                return str(int(constant))
            case ast.Attribute(record, field):
                return self.emit(f"load i64, ptr {self.pointer(self.value(record), str(self.fields[field]))}")
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):  # unlike Python's, `and` and `or` give 1 or 0
                if_true, if_false, end = self.fresh(), self.fresh(), self.fresh()
                self.branch(node, if_true, if_false)
                self.lines += [f"{if_true}:", f"br label %{end}", f"{if_false}:", f"br label %{end}", f"{end}:"]
                return self.emit(f"phi i64 [1, %{if_true}], [0, %{if_false}]")
            case ast.BinOp(left, operator, right):
                instruction = (_ARITHMETIC | _SHIFTS)[type(operator)]
                return self.emit(f"{instruction} i64 {self.value(left)}, {self.value(right)}")
            case ast.Call(ast.Name("load"), [address, index]):
                return self.emit(f"load i64, ptr {self.pointer(self.value(address), self.value(index))}")
            case ast.Call(ast.Name("store"), [address, index, word]):
                place = self.pointer(self.value(address), self.value(index))
                self.lines.append(f"store i64 {self.value(word)}, ptr {place}")
                return "0"
            case ast.Call(ast.Name("stack"), [words]):
                self.slots.append(f"%{(slot := self.fresh())} = alloca [{self.value(words)} x i64], align 64")
                return self.emit(f"ptrtoint ptr %{slot} to i64")
            case ast.Call(ast.Name("invoke"), [function, *arguments]):
                returned = self.call(self.emit(f"inttoptr i64 {self.value(function)} to ptr"), arguments, "i32")
                return self.emit(f"sext i32 {returned} to i64")
            case ast.Call(ast.Name("int32"), [word]):
                return self.emit(f"sext i32 {self.emit(f'trunc i64 {self.value(word)} to i32')} to i64")
            case ast.Call(ast.Name("record"), [_, address]):
                return self.value(address)
            case ast.Call(ast.Attribute(ast.Name("python"), name), arguments):
                found = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
                return self.call(f"inttoptr (i64 {found} to ptr)", arguments)
            case ast.Call(ast.Name(name), arguments, []):
                return self.call(f"@{name}", arguments)
        raise SyntaxError(f"line {node.lineno} is outside the subset that becomes native code")


def compiled(modules: Sequence[ModuleType], records: Sequence[Sequence[str]]) -> dict[str, int]:
    """The address of each of the modules' functions. A field's name has one position, whatever its record."""
    from llvmlite import binding as llvm

    fields = {name: position for record in records for position, name in enumerate(record)}
    assert len(fields) == sum(map(len, records))
    functions = {
        node.name: _Function(node, vars(module), fields).text
        for module in modules
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.FunctionDef)
    }
    text = "\n".join(functions.values())

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text, llvm.create_context()), machine)
    engine.finalize_object()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # the code may still run while Python shuts down
    return {name: engine.get_function_address(name) for name in functions}
