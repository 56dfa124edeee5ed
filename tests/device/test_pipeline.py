"""Our functions take a shorter way through Numba's compiler, and nobody else's do."""

import contextlib
import gc
from unittest import mock

import numpy as np
from numba.cuda.core.compiler_machinery import PassManager

import numba_gems as ng
from numba_gems.api.plans import inspected
from numba_gems.core.gpu import SIMULATOR
from numba_gems.device.compiler import cubin, pipeline
from numba_gems.runtime import compiling
from numba_gems.runtime.simulator import simulating


def compiled(function, *args, **kwargs):
    """The last kernel's cubin, and the modules of the functions that went through Numba's checked passes."""
    with simulating():
        (call,) = inspected(function, args, kwargs)
    kernel, checked, stock = call.plan().launches[-1].kernel, set(), PassManager._runPass

    def run_pass(manager, index, each, state):
        checked.add(state.func_id.modname)
        stock(manager, index, each, state)

    with mock.patch.object(pipeline, "_run_pass", run_pass):
        return cubin.compile_kernel(compiling.python_kernel(kernel), kernel, SIMULATOR.target).cubin, checked


def test_the_machine_code_is_the_same_and_numba_is_left_as_it_was():
    call, before = (ng.repeat_interleave, np.ones((64, 5), "float32"), 3), (PassManager.run, gc.get_threshold())
    short, checked = compiled(*call)
    assert not checked
    assert (PassManager.run, gc.get_threshold()) == before
    with mock.patch.object(pipeline, "shortened", contextlib.nullcontext):
        assert compiled(*call)[0] == short


def test_an_activation_keeps_the_whole_pipeline():
    ones = np.ones((1, 1, 8), "float32")
    _, checked = compiled(ng.conv1d, ones, ones[..., :3], activation=lambda x: x * x + 17, algorithm="direct")
    assert len(checked) == 1
    assert not checked.pop().startswith("numba_gems")
