"""Discounting the directions in which clips of one class differ, as learned from the base classes."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

RANK = 256


class Whitening(nn.Module):
    """Shrinks each principal direction of the within-class covariance. It starts as the identity."""

    mean: Tensor
    directions: Tensor
    shares: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("directions", torch.zeros(dim, min(dim, RANK)))
        self.register_buffer("shares", torch.zeros(min(dim, RANK)))

    def fit(self, vectors: Tensor, labels: Tensor) -> None:
        """From `[clip, dim]` and `[clip]`. `shares` are the directions' shares of the within-class variance."""
        members = one_hot(labels).to(vectors.dtype)
        residuals = vectors - members @ (members.T @ vectors / members.sum(0).clamp_min(1)[:, None])
        rank = min(len(self.shares), len(vectors))
        _, deviations, directions = torch.svd_lowrank(residuals, rank)
        self.mean.copy_(vectors.mean(0))
        self.directions[:, :rank] = directions
        self.shares.zero_()[:rank] = deviations.square() / residuals.square().sum().clamp_min(1e-12)

    def forward(self, vectors: Tensor, shrinkage: float, power: float = 0.5) -> Tensor:
        """Centre, and multiply by (I + covariance / (shrinkage x its trace)) to the minus `power`."""
        centred = vectors - self.mean
        gains = (1 + self.shares / shrinkage) ** -power
        return centred + (centred @ self.directions * (gains - 1)) @ self.directions.T
