"""Native code: a warm call with its guards. Nothing is kept between calls, so threads may share it."""

from numba_gems.core.program import FIRST_OPERAND

from .intrinsics import int32, load, python, record, stack, store
from .keys import make_key
from .launches import is_ready, start, start_parts
from .objects import NONE, attribute, called, integer, none, type_of, with_item
from .records import MAX_BUFFERS, STATE, Plan, State, name

# Who calls: one of our functions; a caller that autograd need not follow; or a kernel of torch's.
DIRECT, UNWATCHED, BELOW_AUTOGRAD = range(3)
TUPLE = id(tuple)
REQUIRES_GRAD, LEVEL, ADDRESSES, PLAN = map(name, ("requires_grad", "_current_level", "addresses", "plan"))


def append_addresses(listed: int, addresses: int, count: int) -> None:
    for i in range(FIRST_OPERAND + count):
        address = python.PyLong_FromUnsignedLongLong(load(addresses, i))
        python.PyList_Append(listed, address)
        python.Py_DecRef(address)


def run_prepared(prepared: int, addresses: int, count: int) -> int:
    packed = attribute(prepared, PLAN)
    if not packed:
        return 0
    plan = record(Plan, python.PyBytes_AsString(packed))
    if plan.is_untuned and python.PyList_Size(record(State, STATE).tunings):
        made = none()
    elif not is_ready(plan, addresses):  # `Prepared.__call__` switches contexts, and looks closer at an overlap
        listed = python.PyList_New(0)
        append_addresses(listed, addresses, count)
        made = python.PyObject_CallOneArg(prepared, listed)
        python.Py_DecRef(listed)
    elif plan.parts:
        made = start_parts(plan.parts, addresses)
    else:
        made = start(plan, addresses)
    python.Py_DecRef(packed)
    return made


def needs_attention() -> int:
    state = record(State, STATE)
    found = python.PyList_Size(state.borrowed_arrays)
    flags = attribute(state.error_flags, ADDRESSES)
    if flags:
        for i in range(python.PyTuple_Size(flags)):
            found = found | int32(load(python.PyLong_AsUnsignedLongLongMask(python.PyTuple_GetItem(flags, i)), 0))
        python.Py_DecRef(flags)
    return found


def is_inspecting() -> int:
    value = stack(1)
    python.PyContextVar_Get(record(State, STATE).inspection, NONE, value)
    python.Py_DecRef(load(value, 0))
    return load(value, 0) != NONE


def is_watched() -> int:
    state = record(State, STATE)
    for i in range(python.PyTuple_Size(state.watchers)):
        if integer(called(python.PyTuple_GetItem(state.watchers, i))):
            return True
    return integer(attribute(state.forward_ad, LEVEL)) + 1  # it is -1 outside every dual level


def needs_gradients(tensors: int) -> int:
    for i in range(python.PyTuple_Size(tensors)):
        tensor = python.PyTuple_GetItem(tensors, i)
        if tensor != NONE and integer(attribute(tensor, REQUIRES_GRAD)):
            return integer(called(record(State, STATE).is_grad_enabled))
    return False


def run_arrays(caller: int, op: int, arrays: int, options: int, outs: int) -> int:
    """Returns None, having done nothing, for a call that is not prepared or that torch must see."""
    state = record(State, STATE)
    addresses = stack(MAX_BUFFERS)
    key = make_key(op, arrays, options, addresses)
    if not key:
        return none()
    calls = state.prepared_calls
    is_tracked = caller != BELOW_AUTOGRAD and type_of(python.PyTuple_GetItem(arrays, 0)) != state.cupy_type
    may_record = is_tracked and caller == DIRECT
    if is_inspecting() or (may_record and is_watched()) or (is_tracked and outs and needs_gradients(outs)):
        calls = 0
    elif may_record and needs_gradients(arrays):
        calls = state.recorded_calls
    if needs_attention():
        python.Py_DecRef(called(state.attend))
    found = 0
    if calls and not python.PyErr_Occurred():
        found = python.PyDict_GetItem(calls, key)
    python.Py_DecRef(key)
    if python.PyErr_Occurred():
        return 0
    if not found:
        return none()
    python.Py_IncRef(found)  # another thread may clear the dict meanwhile
    if calls == state.recorded_calls:
        made = python.PyObject_Call(found, arrays, 0)
    else:
        made = run_prepared(found, addresses, python.PyTuple_Size(arrays))
    python.Py_DecRef(found)
    if made and made != NONE and is_tracked and outs:
        python.Py_DecRef(made)
        return with_versions_incremented(outs)
    return made


def with_versions_incremented(outs: int) -> int:
    """So that autograd notices if it has saved one of them."""
    returned = python.PyObject_CallOneArg(record(State, STATE).increment_versions, outs)
    python.Py_DecRef(returned)
    if not returned:
        return 0
    return python.PyTuple_New(0)


# The builtins. Each gets the object that it was bound to, its arguments, and their number.


def run(caller: int, arguments: int, count: int) -> int:
    """(op, operands, options, out) -> the results or `out`, or None if the call is for the cold path."""
    caller = python.PyLong_AsLongLong(caller)
    operands = load(arguments, 1)
    out = load(arguments, 3)
    if out == NONE:
        return run_arrays(caller, load(arguments, 0), operands, load(arguments, 2), 0)
    python.Py_IncRef(out)
    outs = out
    if type_of(out) != TUPLE or python.PyTuple_Size(out) != 2:
        outs = with_item(python.PyTuple_New(1), 0, out)
    arrays = python.PySequence_Concat(operands, outs)
    made = 0
    if arrays:
        made = run_arrays(caller, load(arguments, 0), arrays, load(arguments, 2), outs)
    python.Py_DecRef(arrays)
    python.Py_DecRef(outs)
    if not made or made == NONE:
        return made
    python.Py_DecRef(made)
    python.Py_IncRef(out)
    return out


def key(unbound: int, arguments: int, count: int) -> int:
    """(op, arrays, options, addresses) -> bytes or None. Appends to the empty list, as `Prepared` wants it."""
    addresses = stack(MAX_BUFFERS)
    made = make_key(load(arguments, 0), load(arguments, 1), load(arguments, 2), addresses)
    if not made:
        return none()
    append_addresses(load(arguments, 3), addresses, python.PyTuple_Size(load(arguments, 1)))
    return made


def start_plan(unbound: int, arguments: int, count: int) -> int:
    """(plan, addresses) -> its results."""
    addresses = stack(MAX_BUFFERS)
    listed = load(arguments, 1)
    if python.PyList_Size(listed) + 2 > MAX_BUFFERS:
        python.PyErr_BadArgument()
        return 0
    for i in range(python.PyList_Size(listed)):
        store(addresses, i, python.PyLong_AsUnsignedLongLongMask(python.PyList_GetItem(listed, i)))
    return start(record(Plan, python.PyBytes_AsString(load(arguments, 0))), addresses)
