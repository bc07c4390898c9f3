"""STRM: Spatio-temporal Relation Modeling (Thatipelli et al., 2022)."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from morn.heads.models.base import Dims, HeadSettings, Output
from morn.heads.models.episode import Embeddings, Episode, Features
from morn.heads.models.layers.basic import Linear, Mlp, PositionCode, drop
from morn.heads.models.layers.tuples import TupleMap
from morn.heads.models.trx import Trx, TrxSettings, TupleSizes
from morn.pipeline.matmul import linear

PATCHES = 16
AUXILIARY_WEIGHT = 0.1


class StrmSettings(TrxSettings):
    tuples: TupleSizes = (2,)


class PatchEnrichment(nn.Module):
    """Gated self-attention over a frame's patches and a bottleneck MLP, then their mean."""

    def __init__(self, dim: int, dropout: float, zero_init: bool) -> None:
        super().__init__()
        self.position = PositionCode(PATCHES, dim, dropout)
        self.query, self.key, self.value = (Linear(dim, dim) for _ in range(3))
        self.gate = nn.Parameter(torch.tensor(0.0))
        self.mlp = Mlp(dim, dim // 2, dim // 2, dim, zero_init=zero_init)

    def forward(self, patches: Tensor) -> Tensor:
        patches = self.position(patches)
        # Maps that follow one another are multiplied first, and the key's bias cancels in the softmax.
        probe = linear(patches, *_joined(self.key.weight.T, self.query))
        attention = self.gate * (probe @ patches.mT).softmax(-1)
        first, *middle, last = self.mlp
        hidden = first(patches) + attention @ linear(patches, *_joined(first.get_parameter("weight"), self.value))
        for layer in middle:
            hidden = layer(hidden)
        attended = linear((attention.mean(-2, keepdim=True) @ patches)[..., 0, :], self.value.weight)
        return patches.mean(-2) + attended + self.gate * self.value.bias + last(hidden.mean(-2))


def _joined(weight: Tensor, layer: Linear) -> tuple[Tensor, Tensor]:
    """The weight and bias of `layer` followed by `weight`."""
    return linear(weight, layer.weight.T), weight @ layer.bias


class FrameMixer(nn.Module):
    """One MLP-mixer layer over a clip's frames."""

    def __init__(self, frames: int, dim: int, dropout: float, zero_init: bool) -> None:
        super().__init__()
        self.position = PositionCode(frames, dim, dropout)
        self.across = Mlp(frames, frames, frames, zero_init=zero_init)
        self.within = Mlp(dim, dim, dim, zero_init=zero_init)

    def forward(self, frames: Tensor) -> Tensor:
        frames = self.position(frames)
        frames = frames + self.across(frames.mT).mT
        return frames + self.within(frames)


class Strm(Trx):
    Settings: ClassVar[type[HeadSettings]] = StrmSettings
    needs = ("patches",)
    sample_clips = 64
    DEFAULT_WIDTH = None  # Its patch layers, not its tuples, take most of the time.

    def __init__(self, settings: TrxSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        self.patches = PatchEnrichment(dims.dim, settings.dropout, self.frozen)
        self.mixer = FrameMixer(dims.frames, dims.dim, settings.dropout, self.frozen)
        self.auxiliary = nn.ModuleList(TupleMap(dims.frames, m.size, dims.dim, dims.dim // 2) for m in self.attentions)

    def enrich(self, clips: Features) -> Embeddings:
        frames = self.patches(self.standardise(clips.patches))
        embeddings = {"frames": self.mixer(frames)}
        for attention, layer in zip(self.attentions, self.auxiliary, strict=True):
            compressed = layer(drop(frames, self.settings.dropout if self.training else 0))
            embeddings[attention.named("auxiliary")] = (attention.key.basis @ compressed).relu().to(compressed.dtype)
            embeddings[attention.named("length")] = embeddings[attention.named("auxiliary")].square().sum(-1)
        return embeddings

    def add_auxiliary(self, episode: Episode, output: Output) -> Output:
        auxiliary = -torch.stack([self._nearest(episode, attention.size) for attention in self.attentions]).mean(0)
        return replace(
            output,
            logits=output.logits + AUXILIARY_WEIGHT * auxiliary,
            trained_on=((1.0, output.logits), (AUXILIARY_WEIGHT, auxiliary)),
        )

    def _nearest(self, episode: Episode, size: int) -> Tensor:
        """`[episode, query, way]`: the mean distance from a query's tuples to the class's nearest tuple."""
        lengths = episode.of_support(f"length{size}")
        if episode.present is not None:
            lengths = lengths.masked_fill(~episode.present[..., None], torch.inf)
        query, support = episode.of_query(f"auxiliary{size}"), episode.of_support(f"auxiliary{size}")
        squared = torch.baddbmm(lengths.flatten(1)[:, None], query.flatten(1, 2), support.flatten(1, 3).mT, alpha=-2)
        nearest = squared.view(*query.shape[:3], support.shape[1], -1).amin(-1)
        return (nearest + episode.of_query(f"length{size}")[..., None]).clamp_min(1e-6).sqrt().mean(2)
