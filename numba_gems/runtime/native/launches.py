"""Native code: allocates a plan's results and launches its kernels."""

from numba_gems.core.program import ERROR_FLAG, WORKSPACE

from .intrinsics import invoke, load, python, record, stack, store
from .objects import NONE, called, copy, integer, none, with_item
from .records import STATE, Launch, Overlap, Patch, Plan, State

LAUNCH_BYTES, PATCH_BYTES, OVERLAP_BYTES = (8 * len(kind._fields) for kind in (Launch, Patch, Overlap))
CONFIG_BYTES, CONFIG_STREAM = 56, 4  # a CUlaunchConfig, and its stream's word
PARAMETER_WORDS = (4096 + 64) // 8  # the most, at any padding
PARAMETER_BUFFER, PARAMETER_SIZE, PARAMETER_END = 1, 2, 0  # CU_LAUNCH_PARAM_*


def launch(packed: int, addresses: int, stream: int) -> int:
    """Returns the driver's result."""
    given = record(Launch, packed)
    patches = packed + LAUNCH_BYTES + CONFIG_BYTES
    parameters = stack(PARAMETER_WORDS) + given.padding
    copy(parameters, patches + PATCH_BYTES * given.patch_count, given.parameter_bytes)
    for i in range(given.patch_count):
        patch = record(Patch, patches + PATCH_BYTES * i)
        place = parameters + patch.position
        address = load(addresses, patch.buffer) + patch.offset
        if patch.map_mask:
            error = invoke(given.replace_address, place, address)
            if error:
                return error
            store(place, 1, load(place, 1) & patch.map_mask)
        else:
            store(place, 0, address)
    config = stack(7)
    copy(config, packed + LAUNCH_BYTES, CONFIG_BYTES)
    store(config, CONFIG_STREAM, stream)
    extra = stack(6)
    store(extra, 0, PARAMETER_BUFFER)
    store(extra, 1, parameters)
    store(extra, 2, PARAMETER_SIZE)
    store(extra, 3, extra + 40)
    store(extra, 4, PARAMETER_END)
    store(extra, 5, given.parameter_bytes)
    thread = python.PyEval_SaveThread()  # the driver blocks while its queue is full
    error = invoke(given.launch_kernel, config, given.function, 0, extra)
    python.PyEval_RestoreThread(thread)
    return error


def allocated(allocate: int, address_of: int, addresses: int, buffer: int) -> int:
    owner = called(allocate)
    if owner:
        store(addresses, buffer, integer(python.PyObject_CallOneArg(address_of, owner)))
    return owner


def start(plan: Plan, addresses: int) -> int:
    """Allocates and launches. Returns the result, or a tuple of none or two."""
    first = allocated(plan.allocate_first, plan.address_of, addresses, plan.first_result)
    second = allocated(plan.allocate_second, plan.address_of, addresses, plan.first_result + 1)
    workspace = allocated(plan.allocate_workspace, plan.workspace_address_of, addresses, WORKSPACE)
    if plan.get_error_flag:
        store(addresses, ERROR_FLAG, integer(called(plan.get_error_flag)))
    stream = integer(called(plan.get_stream))
    for i in range(python.PyTuple_Size(plan.launches)):
        if not python.PyErr_Occurred():
            error = launch(python.PyBytes_AsString(python.PyTuple_GetItem(plan.launches, i)), addresses, stream)
            if error:
                code = python.PyLong_FromLongLong(error)
                python.Py_DecRef(python.PyObject_CallOneArg(record(State, STATE).check_code, code))
                python.Py_DecRef(code)
    python.Py_DecRef(workspace)
    if python.PyErr_Occurred():
        python.Py_DecRef(first)
        python.Py_DecRef(second)
        return 0
    if second:
        return with_item(with_item(python.PyTuple_New(2), 0, first), 1, second)
    if first:
        return first
    return python.PyTuple_New(0)


def start_parts(parts: int, addresses: int) -> int:
    results = python.PyTuple_New(python.PyTuple_Size(parts))
    for i in range(python.PyTuple_Size(parts)):
        part = python.PyTuple_GetItem(parts, i)
        if part == NONE:
            results = with_item(results, i, none())
        elif results:
            results = with_item(results, i, start(record(Plan, python.PyBytes_AsString(part)), addresses))
    return results


def is_ready(plan: Plan, addresses: int) -> int:
    """Whether the plan's context is current, and `out` lies far from the other arrays."""
    context = stack(1)
    if invoke(plan.get_context, context) or load(context, 0) != plan.context:
        return False
    for i in range(plan.overlap_count):
        overlap = record(Overlap, python.PyBytes_AsString(plan.overlaps) + OVERLAP_BYTES * i)
        distance = load(addresses, overlap.one) - load(addresses, overlap.other)
        if distance > overlap.lower and distance < overlap.upper:
            return False
    return True
