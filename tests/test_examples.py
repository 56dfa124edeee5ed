"""The example scripts, as a user runs them. They take a GPU if there is one."""

import re

import numpy as np
import pytest
import torch
from skimage import io

from examples.resnet import ResNet
from tests.test_package import python


def test_pool_and_unpool_example(tmp_path):
    python("examples/pool_and_unpool.py", str(tmp_path / "pictures.png"))
    original, enlarged, unpooled = np.hsplit(io.imread(tmp_path / "pictures.png"), 3)
    assert (enlarged >= original).all()
    assert ((unpooled == original) | (unpooled == 0)).all()
    assert unpooled.any()


def test_deconvolution_sharpens_the_picture(tmp_path):
    python("examples/deconvolve.py", str(tmp_path / "pictures.png"), "--iterations", "10")
    sharp, observed, restored = np.hsplit(io.imread(tmp_path / "pictures.png").astype(float), 3)
    assert np.square(restored - sharp).mean() < 0.7 * np.square(observed - sharp).mean()


def test_the_coils_adjoints_unfold_the_scan(tmp_path):
    printed = python("examples/mri_coils.py", str(tmp_path / "pictures.png"), "--size", "64")
    assert max(map(float, re.search(r"adjoints are off by (\S+) and (\S+)", printed).groups())) < 1e-4
    phantom, aliased, restored = np.hsplit(io.imread(tmp_path / "pictures.png").astype(float), 3)
    assert abs(restored - phantom).mean() < 0.1 * abs(aliased - phantom).mean()


def test_resnet_sees_the_cat_without_torch():
    script = (
        "import runpy, sys; sys.path.insert(0, 'examples'); runpy.run_path('examples/classify.py'); print(*sys.modules)"
    )
    best, *_, modules = python("-c", script).splitlines()
    assert re.search("tabby|tiger cat|Egyptian cat", best)
    assert "torch" not in modules.split()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnet_on_cupy_gives_torchs_logits(name):
    import cupy

    torch.manual_seed(0)
    model = getattr(pytest.importorskip("torchvision").models, name)().cuda()
    images = torch.randn(2, 3, 224, 224, device="cuda")
    with torch.no_grad():
        model(images)  # so that batch norm has statistics
        expected = model.eval()(images).cpu().numpy()
    network = ResNet({name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}, cupy, "float16")
    logits = network.graph(cupy.asarray(images.permute(0, 2, 3, 1).half().contiguous()))().get()
    np.testing.assert_allclose(logits, expected, atol=0.01 * abs(expected).max())


def test_training_repeats_bit_for_bit(tmp_path):
    printed = python("examples/train_digits.py", str(tmp_path / "losses.png"))
    ours, theirs = map(float, re.findall(r"last loss ([\d.]+)", printed))
    assert abs(ours - theirs) < 0.05 < 0.5 - ours
    assert "same weights: True" in printed
    assert (tmp_path / "losses.png").exists()


def test_chunks_on_a_dask_cluster_equal_the_whole():
    assert "equals the unchunked result: True" in python("examples/filter_in_chunks.py", "--size", "512", "--cluster")
