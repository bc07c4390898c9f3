"""OTAM: few-shot video classification by ordered temporal alignment (Cao et al., 2020).

The paper trains only its backbone. Under the frozen recipe, a linear map that starts as the identity stands for that.
"""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import nn
from torch.nn.functional import normalize

from morn.heads.models.base import Dims, Head, HeadSettings, Output, queries_for_pairs
from morn.heads.models.episode import Embeddings, Episode, Features
from morn.heads.models.layers import pairs
from morn.heads.models.layers.basic import Linear, Standardise, init_to_zero


class OtamSettings(HeadSettings):
    recipe: Literal["frozen", "literal"] = "frozen"
    smoothing: float = Field(0.1, ge=0.05, le=10)
    """The paper's lambda."""


class Otam(Head):
    Settings = OtamSettings
    supports_cuda_graphs = True
    START_SCALE = 8.0  # for the mean distance of a pair of frames

    def __init__(self, settings: OtamSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        self.frozen = settings.recipe == "frozen"
        if self.frozen:
            self.standardise, self.adapter = Standardise(dims.dim), Linear(dims.dim, dims.dim)
            init_to_zero(self.adapter)
            self.log_scale = nn.Parameter(torch.tensor(math.log(self.START_SCALE / dims.frames)))

    def prepare(self, clips: Features) -> None:
        if self.frozen:
            self.standardise.fit(clips.frames)

    def embed(self, clips: Features) -> Embeddings:
        frames = clips.frames
        if self.frozen:
            frames = self.standardise(frames)
            frames = frames + self.adapter(frames)
        return {"frames": normalize(frames, dim=-1)}

    def precompute(self, episode: Episode) -> Episode:
        return pairs.with_table(episode, "frames", self.settings.smoothing)

    def queries_at_once(self, support_clips: int, device: torch.device) -> int:
        return queries_for_pairs(2**20 // self.dims.frames**2, support_clips, device)

    def forward(self, episode: Episode) -> Output:
        distances = pairs.distances_to_classes(episode, "frames", self.settings.smoothing)
        return Output(-distances * (self.log_scale.exp() if self.frozen else 1))
