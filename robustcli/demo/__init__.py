"""Two small Fashion-MNIST classifiers and 1,000 test images, shipped with the package."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import nn

FOLDER = Path(__file__).parent
DATA = FOLDER / "fashion.npz"
CLASSES = "T-shirt,trousers,pullover,dress,coat,sandal,shirt,sneaker,bag,ankle boot"


def network() -> nn.Module:
    """The untrained architecture: (N, 1, 28, 28) pixels in [0, 1] to ten logits."""
    return nn.Sequential(
        nn.Conv2d(1, 16, kernel_size=5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 96),
        nn.ReLU(),
        nn.Linear(96, 10),
    )


def _trained(name: str) -> nn.Module:
    model = network()
    model.load_state_dict(load_file(FOLDER / f"{name}.safetensors"))
    return model.eval()


def ordinary() -> nn.Module:
    """Trained on clean images."""
    return _trained("ordinary")


def robust() -> nn.Module:
    """Trained on PGD examples at Linf 0.1."""
    return _trained("robust")


def encoder() -> nn.Module:
    """The robust model without its last layer: 96 features."""
    return nn.Sequential(*list(robust().children())[:-1])


def references() -> tuple[NDArray[Any], NDArray[Any]]:
    """The last 500 images and their labels."""
    with np.load(DATA) as stored:
        return stored["x"][500:], stored["y"][500:]
