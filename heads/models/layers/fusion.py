"""MORN's text flow (SE, Eq. 7) and its learned ways to fuse prototypes (MPE, Table 5)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, scaled_dot_product_attention

from morn.heads.models.layers.basic import Linear, Mlp, init_to_zero
from morn.pipeline.errors import MornError
from morn.pipeline.matmul import linear

SE_HIDDEN = 1024


def _attention(dim: int, heads: int, zero_init: bool) -> nn.MultiheadAttention:
    if dim % heads:
        raise MornError(f"{heads} attention heads do not divide the width {dim}. Choose a count that does.")
    attention = nn.MultiheadAttention(dim, heads, batch_first=True)
    if zero_init:
        init_to_zero(attention.out_proj)
    return attention


def standardise_prompts(text: Tensor) -> Tensor:
    """Centre `[episode, way, dim]` over the ways, which removes what the prompts share, and scale to unit variance."""
    text = normalize(text, dim=-1)
    return normalize(text - text.mean(1, keepdim=True), dim=-1, eps=1e-3) * text.shape[-1] ** 0.5


class SemanticEnhancer(nn.Module):
    """`[episode, way, text dim]` to text prototypes `[episode, way, width]`.

    Under the frozen recipe it takes what `standardise_prompts` gives, and the learned part is a residual that starts
    at zero.
    """

    START_GAIN = 2.0

    def __init__(self, kind: str, heads: int, dim: int, width: int, frozen: bool, aligned: bool) -> None:
        super().__init__()
        self.frozen = frozen
        self.attention = _attention(dim, heads, frozen) if kind == "attention" else None
        self.mlp = Mlp(dim, SE_HIDDEN, dim, zero_init=frozen) if kind == "mlp" else None
        self.out: nn.Module = nn.Identity()
        if dim != width or not aligned:
            self.out = Linear(dim, width)
            if frozen:
                init_to_zero(self.out)
            if frozen and aligned:  # keep the channels that the values start with
                nn.init.eye_(self.out.weight)
        self.log_gain = nn.Parameter(torch.tensor(math.log(self.START_GAIN) * frozen), requires_grad=frozen)

    def forward(self, text: Tensor) -> Tensor:
        if self.attention or self.mlp:
            change = self.mlp(text) if self.mlp else self.attention(text, text, text, need_weights=False)[0]  # type: ignore[misc]
            text = text + change if self.frozen else change
        return self.out(text) * self.log_gain.exp()


@dataclass(frozen=True)
class Mixture:
    """Visual tuple prototypes as `weights @ values`. A linear layer costs less on the few values."""

    weights: Tensor
    """`[group, query, tuple, shot * rank]`."""
    values: Tensor
    """`[group, shot * rank, width]`."""

    def through(self, weight: Tensor | None = None) -> Tensor:
        """`[group, query, tuple, width]`: the prototypes, or a linear map of them."""
        values = self.values if weight is None else linear(self.values, weight)
        return (self.weights.flatten(1, 2) @ values).unflatten(1, self.weights.shape[1:3])


class AttentionFusion(nn.Module):
    """Each visual tuple prototype attends over all of them and the class's text."""

    def __init__(self, width: int, heads: int, zero_init: bool) -> None:
        super().__init__()
        self.attention = _attention(width, heads, zero_init)

    def forward(self, visual: Mixture, text: Tensor) -> Tensor:
        """With `text [group, 1, 1, width]`, gives `[group, query, tuple, width]`, as the other fusions do."""
        layer, heads = self.attention, []
        for weight, bias in zip(layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3), strict=True):
            tokens = torch.cat(
                [visual.through(weight), linear(text, weight).expand(-1, visual.weights.shape[1], 1, -1)], 2
            )
            heads.append((tokens + bias).flatten(0, 1).unflatten(2, (layer.num_heads, -1)).transpose(1, 2))
        mixed = scaled_dot_product_attention(heads[0][:, :, :-1], heads[1], heads[2]).transpose(1, 2).flatten(2)
        return linear(mixed, layer.out_proj.weight, layer.out_proj.bias).unflatten(0, visual.weights.shape[:2])


class ConcatThenMlp(nn.Module):
    def __init__(self, width: int, zero_init: bool) -> None:
        super().__init__()
        self.mlp = Mlp(2 * width, width, width, zero_init=zero_init)

    def forward(self, visual: Mixture, text: Tensor) -> Tensor:
        first, _, last = self.mlp
        for_visual, for_text = first.get_parameter("weight").chunk(2, 1)
        return last((visual.through(for_visual) + linear(text, for_text, first.get_parameter("bias"))).relu())


class MlpThenConcat(nn.Module):
    def __init__(self, width: int, zero_init: bool) -> None:
        super().__init__()
        self.visual = Mlp(width, width, width - width // 2, zero_init=zero_init)
        self.text = Mlp(width, width, width // 2, zero_init=zero_init)

    def forward(self, visual: Mixture, text: Tensor) -> Tensor:
        first, _, last = self.visual
        half = last((visual.through(first.get_parameter("weight")) + first.get_parameter("bias")).relu())
        return torch.cat([half, self.text(text).expand(*half.shape[:-1], -1)], -1)
