"""Rebuild the demo's images and models from Fashion-MNIST (about five minutes on one core).

apt-get install dataset-fashion-mnist
python scripts/make_demo.py
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from robustcli import demo

EPOCHS = 6
BATCH = 128
PGD_STEPS = 7
TEST_IMAGES = 1000


def read_split(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    """The uint8 images and the labels in one pair of IDX files."""

    def body(name: str, header: int) -> Tensor:
        raw = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(raw), dtype=torch.uint8, offset=header)

    return body("images-idx3", 16).view(-1, 1, 28, 28), body("labels-idx1", 8).long()


def perturb(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    """Linf PGD from a random start."""
    low, high = (x - eps).clamp(min=0), (x + eps).clamp(max=1)
    point = torch.lerp(low, high, torch.rand_like(x))
    for _ in range(PGD_STEPS):
        point.requires_grad_()
        (gradient,) = torch.autograd.grad(cross_entropy(model(point), y), point)
        point = (point.detach() + eps / 3 * gradient.sign()).clamp(low, high)
    return point


def train(model: nn.Module, pixels: Tensor, labels: Tensor, eps: float) -> nn.Module:
    """Fit the model, on adversarial examples if `eps` is above zero."""
    optimiser = torch.optim.AdamW(model.parameters())
    steps = EPOCHS * -(-len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(labels)).split(BATCH):
            x, y = pixels[rows].float() / 255, labels[rows]
            if eps:
                x = perturb(model, x, y, eps)
            optimiser.zero_grad()
            torch.autograd.backward(cross_entropy(model(x), y))
            optimiser.step()
            schedule.step()
    return model


def main() -> None:
    """Write the three data files into the package."""
    parser = argparse.ArgumentParser(description="Rebuild the demo's images and models.")
    parser.add_argument("--source", type=Path, default="/usr/share/datasets/fashion-mnist")
    source = parser.parse_args().source
    pixels, labels = read_split(source, "t10k")
    np.savez_compressed(demo.DATA, x=pixels[:TEST_IMAGES].numpy(), y=labels[:TEST_IMAGES].numpy())
    for name, eps in (("ordinary", 0.0), ("robust", 0.1)):
        torch.manual_seed(0)
        model = train(demo.network(), *read_split(source, "train"), eps)
        save_file(model.state_dict(), demo.FOLDER / f"{name}.safetensors")


if __name__ == "__main__":
    main()
