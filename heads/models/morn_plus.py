"""`morn-plus`: `instant`, the cues that the base classes teach, and MORN through a gate that starts shut."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from morn.heads.models.base import BaseClasses, Dims, Output, Prototypes
from morn.heads.models.episode import Embeddings, Episode, Features, select_way_per_query
from morn.heads.models.instant import Instant, InstantSettings
from morn.heads.models.learned_cues import LearnedCues, describe
from morn.heads.models.morn import Morn, MornSettings
from morn.heads.models.scoring import score_in_pieces


class MornPlusSettings(MornSettings, InstantSettings):
    prompt: Literal["drawn", "mean"] = "mean"
    learned_cues: bool = True
    """Without them, episodes train the mean of `instant`'s prior."""


class MornPlus(Morn):
    Settings = MornPlusSettings
    sample_clips = 2048

    def __init__(self, settings: MornPlusSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        self.instant = Instant(settings, dims).requires_grad_(not settings.learned_cues)
        self.learned = LearnedCues(self.instant) if settings.learned_cues else None
        self.needs = self.instant.needs
        self.gate = nn.Parameter(torch.tensor(0.0))

    @classmethod
    def training_defaults(cls, settings: Any) -> dict[str, Any]:
        return super().training_defaults(settings) | {"without_val": "skip"}

    def learn(self, base: BaseClasses) -> None:
        if self.learned:
            self.learned.learn(self.instant, base)

    def embed(self, clips: Features) -> Embeddings:
        if not self.learned or self.training:
            return super().embed(clips) | self.instant.embed(clips)
        described = describe(self.instant, clips)
        return super().embed(clips) | described | self.learned.embed(described)

    def precompute(self, episode: Episode) -> Episode:
        episode = self.instant.precompute(episode)
        if self.learned:
            episode = self.learned.precompute(episode)
        at_once = self.instant.queries_at_once(episode.support[0].numel(), episode.query.device)  # far more than MORN's
        cues = score_in_pieces(lambda part: Output(self._cues(part)), episode, at_once)
        if not self.gate:  # The gate is shut, so MORN's branch adds nothing.
            return replace(episode, known=episode.known | {"logits": cues})
        episode = super().precompute(episode)
        return replace(episode, known=episode.known | {"cues": cues})

    def forward(self, episode: Episode) -> Output:
        if "logits" in episode.known:
            return Output(episode.known["logits"], prototypes=partial(self._compute_prototypes, episode))
        morn = super().forward(episode)
        logits = (episode.known["cues"] if "cues" in episode.known else self._cues(episode)) + self.gate * morn.logits
        return Output(logits, trained_on=((1.0, logits), (1.0, morn.logits)), prototypes=morn.prototypes)

    def _compute_prototypes(self, episode: Episode, ways: Tensor) -> Prototypes:
        """Run MORN's branch for PRIDE alone: each query as an episode of its own, with only its class in `ways`."""
        one_way = episode.select_ways(ways)
        output = self._match_fused(one_way, select_way_per_query(self._text(episode), ways))
        assert output.prototypes
        prototypes = output.prototypes(torch.zeros_like(one_way.query))
        fused, visual = (tensor[:, 0].unflatten(0, ways.shape) for tensor in (prototypes.fused, prototypes.visual))
        return Prototypes(fused, visual, prototypes.offset)

    def _cues(self, episode: Episode) -> Tensor:
        """The learned cues know the training clips, and would leave the gate nothing to learn from."""
        verdict = self.instant(episode).logits
        return verdict if not self.learned or self.training else self.learned(episode, verdict)
