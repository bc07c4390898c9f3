"""A 3 x 3 convolution in a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3).

Each 6 x 6 tile of the input, and the filter, are transformed so that the convolution becomes their product, point by
point. A third transform gives 4 x 4 of the output. The result is the direct one to about 2e-6.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad
from torch.overrides import TorchFunctionMode

from morn.pipeline import matmul
from morn.pipeline.encoders.engines.layers import fuses

TILE, STEP = 6, 4
MIN_CHANNELS = 64  # With fewer, the transforms cost about what is saved.
MAX_CHANNELS_PER_IMAGE_PASS = 128  # Such layers have large maps and small filters: one image at a time fits the cache.
MIN_TRAINING_IMAGES = 32  # Training transforms the filter at every step, which a small batch does not repay.
# In the usual notation: B transposed, G, and A transposed.
OF_INPUT = (
    (4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1),
)  # fmt: skip
OF_FILTER = (
    (1 / 4, 0, 0), (-1 / 6, -1 / 6, -1 / 6), (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6), (1 / 24, -1 / 12, 1 / 6), (0, 0, 1),
)  # fmt: skip
OF_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


class WinogradConvolution:
    """A `Convolution` of stride 1, with its ReLU."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight = _transform_filter(weight)
        self.bias = bias

    @staticmethod
    def suits(weight: Tensor) -> bool:
        """16 bits are too few for the transforms, and with AVX-512 the direct form has the faster library."""
        is_wide = weight.shape[-1] == 3 and weight.shape[1] >= MIN_CHANNELS
        return is_wide and weight.dtype == torch.float32 and fuses(weight) and not matmul.PREFERS_ONEDNN

    def __call__(self, images: Tensor) -> Tensor:
        if images.shape[1] <= MAX_CHANNELS_PER_IMAGE_PASS:
            return torch.cat([self._convolve(image) for image in images.split(1)])
        return self._convolve(images)

    def _convolve(self, images: Tensor) -> Tensor:
        tiles = _convolve_tiles(images, self.weight)
        return _join_tiles(torch.add(tiles, self.bias, out=tiles.new_empty(tiles.shape)).relu_(), images.shape)


class WinogradMode(TorchFunctionMode):
    """Within this context, the convolutions of any model that suit it use Winograd's method, gradients included."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func is conv2d and len(args) == 7:  # as `nn.Conv2d` calls it
            images, weight, bias, *geometry = args
            is_plain = bias is None and geometry == [(1, 1), (1, 1), (1, 1), 1]  # stride, padding, dilation, groups
            if is_plain and len(images) >= MIN_TRAINING_IMAGES and WinogradConvolution.suits(weight):
                return _join_tiles(_convolve_tiles(images, _transform_filter(weight)), images.shape)
        return func(*args, **kwargs or {})


def _transform_filter(weight: Tensor) -> Tensor:
    """Return `[point, input channel, output channel]`."""
    return _transform(OF_FILTER, weight.permute(2, 3, 1, 0)).flatten(0, 1)


def _convolve_tiles(images: Tensor, transformed_filter: Tensor) -> Tensor:
    """Return the output as `[image, tile row, STEP, tile column, STEP, channel]`."""
    count, channels, height, width = images.shape
    padded = pad(images.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % STEP, 1, 1 + -height % STEP))
    tiles = padded.unfold(1, TILE, STEP).unfold(2, TILE, STEP).permute(4, 5, 0, 1, 2, 3)
    rows, columns = tiles.shape[3:5]
    product = _transform(OF_INPUT, tiles).view(TILE * TILE, -1, channels) @ transformed_filter
    return _transform(OF_OUTPUT, product.view(TILE, TILE, count, rows, columns, -1)).permute(2, 3, 0, 4, 1, 5)


def _join_tiles(tiles: Tensor, input_shape: torch.Size) -> Tensor:
    """Return `[image, channel, height, width]`, with the channels last in memory."""
    height, width = input_shape[2:]
    return tiles.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _transform(table: tuple[tuple[float, ...], ...], squares: Tensor) -> Tensor:
    """M X M^T, for the squares X along the first two axes."""
    matrix = squares.new_tensor(table)
    side, given = matrix.shape
    along_rows = (matrix @ squares.reshape(given, -1)).view(side, given, -1)
    return torch.bmm(matrix.expand(side, -1, -1), along_rows).view(side, side, *squares.shape[2:])
