"""Classify a photograph with a pretrained ResNet, on CuPy if there is a GPU and on NumPy otherwise. No torch."""

import argparse
import json
from pathlib import Path

import numpy as np
from arrays import array_module, to_numpy
from huggingface_hub import hf_hub_download
from resnet import ResNet
from safetensors.numpy import load_file
from skimage import color, data, io, transform

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photograph", nargs="?", help="scikit-image's cat if left out")
parser.add_argument("--model", choices=["resnet18", "resnet50"], default="resnet18", help="to get from Hugging Face")
parser.add_argument("--weights", help="a .safetensors file to use instead; classes are then given by number")
options = parser.parse_args()


def prepared(photograph: np.ndarray) -> np.ndarray:
    """The central square, scaled and normalised as in training."""
    photograph = color.gray2rgb(photograph) if photograph.ndim == 2 else photograph[..., :3]
    side = min(photograph.shape[:2])
    top, left = ((size - side) // 2 for size in photograph.shape[:2])
    square = transform.resize(photograph[top : top + side, left : left + side], (224, 224))
    return (square[None] - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


names = {}
if not options.weights:
    options.weights = hf_hub_download(f"timm/{options.model}.a1_in1k", "model.safetensors")
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())["id2label"]

xp = array_module()
dtype = "float32" if xp is np else "float16"
network = ResNet(load_file(options.weights), xp, dtype)
images = xp.asarray(prepared(io.imread(options.photograph) if options.photograph else data.chelsea()), dtype)
logits = to_numpy(network(images) if xp is np else network.graph(images)())[0]

odds = np.exp(logits - logits.max())
for best in np.argsort(-logits)[:5]:
    print(f"{odds[best] / odds.sum():6.1%}  {names.get(str(best), f'class {best}')}")
