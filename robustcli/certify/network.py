"""A model as matrices and activations on flat values, which is all that bounds need."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from robustcli.certify.matrix import Matrix
from robustcli.certify.relaxations import Lines, relu_lines, sigmoid_lines


@dataclass(frozen=True)
class Affine:
    """A bias, plus a matrix times each of some earlier layers."""

    terms: dict[int, Matrix]
    bias: Tensor
    # If it is the larger of two earlier layers, those. Their intervals are tighter than its own.
    larger_of: tuple[int, int] | None = None

    def value(self, values: dict[int, Tensor]) -> Tensor:
        """From those of its sources."""
        return sum((matrix.forward(values[n]) for n, matrix in self.terms.items()), self.bias)

    def radius(self, radii: dict[int, Tensor]) -> Tensor:
        """How far it can move, from how far its sources can."""
        first, *rest = (matrix.sizes.forward(radii[n]) for n, matrix in self.terms.items())
        return sum(rest, first)


@dataclass(frozen=True)
class Curve:
    """A rising function, and the lines that enclose it."""

    function: Callable[[Tensor], Tensor]
    lines: Callable[[Tensor, Tensor], Lines]
    # Whether it is linear on each side of zero, so that only units which cross it need care.
    kinked: bool


CURVES = {
    "relu": Curve(torch.relu, relu_lines, True),
    "sigmoid": Curve(torch.sigmoid, sigmoid_lines, False),
}


@dataclass(frozen=True)
class Activation:
    """A curve applied to each value of an earlier layer."""

    source: int
    curve: Curve


@dataclass(frozen=True)
class Network:
    """Layers by number, each after its sources. Number 0 is the input, and the last the logits."""

    layers: dict[int, Affine | Activation]
    sizes: dict[int, int]

    @property
    def output(self) -> int:
        """The number of the logits."""
        return max(self.sizes)

    @property
    def coefficients(self) -> int:
        """How many products one pass takes."""
        affine = [layer for layer in self.layers.values() if isinstance(layer, Affine)]
        return sum(matrix.entries.nnz for layer in affine for matrix in layer.terms.values())

    def values(self, x: Tensor) -> dict[int, Tensor]:
        """Every layer for flat inputs, in double precision."""
        values = {0: x.double()}
        for number, layer in self.layers.items():
            if isinstance(layer, Affine):
                values[number] = layer.value(values)
            else:
                values[number] = layer.curve.function(values[layer.source])
        return values
