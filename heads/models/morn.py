"""MORN: Multimodal Prototype-Enhanced Network (Eq. 4-9), on TRX or on STRM.

Each candidate class brings its own text. Indexing the text by the query, as Eq. 6 and 8 are written,
would leak the query's label.
"""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import ConfigDict, Field
from torch import Tensor, nn
from torch.nn.functional import pad

from morn.heads.models.base import Dims, Head, HeadSettings, Output, Prototypes, pick_way
from morn.heads.models.episode import Embeddings, Episode, Features
from morn.heads.models.layers import fusion
from morn.heads.models.strm import Strm
from morn.heads.models.trx import Trx, TrxSettings, TupleSizes, by_query

PROMPTS_AT_ONCE = 1024  # fewer would leave SE waiting for its weights to be read


class MornSettings(TrxSettings):
    model_config = ConfigDict(serialize_by_alias=True)

    se: Literal["attention", "mlp", "none"] = "attention"
    se_heads: int = Field(4, ge=1)
    mpe: Literal["average", "attention", "concat-mlp", "mlp-concat", "feature"] = "average"
    mpe_heads: int = Field(8, ge=1)
    text_share: float = Field(0.5, ge=0, le=1, alias="lambda")
    prompt: Literal["drawn", "mean"] = "drawn"


class Morn(Head):
    """Wraps a matcher, whose visual prototypes it fuses with text prototypes."""

    Settings: ClassVar[type[HeadSettings]] = MornSettings
    Matcher: ClassVar[type[Trx]] = Trx
    needs_text = True
    supports_cuda_graphs = True
    sample_clips = Trx.sample_clips

    def __init__(self, settings: MornSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        self.matcher = self.Matcher(settings, dims)
        width, frozen = self.matcher.width, self.matcher.frozen
        text_width = dims.dim if settings.mpe == "feature" else width
        self.splits_text = self.matcher.axes is not None and settings.mpe != "feature"
        """Whether a text prototype has a residual, as the visual ones do."""
        prompt_width = width if self.splits_text and dims.aligned else dims.text
        self.se = fusion.SemanticEnhancer(
            settings.se, settings.se_heads, prompt_width, text_width, frozen, dims.aligned
        )
        self.mpe: nn.Module | None = None
        if settings.mpe == "attention":
            self.mpe = fusion.AttentionFusion(width, settings.mpe_heads, frozen)
        elif settings.mpe == "concat-mlp":
            self.mpe = fusion.ConcatThenMlp(width, frozen)
        elif settings.mpe == "mlp-concat":
            self.mpe = fusion.MlpThenConcat(width, frozen)

    @classmethod
    def training_defaults(cls, settings: MornSettings) -> dict[str, Any]:
        return cls.Matcher.training_defaults(settings)

    def queries_at_once(self, support_clips: int, device: torch.device) -> int:
        return self.matcher.queries_at_once(support_clips, device, cost=8 if self.mpe else 1)

    def prepare(self, clips: Features) -> None:
        self.matcher.prepare(clips)

    def embed(self, clips: Features) -> Embeddings:
        return self.matcher.enrich(clips) if self.settings.mpe == "feature" else self.matcher.embed(clips)

    def precompute(self, episode: Episode) -> Episode:
        step, share = max(1, PROMPTS_AT_ONCE // episode.classes.shape[1]), self.settings.text_share
        text = torch.cat([self._text(episode.part(slice(n, n + step))) for n in range(0, len(episode), step)])
        episode = replace(episode, known=episode.known | {"text": episode.for_each_query(text)})
        return (
            episode
            if self.settings.mpe != "average"
            else self.matcher.precompute(episode, text[..., : self.matcher.width], 1 - share)
        )

    def forward(self, episode: Episode) -> Output:
        text = episode.known["text"][:, 0] if "text" in episode.known else self._text(episode)
        return self.matcher.add_auxiliary(episode, self._match_fused(episode, text))

    def _match_fused(self, episode: Episode, text: Tensor) -> Output:
        """Score the queries against prototypes that are fused with `text`, from `_text`."""
        if self.settings.mpe == "feature":
            episode = self._fuse_features(episode, text)
            return self.matcher.add_residual(episode, self.matcher.match(episode))
        share = 1 - self.settings.text_share
        text, residual = text.tensor_split([self.matcher.width], -1)
        output = self._match_built(episode, text, self.mpe) if self.mpe else self.matcher.match(episode, text, share)
        return self.matcher.add_residual(episode, output, residual, share)  # Eq. 9

    def _text(self, episode: Episode) -> Tensor:
        """Return the text prototypes of Eq. 7, `[episode, way, width]`. With `splits_text`, their residuals follow."""
        text = episode.text(drawn=self.settings.prompt == "drawn")
        if self.matcher.frozen:
            text = fusion.standardise_prompts(text)
        if not self.splits_text:
            return self.se(text)
        if not self.dims.aligned:
            return pad(self.se(text), (0, self.dims.dim))
        assert self.matcher.axes
        coordinates, residual = self.matcher.axes.split(text)
        return torch.cat([self.se(coordinates), residual * self.se.log_gain.exp()], -1)

    def _fuse_features(self, episode: Episode, text: Tensor) -> Episode:
        """Figure 1b: the text joins the support frames, before TRX."""
        support = torch.lerp(
            episode.of_support("frames").to(text.dtype), text[:, :, None, None], self.settings.text_share
        )
        frames = torch.cat([support.flatten(0, 2), episode.of_query("frames").flatten(0, 1)])
        rows, shown = torch.arange(len(frames), device=frames.device), episode.support.numel()
        return replace(
            episode,
            clips=self.matcher.project({"frames": frames}),
            support=rows[:shown].view(episode.support.shape),
            query=rows[shown:].view(episode.query.shape),
        )

    def _match_built(self, episode: Episode, text: Tensor, mpe: nn.Module) -> Output:
        """A learned MPE needs every tuple's prototype. Under the frozen recipe it corrects Eq. 9."""
        distances, fused_means, visual_means = [], [], []
        text = text.flatten(0, 1)[:, None, None]
        for attention in self.matcher.attentions:
            values = episode.of_support(attention.named("values")).flatten(2, 3).flatten(0, 1)
            weights = attention.attend(attention.gather_keys(episode)).mT.unflatten(1, (-1, attention.tuples))
            mixture = fusion.Mixture(weights, values)
            visual, fused = mixture.through(), mpe(mixture, text)
            if self.matcher.frozen:
                fused = fused + torch.lerp(visual, text, self.settings.text_share)
            fused, visual = by_query(fused, episode), by_query(visual, episode)
            query = attention.key.basis @ episode.of_query(attention.named("values"))
            distances.append((query[:, :, None] - fused).square().sum(-1).mean(-1))
            fused_means.append(fused.mean(3))
            visual_means.append(visual.mean(3))

        def prototypes(ways: Tensor) -> Prototypes:
            fused, visual = (pick_way(torch.stack(means, 3), ways) for means in (fused_means, visual_means))
            return Prototypes(fused, visual, self.matcher.offset())

        return Output(self.matcher.logits(distances), prototypes=prototypes)


class MornStrmSettings(MornSettings):
    tuples: TupleSizes = (2,)


class MornStrm(Morn):
    Settings = MornStrmSettings
    Matcher = Strm
    needs = Strm.needs
    sample_clips = Strm.sample_clips
