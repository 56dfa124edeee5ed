import os

import pytest
from hypothesis import HealthCheck, settings

from numba_gems.runtime import gpus, preparing, stand_ins
from tests import backends

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("NUMBA_GEMS_TEST_EXAMPLES", 25)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # the cores are busy already
    os.environ.setdefault("NUMBA_GEMS_COMPILE_WORKERS", "0")

ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "torch")]


def pytest_collection_modifyitems(items):
    if not gpus.gpu_count():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(params=["simulator", *ON_GPU])
def kernels(request):
    """Each way to run the real kernels."""
    with backends.named(request.param) as backend:
        yield backend


@pytest.fixture(params=["numpy", "torch_cpu", "simulator", *ON_GPU])
def anywhere(request):
    with backends.named(request.param) as backend:
        yield backend


@pytest.fixture(params=ON_GPU)
def on_gpu(request):
    with backends.named(request.param) as backend:
        yield backend


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """That of the tensors which `enable()` and the backend route. On the CPU they reach the NumPy path."""
    monkeypatch.setattr("numba_gems.torch.rewrites.DEVICE", request.param)
    return request.param


@pytest.fixture(autouse=True)
def _only_planned_kernels(monkeypatch):
    """A test of a kernel must not pass on its stand-in."""
    monkeypatch.setattr(preparing, "_with_stand_ins", lambda planned, missing: None)
    monkeypatch.setattr(stand_ins, "start_spares", lambda programs: None)
