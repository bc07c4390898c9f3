"""A fixed split of the feature space into its leading principal axes and their orthogonal complement."""

import torch
from torch import Tensor, nn

from morn.pipeline.matmul import linear


class PrincipalAxes(nn.Module):
    """`axes [width, dim]` has orthonormal rows, in descending order of variance. It starts as the first channels."""

    axes: Tensor

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.register_buffer("axes", torch.eye(width, dim))

    def fit(self, features: Tensor) -> None:
        """Fit to centred `features [..., dim]`."""
        samples = features.flatten(0, -2)
        eigenvectors = torch.linalg.eigh((samples.T @ samples).cpu().double()).eigenvectors
        axes = eigenvectors.T.flip(0)[: len(self.axes)]
        signs = axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()  # An eigenvector's sign is arbitrary.
        self.axes.copy_(axes * signs)

    def forward(self, features: Tensor) -> Tensor:
        """Return the coordinates `[..., width]` of `features [..., dim]`."""
        return linear(features, self.axes)

    def split(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the coordinates `[..., width]`, and the residual `[..., dim]` that they leave out."""
        coordinates = self(features)
        return coordinates, features - coordinates @ self.axes
