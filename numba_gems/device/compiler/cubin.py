"""Compiles a kernel to a cubin, with or without a GPU."""

import contextlib
import re
from collections.abc import Iterator
from types import FunctionType, SimpleNamespace
from unittest import mock

import numpy as np
from cuda.bindings import nvjitlink
from numba.cuda import compiler, dispatcher, types
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.descriptor import cuda_target

from numba_gems.core.gpu import Feature, Target
from numba_gems.core.numba_extensions import forget_compiled_extensions
from numba_gems.core.params import ParameterType
from numba_gems.core.program import Binary, Kernel, KernelFunction

from ..declare import for_target


@contextlib.contextmanager
def _row_stack() -> Iterator[None]:
    """numba-cuda 0.30 reads `np.row_stack` as its modules load, and NumPy 2.5 has removed it."""
    with mock.patch.object(np, "row_stack", vars(np).get("row_stack", np.vstack), create=True):
        yield


with global_compiler_lock, _row_stack():
    cuda_target.typing_context.refresh()
    cuda_target.target_context.refresh()

from . import builtins, emitters, kernel_types, loops, pipeline  # noqa: E402, F401  (importing them registers our types)

_SCALARS = {"i32": kernel_types.int32, "i64": kernel_types.int64, "f32": types.float32, "f64": types.float64}


def _numba_type(described: ParameterType) -> types.Type:
    """Translate one entry of `Kernel.signature`."""
    if isinstance(described, str):
        return _SCALARS.get(described) or kernel_types.Pointer(described.removesuffix("*"), kernel_types.GLOBAL)
    container, *fields = described
    return types.BaseTuple.from_types([_numba_type(field) for field in fields], container)


def _numba_cc(target: Target) -> tuple[int | str, ...]:
    return (*target.capability, *target.suffix)


@contextlib.contextmanager
def _compiling_for(target: Target) -> Iterator[None]:
    device = SimpleNamespace(compute_capability=target.capability)  # device functions would ask the driver
    with global_compiler_lock, mock.patch.object(dispatcher, "get_current_device", lambda: device):
        yield


def _to_ptx(function: KernelFunction, kernel: Kernel, target: Target) -> str:
    signature = tuple(_numba_type(described) for described in kernel.signature)
    with _compiling_for(target), pipeline.shortened():
        bounds = (kernel.threads, kernel.min_blocks) if kernel.min_blocks else kernel.threads
        library, _ = compiler._compile_pyfunc_with_fixup(
            function.py_func,
            signature,
            device=False,
            abi="numba",
            debug=False,
            opt=True,
            cc=_numba_cc(target),
            launch_bounds=bounds,
        )
        for module in library.modules:
            loops.close_all(module)
        return str(library.get_asm_str(cc=_numba_cc(target)))


def _finish_ptx(text: str, kernel: Kernel, target: Target) -> str:
    """Add what Numba cannot say: a readable name, tensor maps by value, a cluster size and an early start."""
    text = for_target(text, target)
    text = re.sub(r"^\.common \.global .*NumbaEnv.*\n", "", text, flags=re.MULTILINE)
    text = text.replace(re.findall(r"\.entry (\w+)\(", text)[0], kernel.name)
    if Feature.DEPENDENT_LAUNCH in target.features:  # see `runtime.launching`
        waits = "" if "griddepcontrol.wait" in text else "griddepcontrol.wait; griddepcontrol.launch_dependents;"
        text = re.sub(r"(\.entry [^{]*\{)", rf"\1\n\t{waits}", text)
    maps = f"\n\t.param .align 64 .b8 tensor_maps[{128 * kernel.tensor_maps}]," if kernel.tensor_maps else ""
    cluster = f"\n.reqnctapercluster {kernel.cluster}, 1, 1" if kernel.cluster > 1 else ""
    return re.sub(r"(\.entry \w+\()([^)]*\))", lambda entry: entry[1] + maps + entry[2] + cluster, text)


def _linker_ptx_version() -> tuple[int, int]:
    """The latest PTX that nvJitLink reads. CUDA 13.x has PTX 9.x."""
    major, minor = nvjitlink.version()
    return {(12, 6): (8, 5), (12, 8): (8, 7), (12, 9): (8, 8)}.get((major, minor), (major - 4, minor))


def _for_linker(text: str) -> str:
    """torch may pin nvJitLink below NVVM, which always declares its own PTX version. We use nothing that new."""

    def lowered(found: re.Match[str]) -> str:
        return ".version {}.{}".format(*min((int(found[1]), int(found[2])), _linker_ptx_version()))

    return re.sub(r"^\.version (\d+)\.(\d+)", lowered, text, count=1, flags=re.MULTILINE)


def _link(text: str, target: Target) -> Binary:
    """A cubin loads on a driver that is older than the PTX."""
    options = [f"-arch={target.name}", "-Xptxas=-v", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text.encode(), len(text), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, log)
        return Binary(bytes(cubin), text, log.decode(errors="replace").rstrip("\0"))
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        linker_name = "nvJitLink {}.{}".format(*nvjitlink.version())  # it may be older than the GPU
        raise RuntimeError(f"{linker_name} cannot link for {target.name}: {log.decode(errors='replace')}") from error
    finally:
        nvjitlink.destroy(linker)


def check_scalar_function(function: FunctionType, dtype: str, target: Target) -> None:
    """Compile a caller's function alone, so that the error is about it and not about our kernel."""
    try:
        with _compiling_for(target):
            forget_compiled_extensions()
            compiled = compiler.compile_cuda(function, None, (getattr(types, dtype),), cc=_numba_cc(target))
    except Exception as error:  # Numba has no one base class for what it refuses
        raise TypeError(f"Numba cannot compile the activation {function.__name__}: {error}") from error
    returned = compiled.signature.return_type
    if not isinstance(returned, types.Float | types.Integer | types.Boolean):
        raise TypeError(f"the activation {function.__name__} must return a real number, but returns {returned}")


def compile_kernel(function: KernelFunction, kernel: Kernel, target: Target) -> Binary:
    return _link(_for_linker(_finish_ptx(_to_ptx(function, kernel, target), kernel, target)), target)
