"""The native code's reading of tensors, and its manners as a part of CPython. test_launches.py has its launches."""

import contextlib
import ctypes
import gc
import importlib
import itertools
import struct
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch

import numba_gems as ng
from numba_gems.core.params import Address, TensorMap
from numba_gems.core.program import FaultCode
from numba_gems.runtime import error_flag, gpus, libraries, native, tensor_maps
from numba_gems.runtime.native import translator
from tests import fake_cupy as cupy
from tests.fake_driver import Result, on_fake_driver

FIRST = torch.ones(1)


def layouts(*arrays):
    libraries.torch()
    return native.builtins().key(None, (FIRST, *arrays), (), [])


def test_all_that_a_plan_depends_on_changes_the_key(device):
    base = torch.zeros(64, device=device)
    freed = torch.zeros(4, 4, device=device)
    freed.untyped_storage().resize_(0)
    square = base[:16].view(4, 4)
    dtypes = "int32", "float16", "bfloat16", "bool", "uint8", "int8", "float8_e4m3fn", "float8_e5m2", "complex64"
    distinct = [
        *(square, square.T, base[1:17].view(4, 4), square[None], square[:3], base.view(8, 8)[:4, :4], freed),
        *(base[0], base[:1], base[:0], None),
        *(torch.empty(4, 4, dtype=getattr(torch, name), device=device) for name in dtypes),
    ]
    keys = [layouts(*pair) for pair in itertools.product(distinct, repeat=2)]
    assert None not in keys
    assert len(set(keys)) == len(keys)
    assert layouts(square) == layouts(base[16:32].view(4, 4)) == layouts(torch.nn.Parameter(square))
    assert (layouts(square) == layouts(square.cpu())) == (device == "cpu")


def test_addresses_are_appended(device):
    base, addresses = torch.zeros(8, device=device), []
    with torch.inference_mode():
        inferred = base + 1
    assert layouts(base) and native.builtins().key(None, (base[3:], None, inferred), (), addresses)
    assert addresses == [0, 0, base[3:].data_ptr(), 0, inferred.data_ptr()]


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "unusual",
    [
        lambda x: x.numpy(),
        lambda x: x.as_subclass(Subclass),
        lambda x: x.to("meta"),
        lambda x: x.to_sparse(),
        lambda x: x.cfloat().conj(),
        lambda x: x.cfloat().conj().imag,
        lambda x: torch.nested.nested_tensor([x, x]),
        lambda x: torch._efficientzerotensor(2),
        lambda x: torch.empty(2, dtype=torch.bits8),
        lambda x: x[0, 0].expand([1] * 600),
    ],
)
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_other_arrays_are_left_to_the_slower_path(unusual):
    x = torch.ones(2, 2)
    assert layouts(x, unusual(x)) is None


def test_nothing_leaks():
    x = torch.ones(2, 2)
    layouts(x)
    references = sys.getrefcount(x), sys.getrefcount(None)
    tracemalloc.start()
    for _ in range(2000):
        layouts(x, None), layouts(x, "refused")
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 2000
    assert (sys.getrefcount(x), sys.getrefcount(None)) == (references[0], pytest.approx(references[1], abs=100))


class Tuple(tuple):
    pass


def test_options_that_are_equal_but_not_alike_have_their_own_keys():
    def key(option):
        return native.builtins().key(None, (FIRST,), (option,), [])

    layouts()
    numbers = 0, 1, -1, 2**61, -(2**61), 0.0, -0.0, 1.0, 1j, -1j, 1 + 0j, True, False, None
    texts = "", "a", "a\0", "abcdefgh", "abcdefghi", "\N{DEGREE SIGN}"
    nested = (), [], (1, 2), ((1,), 2), ((1, 2),), (1, (2,)), torch.Size([1, 2])
    dtypes = np.float32, np.float16, float, np.dtype("f4"), np.dtype(">f4"), np.dtype("i4"), torch.half, torch.float
    keys = list(map(key, (*numbers, *texts, *nested, *dtypes)))
    assert None not in keys and len(set(keys)) == len(keys)
    assert key(["".join("abc"), 10**12, 0.5]) == key(["abc", 10**12 + 0, 1 / 2])
    endless = []
    endless.append(endless)
    for unread in 2**62, 2**64, np.int32(1), np.float64(1), Tuple(), Tuple, len, "\ud800", "a" * 4000, endless:
        assert key(unread) is None


