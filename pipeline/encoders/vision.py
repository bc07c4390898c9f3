"""An image model with its preprocessing and, for a CLIP model, its text side."""

from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from morn.pipeline.encoders.text import ClipText
from morn.pipeline.encoders.towers import Tower
from morn.pipeline.features.specs import EncoderId
from morn.pipeline.matmul import FastLinear
from morn.pipeline.media.inputs import Framing


class ImageModel(nn.Module):
    """Weights together with their preprocessing. Always in evaluation mode, so BatchNorm stays frozen."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        identity: EncoderId,
        tower: Tower,
        framing: Framing,
        colours: tuple[Sequence[float], Sequence[float]],
        file: str | Path,
        language: ClipText | None = None,
    ) -> None:
        super().__init__()
        self.identity, self.tower, self.framing, self.language = identity, tower, framing, language
        self.files = [Path(file)]
        """Its weights."""
        self.register_buffer("mean", 255 * torch.tensor(colours[0]), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(colours[1]), persistent=False)
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor, kinds: Collection[str] = ("frames",)) -> dict[str, Tensor]:
        """uint8 `[image, height, width, 3]` to `frames [image, dim]` and, if asked, `patches [image, 16, dim]`."""
        with FastLinear():
            features, patches = self.tower(self.normalize_pixels(pixels), "patches" in kinds)
        return {"frames": features} | ({} if patches is None else {"patches": patches})

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Return the tower's input, `[image, 3, height, width]`, for uint8 `[image, height, width, 3]`."""
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)
