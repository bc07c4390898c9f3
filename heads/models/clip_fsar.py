"""CLIP-FSAR (Wang et al., 2023): a temporal transformer lets each class's text modulate its prototype; then OTAM.

Its video-text contrastive loss is taken over the episode's classes. It reaches the encoder when that is fine-tuned.
"""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize

from morn.heads.models.base import Dims, Head, HeadSettings, Output, Prototypes, pick_way, queries_for_pairs
from morn.heads.models.episode import Embeddings, Episode, Features
from morn.heads.models.layers.alignment import aligned_distances
from morn.heads.models.layers.basic import Linear, Standardise, drop, init_to_zero
from morn.heads.models.simple import CLIP_SCALE
from morn.pipeline.errors import MornError

HEADS, SMOOTHING = 8, 0.5
ATTENTION_DROPOUT, MLP_DROPOUT = 0.2, 0.05


class ClipFsarSettings(HeadSettings):
    recipe: Literal["frozen", "literal"] = "frozen"
    hidden: int = Field(2048, ge=1, le=8192)
    beta: float = Field(0, ge=0, le=1)
    """The exponent of the video-text probabilities, where they join the few-shot ones at test time."""


class TemporalTransformer(nn.Module):
    """One layer, as the authors wrote it: only the attention has a norm, and no position is coded."""

    def __init__(self, dim: int, hidden: int, zero_init: bool) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(dim), Linear(dim, 3 * dim, bias=False), Linear(dim, dim)
        self.expand, self.contract = Linear(dim, hidden), Linear(hidden, dim)
        if zero_init:
            init_to_zero(self.out)
            init_to_zero(self.contract)

    def forward(self, frames: Tensor, text: Tensor | None = None) -> Tensor:
        """`frames [clip, frame, dim]` attend to each other and to any `text [clip, dim]`."""
        tokens = frames if text is None else torch.cat([frames, text[:, None]], 1)
        queries, keys, values = self.qkv(self.norm(tokens)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attention = (queries[:, :, : frames.shape[1]] @ keys.mT / keys.shape[-1] ** 0.5).softmax(-1)
        mixed = self.out((attention @ values).transpose(1, 2).flatten(2))
        frames, rate = frames + drop(mixed, ATTENTION_DROPOUT * self.training), MLP_DROPOUT * self.training
        return frames + drop(self.contract(drop(gelu(self.expand(frames)), rate)), rate)


class ClipFsar(Head):
    Settings = ClipFsarSettings
    needs_text = True
    supports_cuda_graphs = True
    START_SCALE = 8.0  # for the mean distance of a pair of frames

    def __init__(self, settings: ClipFsarSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        if not dims.aligned or dims.dim % HEADS:
            raise MornError("clip-fsar needs frames and prompts from one CLIP model.")
        self.frozen = settings.recipe == "frozen"
        self.standardise = Standardise(dims.dim) if self.frozen else nn.Identity()
        self.transformer = TemporalTransformer(dims.dim, settings.hidden, zero_init=self.frozen)
        start = math.log(self.START_SCALE / dims.frames) * self.frozen
        self.log_scale = nn.Parameter(torch.tensor(start), requires_grad=self.frozen)
        self.log_text_scale = nn.Parameter(torch.tensor(math.log(CLIP_SCALE)))

    def prepare(self, clips: Features) -> None:
        if isinstance(self.standardise, Standardise):
            self.standardise.fit(clips.frames)

    def embed(self, clips: Features) -> Embeddings:
        frames = self.standardise(clips.frames)
        return {
            "frames": frames,
            "as query": normalize(self.transformer(frames), dim=-1),
            "video": normalize(clips.frames.mean(1), dim=-1),
        }

    def queries_at_once(self, support_clips: int, device: torch.device) -> int:
        return queries_for_pairs(2**12, support_clips, device)

    def forward(self, episode: Episode) -> Output:
        text = token = episode.text()
        if self.frozen:  # on the frames' scale, and less what the episode's prompts share
            token = normalize(text - text.mean(1, keepdim=True), dim=-1, eps=1e-3) * text.shape[-1] ** 0.5
        means = episode.class_means("frames")  # the shots are averaged first
        modulated = self.transformer(means.flatten(0, 1), token.flatten(0, 1)).view_as(means)
        distances = aligned_distances(episode.of_query("as query"), normalize(modulated, dim=-1), SMOOTHING)
        few_shot = -distances * self.log_scale.exp()
        video_text = episode.of_query("video") @ text.mT * self.log_text_scale.exp()

        def prototypes(ways: Tensor) -> Prototypes:
            fused, visual = (pick_way(own.mean(2)[:, None, :, None], ways) for own in (modulated, means))
            return Prototypes(
                fused, visual, self.standardise.offset if isinstance(self.standardise, Standardise) else 0
            )

        logits = torch.lerp(few_shot, video_text, self.settings.beta)
        return Output(logits, trained_on=((1.0, few_shot), (1.0, video_text)), prototypes=prototypes)
