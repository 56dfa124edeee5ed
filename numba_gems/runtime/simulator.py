"""Runs the real kernels on NumPy arrays, in Numba's simulator."""

import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.gpu import SIMULATOR, Gpu
from numba_gems.core.op import Op, Options, for_each, parts_of
from numba_gems.core.params import Address
from numba_gems.core.program import ERROR_FLAG_BYTES, Launch
from numba_gems.device import emulation

from . import compiling, error_flag, tuning
from .call import Call, inspection, parse_layouts

_FROM_ENVIRONMENT = SIMULATOR if os.environ.get("NUMBA_ENABLE_CUDASIM", "").strip() not in ("", "0") else None
simulated_gpu: contextvars.ContextVar[Gpu | None] = contextvars.ContextVar("simulated_gpu", default=_FROM_ENVIRONMENT)
_one_launch_at_a_time = threading.Lock()  # Numba keeps the running kernel in a global


@contextlib.contextmanager
def simulating(gpu: Gpu | None = SIMULATOR) -> Iterator[None]:
    """Has the effect of NUMBA_ENABLE_CUDASIM=1 on our operations, and leaves Numba able to compile."""
    token = simulated_gpu.set(gpu)
    try:
        yield
    finally:
        simulated_gpu.reset(token)


def _layout(array: np.ndarray) -> Array:
    return Array(array.shape, array.strides, array.dtype, array.ctypes.data & 15)


def _memory(array: np.ndarray) -> emulation.Memory:
    low, high = _layout(array).extent
    return emulation.Memory(array.ctypes.data + low, array.ctypes.data + high, array)


def _allocate(layout: Array) -> np.ndarray:
    poisoned = np.full(layout.size * layout.itemsize, 0xFF, np.uint8)
    return np.ndarray(layout.shape, layout.dtype, poisoned, strides=layout.strides)


def _as_on_a_gpu(array: np.ndarray) -> np.ndarray:
    return array if array.flags.aligned and array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def run(
    op: Op, gpu: Gpu, operands: Sequence[np.ndarray | None], options: Options, outs: Sequence[np.ndarray]
) -> object:
    arrays = [None if operand is None else _as_on_a_gpu(operand) for operand in operands]
    targets = list(map(_as_on_a_gpu, outs))
    parsed, layouts = parse_layouts(op, [None if a is None else _layout(a) for a in (*arrays, *targets)], options)
    if (current := inspection.get()) and not current.is_rehearsal:
        current.calls += [Call(op, spec, gpu, layouts) for spec in parts_of(parsed)]
        return None
    made = for_each(parsed, lambda spec: _run(arrays, targets, Call(op, spec, gpu, layouts)))
    for out, target in zip(outs, targets, strict=True):
        if out is not target:
            out[...] = target
    return made


def _run(operands: list[np.ndarray | None], outs: list[np.ndarray], call: Call) -> object:
    program = tuning.planned(call)
    results = outs or [_allocate(layout) for layout in program.results]
    workspace, flag = emulation.Memory.fresh(program.workspace_bytes), error_flag.simulated().address
    buffers = [(workspace, workspace.low), (emulation.Memory(flag, flag + ERROR_FLAG_BYTES), flag)]
    buffers += [
        (emulation.Memory.fresh(0), 0) if a is None else (_memory(a), a.ctypes.data) for a in operands + results
    ]
    for pair in call.neighbours():
        pair.refuse_overlap([address for _, address in buffers])
    for launch in program.launches:
        _launch(launch, buffers)
    return results[0] if len(results) == 1 else tuple(results)


def _bound(argument: object, buffers: list[tuple[emulation.Memory, int]]) -> object:
    if isinstance(argument, Address):
        memory, address = buffers[argument.buffer]
        return emulation.SimulatedPointer(memory, address + argument.offset, argument.dtype)
    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(_bound(item, buffers) for item in argument)
    return argument


def _launch(launch: Launch, buffers: list[tuple[emulation.Memory, int]]) -> None:
    from numba.cuda.simulator.kernel import FakeCUDAKernel

    body = compiling.python_kernel(launch.kernel).py_func
    arguments = [_bound(argument, buffers) for argument in launch.arguments]
    threads = launch.kernel.threads
    running: dict[int, emulation.Block] = {}
    errors: list[BaseException] = []
    starting = threading.Lock()

    def one_thread() -> None:
        thread = emulation.this_thread()
        with starting:
            if thread.blockIdx.x not in running:
                running.clear()  # blocks run one after another
                running[thread.blockIdx.x] = emulation.Block(threads, launch.shared_bytes, launch.blocks)
            thread.block, thread.copies = running[thread.blockIdx.x], [[]]
        try:
            with np.errstate(all="ignore"):
                body(*arguments)
        except BaseException as error:
            errors.append(error)
            thread.block.abort()

    with _one_launch_at_a_time:
        # Numba polls for the end of a block in a busy loop, which would hold the GIL for 5 ms at a time.
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-4)
        try:
            FakeCUDAKernel(one_thread, False)[launch.blocks, threads]()
        finally:
            sys.setswitchinterval(interval)
    if errors:
        raise errors[0]
