"""Small layers."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from morn.pipeline.matmul import linear


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def init_to_zero(layer: nn.Linear) -> None:
    """Zero a residual branch's last layer, so that the branch starts by adding nothing."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)


class Mlp(nn.Sequential):
    """Linear layers of the given widths with ReLU between them."""

    def __init__(self, *widths: int, zero_init: bool = False) -> None:
        layers = [Linear(a, b) for a, b in itertools.pairwise(widths)]
        if zero_init:
            init_to_zero(layers[-1])
        super().__init__(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])


class Standardise(nn.Module):
    """Unit length, less the training mean, scaled so that the average coordinate has unit variance."""

    mean: Tensor
    gain: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("gain", torch.tensor(dim**0.5))

    def fit(self, features: Tensor) -> None:
        unit = normalize(features.flatten(0, -2), dim=-1)
        self.mean.copy_(unit.mean(0))
        self.gain.copy_((unit - self.mean).square().mean().clamp_min(1e-8).rsqrt())

    @property
    def offset(self) -> Tensor:
        """What centring takes away."""
        return self.mean * self.gain

    def forward(self, features: Tensor) -> Tensor:
        return (normalize(features, dim=-1) - self.mean) * self.gain


class PositionCode(nn.Module):
    """Adds 0.1 x a sinusoidal code along the second-last axis, then applies dropout."""

    code: Tensor

    def __init__(self, length: int, dim: int, dropout: float) -> None:
        super().__init__()
        angles = torch.arange(length)[:, None] * 10_000 ** (-torch.arange(0, dim, 2) / dim)
        code = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :dim]
        self.register_buffer("code", 0.1 * code, persistent=False)
        self.dropout = dropout

    def forward(self, tokens: Tensor) -> Tensor:
        return drop(tokens + self.code, self.dropout if self.training else 0)


def drop(values: Tensor, rate: float) -> Tensor:
    """Dropout. On a CPU, torch's own spends most of its time drawing Bernoulli numbers."""
    return values * (torch.rand_like(values) >= rate) / (1 - rate) if rate else values
