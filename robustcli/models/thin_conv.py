"""A faster input gradient for a network's first convolution, on the CPU.

CPU kernels vectorise over the channels that they produce, and this gradient has only one or
three. It can take half of a small network's time. Here one forward convolution produces a whole
tile of input pixels as channels, and the tiles are then laid back out as an image.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

_HOP = 2  # Output positions to a tile, along each axis.


class TiledGradient:
    """The input gradient of one square convolution, for inputs of one size."""

    def __init__(self, weight: Tensor, stride: int, padding: int, height: int, width: int) -> None:
        outputs, channels, size, _ = weight.shape
        tile = _HOP * stride
        before, after = (size - 1 - padding) // stride, (tile - 1 + padding) // stride
        # taps[a, j]: the kernel entry that joins pixel a of a tile to the j-th output near it.
        taps = torch.arange(tile)[:, None] + padding - stride * torch.arange(-before, after + 1)
        taps[(taps < 0) | (taps >= size)] = size
        spread = pad(weight, (0, 1, 0, 1))[:, :, taps[:, None, :, None], taps[None, :, None, :]]
        kernel = spread.reshape(outputs, channels * tile * tile, *spread.shape[-2:]).transpose(0, 1)
        self.kernel = kernel.contiguous(memory_format=torch.channels_last)

        def tiles(length: int, margin: int) -> int:
            produced = (length + 2 * padding - size) // stride + 1
            return (produced + before + 2 * _HOP * margin - after - 1) // _HOP + 1

        margin = 0  # Extra tiles on every side, until the last pixels are covered.
        while any((tiles(side, margin) - margin) * tile < side for side in (height, width)):
            margin += 1
        self.padding = before + _HOP * margin
        rows, columns = tiles(height, margin), tiles(width, margin)
        places = torch.arange(rows * columns * len(kernel)).view(rows, columns, -1, tile, tile)
        image = places.permute(2, 0, 3, 1, 4).reshape(channels, rows * tile, columns * tile)
        start = margin * tile
        self.places = image[:, start : start + height, start : start + width].flatten()

    def __call__(self, gradient: Tensor) -> Tensor:
        """The flat input gradient, from the gradient of the convolution's output."""
        tiles = conv2d(gradient, self.kernel, None, _HOP, self.padding)
        return tiles.permute(0, 2, 3, 1).flatten(1).float().index_select(1, self.places)


class ThinConv(torch.autograd.Function):
    """A full-precision convolution by frozen weights, differentiated by a `TiledGradient`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tiled: TiledGradient, *arguments: Any) -> Tensor:
        ctx.tiled, ctx.shape = tiled, x.shape
        with torch.autocast("cpu", enabled=False):
            y = conv2d(x.float().contiguous(memory_format=torch.channels_last), *arguments)
        return y.to(tiled.kernel.dtype, memory_format=torch.channels_last)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.tiled(gradient).view(ctx.shape), *[None] * (len(ctx.needs_input_grad) - 1)