@on_fake_driver
def test_a_warm_call_runs_no_python_of_ours_and_leaks_nothing(gpu):
    def frames(call):
        names = []
        sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_globals["__name__"]))
        call()
        sys.setprofile(None)
        return {name for name in names if name.startswith("numba_gems.runtime")}

    def calls():
        ng.max_pool1d_with_indices(x, 2), ng.max_pool1d(x, 2, out=out), ng.mm(deep, deeper)

    x, out = cupy.ndarray((1, 4, 64)), cupy.ndarray((1, 4, 32))
    deep, deeper = cupy.ndarray((8, 8192)), cupy.ndarray((8192, 8))
    calls()
    assert frames(calls) == {"numba_gems.runtime.cupy_library", "numba_gems.runtime.captures"}  # which allocate
    before = (
        len(gpu.blocks),
        sys.getrefcount(x),
        sys.getrefcount(out),
        sys.getrefcount(x.data),
        sys.getrefcount(x.shape),
    )
    for result in Result.CUDA_SUCCESS, Result.CUDA_ERROR_LAUNCH_FAILED:
        gpu.launch_result = result
        for _ in range(3):
            with pytest.raises(RuntimeError) if result else contextlib.nullcontext():
                calls()
    gc.collect()
    assert before[0] == len(gpu.blocks)
    assert before[1:] == (sys.getrefcount(x), sys.getrefcount(out), sys.getrefcount(x.data), sys.getrefcount(x.shape))


@pytest.mark.parametrize("failing", [1, 2])
@on_fake_driver
def test_nothing_is_launched_or_kept_after_an_allocation_fails(gpu, failing):
    x = cupy.ndarray((1, 4, 64))
    ng.max_pool1d_with_indices(x, 2)
    blocks, outcomes = len(gpu.blocks), [gpu.allocate] * (failing - 1) + [mock.Mock(side_effect=MemoryError)]
    with mock.patch.object(gpu, "allocate", lambda size: outcomes.pop(0)(size)), pytest.raises(MemoryError):
        ng.max_pool1d_with_indices(x, 2)
    gc.collect()
    assert (len(gpu.launches), len(gpu.blocks)) == (1, blocks)


@on_fake_driver
def test_a_warm_call_raises_a_pending_fault(gpu):
    counts = cupy.ndarray((4,), "int64")
    ng.repeat_interleave(counts, output_size=8)
    launches, error_flag.mapped().fault.value = len(gpu.launches), FaultCode.REPEAT_COUNTS
    with pytest.raises(ValueError, match="earlier call"):
        ng.repeat_interleave(counts, output_size=8)
    assert len(gpu.launches) == launches


SUBSET = """
LIMIT = 5

def count(a, b):
    words = stack(2)
    store(words, 1, 0)
    for i in range(a):
        if not (i < 2 or i > LIMIT) and i != b:
            store(words, 1, record(Pair, words).second + (i << 4 | 1))
        elif i == 9:
            return 0 - i
    return load(words, 1) * 2 + (a >= b)
"""


def translated(source, folder, monkeypatch):
    (folder / "subset.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "subset", raising=False)
    return translator.compiled([importlib.import_module("subset")], [["first", "second"]])


def test_the_translator_keeps_pythons_meaning(tmp_path, monkeypatch):
    word = ctypes.c_int64
    count = ctypes.CFUNCTYPE(word, word, word)(translated(SUBSET, tmp_path, monkeypatch)["count"])
    for a, b in itertools.product(range(-1, 12), range(7)):
        total = sum(i << 4 | 1 for i in range(a) if 2 <= i <= 5 and i != b)
        assert count(a, b) == (-9 if a > 9 else 2 * total + (a >= b))


@pytest.mark.parametrize("line", ["while a: pass", "return [a]", "a += 1", "return 0.5"])
def test_the_translator_refuses_what_it_does_not_know(line, tmp_path, monkeypatch):
    with pytest.raises(SyntaxError, match="line 2"):
        translated(f"def f(a):\n    {line}\n", tmp_path, monkeypatch)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [64, 4096])
@pytest.mark.parametrize("is_im2col", [False, True])
def test_a_new_address_gives_the_tensor_map_that_encoding_would(rows, is_im2col):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs TMA")
    described = TensorMap(Address(0, 0, "float16"), (64, rows, 1), (128, 128 * rows), (64, 64))
    described = described._replace(corners=((0,), (0,)) if is_im2col else ())
    memory = torch.empty(2**26, dtype=torch.uint8, device="cuda")

    def words(descriptor):
        address, flags, *others = struct.unpack("16Q", ctypes.string_at(descriptor.getPtr(), tensor_maps.BYTES))
        return address, flags & tensor_maps.valid_flags(described), others

    for address in (memory.data_ptr() + offset for offset in (0, 16, 128, 2**25 + 48)):
        replaced = gpus.driver.CUtensorMap()
        ctypes.memmove(replaced.getPtr(), tensor_maps.encoded(described), tensor_maps.BYTES)
        gpus.checked(gpus.driver.cuTensorMapReplaceAddress(replaced, address))
        assert words(replaced) == words(tensor_maps._encoded(described, address))
