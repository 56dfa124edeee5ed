"""Train a small torch network on scikit-learn's digits, with and without numba_gems, and plot both loss curves."""

import argparse

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

import numba_gems.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", default="losses.png", help="the file to write")
path = parser.parse_args().picture

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.allow_tf32 = False
digits = load_digits()
images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32, device=device)
labels = torch.tensor(digits.target, device=device)


def train(epochs: int = 4) -> tuple[list[float], torch.Tensor]:
    """Each step's loss, and the final weights."""
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU()
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 10)).to(device)
    optimiser, losses = torch.optim.Adam(model.parameters(), 0.005), []
    for _ in range(epochs):
        for batch in torch.randperm(len(images))[:1792].view(-1, 64).to(device):
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    return losses, nn.utils.parameters_to_vector(model.parameters())


with numba_gems.torch.enable() as routed:
    (our_losses, weights), (_, weights_again) = train(), train()

axes = Figure().subplots()
for name, losses in {"numba_gems": our_losses, "torch": train()[0]}.items():
    axes.plot(losses, "--" if name == "torch" else "-", label=name)
    print(f"{name}: last loss {losses[-1]:.3f}")
axes.set(xlabel="step", ylabel="loss", yscale="log")
axes.legend()
axes.figure.savefig(path)
print("on our kernels:", dict(routed.calls) or "nothing, since there is no GPU")
print("two runs give the same weights:", torch.equal(weights, weights_again))
