"""Two processes train one model under DistributedDataParallel and the backend. On a GPU they share it."""

import datetime
import os
from unittest import mock

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch import nn

from numba_gems.torch import rewrites
from numba_gems.torch.compiler import backend, calls


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.hidden, self.head = nn.Conv2d(4, 8, 3, bias=False), nn.Linear(32, 600), nn.Linear(600, 600)

    def forward(self, x):
        return self.head(self.hidden(self.conv(x).relu().flatten(1)).tanh())


def model_and_images(device):
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    return Model().to(device), torch.randn(6, 4, 4, 4).to(device)


def train(rank, device, folder):
    os.environ["GLOO_SOCKET_IFNAME"], rewrites.DEVICE = "lo", device
    dist.init_process_group("gloo", f"file://{folder}/store", datetime.timedelta(seconds=300), 2, rank)
    model, images = model_and_images(device)
    # The last layer fills a bucket, which makes Dynamo cut the graph there.
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    forward = torch.compile(parallel, backend=backend, options={"fallback_by_default": device == "cpu"})
    with mock.patch.object(calls.Fused, "__call__", autospec=True, side_effect=calls.Fused.__call__) as called:
        for _ in range(2):  # the buckets are rebuilt after the first step
            model.zero_grad()
            forward(images.chunk(2)[rank]).square().mean().backward()
    kinds = sorted({call.args[0].settings.kind for call in called.call_args_list})
    torch.save((kinds, [parameter.grad for parameter in model.parameters()]), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_gradients_are_those_of_one_process(device, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    torch.multiprocessing.spawn(train, (device, tmp_path), 2)
    model, images = model_and_images(device)
    expected = list(torch.autograd.grad(model(images).square().mean(), list(model.parameters())))
    for rank in range(2):
        kinds, gradients = torch.load(tmp_path / f"{rank}.pt")
        assert kinds == ["conv", "conv_weight", "product"]
        torch.testing.assert_close(gradients, expected)
