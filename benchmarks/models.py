"""The models of the `networks` suite. Training is under bfloat16 autocast, and inference in float16."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import case


@dataclass
class Workload:
    model: nn.Module
    inputs: list[Tensor]
    labels: Tensor | None = None  # None for inference

    def step(self, forward: Callable[..., Tensor] | None = None, exactly: bool = False) -> list[Tensor]:
        """The gradients, or in inference the result. `forward` stands in for the model, and `exactly` is float32."""
        forward = self.model if forward is None else forward
        if self.labels is None:
            with torch.no_grad():
                return [forward(*self.inputs)]
        self.model.zero_grad()
        with torch.autocast(case.DEVICE, torch.bfloat16, enabled=not exactly):
            loss = forward(*self.inputs, self.labels)
        loss.backward()
        return [parameter.grad for parameter in self.model.parameters()]


class WithLoss(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.network(x), labels)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256), classes: int = 2) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self._block, (3, *widths), widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(self._block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def _block(before: int, width: int) -> nn.Module:
        halves = [(nn.Conv2d(n, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()) for n in (before, width)]
        return nn.Sequential(*halves[0], *halves[1])

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(F.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([skips.pop(), widen(x)], 1))
        return self.head(x)


class DecoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (each.unflatten(-1, (-1, 64)).transpose(1, 2) for each in self.qkv(x).chunk(3, -1))
        x = x + self.project(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt2(nn.Module):
    def __init__(self, layers: int = 4, width: int = 768, words: int = 50257, tokens: int = 1024) -> None:
        super().__init__()
        self.words, self.positions = (nn.Parameter(0.02 * torch.randn(n, width)) for n in (words, tokens))
        self.layers = nn.Sequential(*(DecoderLayer(width) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(self.layers(F.embedding(tokens, self.words) + self.positions), self.words).flatten(0, 1)


class Attention(nn.Module):
    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return (q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])).softmax(-1) @ v


def _torchvision(name: str, **options: float) -> nn.Module:
    import torchvision

    model = torchvision.models.get_model(name, **options).to(memory_format=torch.channels_last)
    # As initialised, some of these hide most gradients behind zeros, and others amplify rounding until it is all noise.
    for path, parameter in model.named_parameters():
        if path.endswith(("bn3.weight", "conv.3.weight", "layer_scale")):
            nn.init.constant_(parameter, 0.2)
        elif path == "heads.head.weight":
            nn.init.normal_(parameter, std=0.02)
    return model


def _images() -> Tensor:
    return torch.randn(64, 224, 224, 3).permute(0, 3, 1, 2)


def _classifier(name: str, **options: float) -> Workload:
    return Workload(WithLoss(_torchvision(name, **options)), [_images()], torch.randint(1000, (64,)))


def _resnet50_inference() -> Workload:
    model, images = _torchvision("resnet50"), _images()
    with torch.no_grad():
        model(images[:8])  # so that batch norm has statistics
    return Workload(model.eval().half(), [images.half()])


MODELS: dict[str, Callable[[], Workload]] = {
    "resnet50": lambda: _classifier("resnet50"),
    "resnet50_inference": _resnet50_inference,
    "convnext_tiny": lambda: _classifier("convnext_tiny", stochastic_depth_prob=0),
    "unet": lambda: Workload(WithLoss(UNet()), [torch.randn(16, 3, 256, 256)], torch.randint(2, (16, 256, 256))),
    "gpt2": lambda: Workload(WithLoss(Gpt2()), [torch.randint(50257, (8, 1024))], torch.randint(50257, (8192,))),
    "mobilenet_v2": lambda: _classifier("mobilenet_v2", dropout=0),
    "vit_b_16": lambda: _classifier("vit_b_16"),
    "attention": lambda: Workload(Attention(), list(torch.randn(3, 4, 16, 1024, 64).half())),
}


def workload(name: str) -> Workload:
    """The same in every process."""
    torch.manual_seed(0)
    with torch.device(case.DEVICE):
        return MODELS[name]()
