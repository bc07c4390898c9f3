"""TRX: Temporal-Relational CrossTransformers (Perrett et al., 2021). It is MORN's Eq. 4."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from morn.heads.models.base import Dims, Head, HeadSettings, Output, Prototypes, pick_way, queries_for_pairs
from morn.heads.models.episode import Embeddings, Episode, Features
from morn.heads.models.layers import tiles
from morn.heads.models.layers.basic import PositionCode, Standardise
from morn.heads.models.layers.principal_axes import PrincipalAxes
from morn.heads.models.layers.tuples import TupleAttention, scores_at_once
from morn.pipeline import limits
from morn.pipeline.errors import MornError
from morn.pipeline.matmul import in_bfloat16
from morn.pipeline.streams import in_streams

PAPER_WIDTH = 1152
MAX_BUILT_WIDTH = 192  # Up to this width, building the prototypes costs less than their Gram matrices.
TupleSizes = Annotated[tuple[Annotated[int, Field(ge=1, le=limits.FRAMES)], ...], Field(min_length=1)]


class TrxSettings(HeadSettings):
    recipe: Literal["frozen", "literal"] = "frozen"
    tuples: TupleSizes = (2, 3)
    dropout: float = Field(0.1, ge=0, lt=1)
    width: int | None = Field(None, ge=1, le=8192)
    """Of keys and values. By default `Trx.DEFAULT_WIDTH`, or the paper's under the literal recipe."""
    principal_axes: bool = True
    """Under the frozen recipe: whether a `width` below the features' own spans their leading principal axes."""


class Trx(Head):
    """A head, and a matcher for MORN to wrap: `enrich`, `project`, `match` and the two `add_` methods are its steps.

    With principal axes, the tuples are made of the frames' coordinates along them. What those leave out of a clip's
    mean frame is its residual, which is compared with the class's mean residual.
    """

    Settings: ClassVar[type[HeadSettings]] = TrxSettings
    supports_cuda_graphs = True
    sample_clips = 1024
    DEFAULT_WIDTH: ClassVar[int | None] = 64
    """Under the frozen recipe. None stands for the features' own width."""
    START_SCALE = 16.0
    START_KEY_GAIN = 0.5

    def __init__(self, settings: TrxSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        self.frozen = settings.recipe == "frozen"
        frozen_width = min(dims.dim, (settings.principal_axes and self.DEFAULT_WIDTH) or dims.dim)
        self.width = settings.width or (frozen_width if self.frozen else PAPER_WIDTH)
        is_narrow = self.frozen and settings.principal_axes and self.width < dims.dim
        self.axes = PrincipalAxes(dims.dim, self.width) if is_narrow else None
        input_width = self.width if is_narrow else dims.dim
        sizes = sorted(set(settings.tuples))
        if settings.tuples == type(settings).model_fields["tuples"].default:  # as with one vector for each clip
            sizes = [size for size in sizes if size <= dims.frames] or [1]
        for size in sizes:
            if size > dims.frames:
                raise MornError(
                    f"Tuples of {size} need {size} frames, and clips have {dims.frames}. Use --set tuples=1."
                )
            limits.check_range(f"The number of {size}-frame tuples", math.comb(dims.frames, size), 1, limits.TUPLES)
        self.standardise = Standardise(dims.dim) if self.frozen else nn.Identity()
        self.position = PositionCode(dims.frames, input_width, settings.dropout)
        self.attentions = [TupleAttention(dims.frames, size, input_width, self.width) for size in sizes]
        self.sizes = nn.ModuleList(self.attentions)
        self.log_scale = nn.Parameter(torch.tensor(0.0), requires_grad=self.frozen)
        if self.frozen:  # start as a soft nearest neighbour in the encoder's own space
            full_width = dims.dim if is_narrow else self.width
            nn.init.constant_(self.log_scale, math.log(self.START_SCALE / full_width))
            key_gain = self.START_KEY_GAIN * (full_width / self.width) ** 0.25  # Attention is as sharp at any width.
            for attention in self.attentions:
                attention.key.start_as_mean()
                attention.value.start_as_mean()
                nn.init.constant_(attention.norm.weight, key_gain)

    @classmethod
    def training_defaults(cls, settings: TrxSettings) -> dict[str, Any]:
        return {"optimizer": "sgd", "lr": 1e-3, "batch": 16} if settings.recipe == "literal" else {}

    def queries_at_once(self, support_clips: int, device: torch.device, cost: int = 1) -> int:
        """`cost` is how many times more memory a pair of clips takes than in `match`."""
        scores = support_clips * max(attention.tuples for attention in self.attentions) ** 2
        limits.check_range("support clips x tuples squared", scores, 1, limits.ATTENTION)
        pairs = max(1, 2**22 // max(4096, self.attentions[-1].tuples ** 2) // cost)
        return min(queries_for_pairs(pairs, support_clips, device), limits.ATTENTION // scores)

    def prepare(self, clips: Features) -> None:
        if isinstance(self.standardise, Standardise):
            self.standardise.fit(clips[self.needs[0]])
        if self.axes:
            self.axes.fit(self.enrich(clips)["frames"])

    def enrich(self, clips: Features) -> Embeddings:
        """The `frames` that the tuples are made of, and whatever else a subclass keeps of a clip."""
        return {"frames": self.standardise(clips.frames)}

    def project(self, embeddings: Embeddings) -> Embeddings:
        """Replace the embedded `frames` by their keys and values."""
        projected = {name: tensor for name, tensor in embeddings.items() if name != "frames"}
        frames = embeddings["frames"]
        if self.axes:
            projected["residual"] = self.axes.split(frames.mean(1))[1].float()
            frames = self.axes(frames)
        for attention in self.attentions:
            projected |= attention.embed(self.position(frames))
        return projected

    def embed(self, clips: Features) -> Embeddings:
        with in_bfloat16(self.log_scale.device, self.training):
            return self.project(self.enrich(clips))

    def precompute(self, episode: Episode, text: Tensor | None = None, share: float = 1.0) -> Episode:
        """For `match` with the same `text` and `share`. An accelerator does better with its few, large kernels."""
        if not episode.query.is_cpu:
            return episode
        known = dict(episode.known)
        for attention in self.attentions:
            if self.width <= MAX_BUILT_WIDTH:
                known[attention.named("distances")] = self._measure_in_streams(attention, episode, text, share)
            elif blocks := tiles.find_blocks(episode, attention.rank):
                results = tiles.compare_in_tiles(attention, episode, blocks, share)
                known[attention.named("terms")], known[attention.named("weights")] = results
                if text is not None:
                    along = tiles.along_text(episode.clips[attention.named("values")], episode.support, text)
                    known[attention.named("along")] = episode.for_each_query(along)
        return replace(episode, known=known)

    def forward(self, episode: Episode) -> Output:
        return self.add_auxiliary(episode, self.add_residual(episode, self.match(episode)))

    def add_residual(self, episode: Episode, output: Output, text: Tensor | None = None, share: float = 1.0) -> Output:
        """Add the residuals' distance to `share x visual + (1 - share) x text [episode, way, dim]`.

        A prototype's residual is appended to it. The two parts are orthogonal, so its cosines stay right.
        """
        if (axes := self.axes) is None:
            return output
        visual = episode.class_means("residual")
        fused = visual if text is None else torch.lerp(text, visual, share)
        query = episode.of_query("residual")
        query_energy, fused_energy = (torch.linalg.vector_norm(x, dim=-1).square() for x in (query, fused))
        distances = torch.baddbmm(query_energy[..., None] + fused_energy[:, None], query, fused.mT, alpha=-2)

        def get_prototypes(ways: Tensor) -> Prototypes:
            assert output.prototypes and isinstance(self.standardise, Standardise)
            narrow = output.prototypes(ways)
            fused_residual, visual_residual = (pick_way(x[:, None, :, None], ways) for x in (fused, visual))
            return Prototypes(
                _append_residual(narrow.fused, fused_residual),
                _append_residual(narrow.visual, visual_residual),
                _append_residual(torch.as_tensor(narrow.offset), axes.split(self.standardise.offset)[1]),
            )

        return Output(output.logits + self.logits([distances]), prototypes=get_prototypes)

    def add_auxiliary(self, episode: Episode, output: Output) -> Output:
        """Add any score that does not rest on prototypes. TRX has none."""
        return output

    def match(self, episode: Episode, text: Tensor | None = None, share: float = 1.0) -> Output:
        """Score by the distances to `share x visual + (1 - share) x text [episode, way, width]`."""
        distances = []
        for attention in self.attentions:
            if attention.named("distances") in episode.known:
                distances.append(episode.known[attention.named("distances")])
            elif self.width <= MAX_BUILT_WIDTH:
                distances.append(attention.measure_distances(episode, text, share))
            else:
                distances.append(self._measure_by_grams(attention, episode, text, share))

        def get_prototypes(ways: Tensor) -> Prototypes:
            one_way = episode.select_ways(ways)
            parts = [
                attention.attend(attention.gather_keys(one_way)).mean(2)[:, None]
                @ one_way.of_support(attention.named("values")).flatten(1, 3)
                for attention in self.attentions
            ]
            visual = torch.cat(parts, 1).unflatten(0, ways.shape)
            fused = visual if text is None else torch.lerp(pick_way(text[:, None, :, None], ways), visual, share)
            return Prototypes(fused, visual, self.offset())

        return Output(self.logits(distances), prototypes=get_prototypes)

    def offset(self) -> Tensor | float:
        """Where standardising moved the encoder's zero from, among the values of each tuple size."""
        if not isinstance(self.standardise, Standardise):
            return 0
        offset = self.axes(self.standardise.offset) if self.axes else self.standardise.offset
        return torch.stack([attention.value.of_constant(offset) for attention in self.attentions])

    def logits(self, distances: list[Tensor]) -> Tensor:
        return -torch.stack(distances).mean(0) * self.log_scale.exp()

    def _measure_in_streams(
        self, attention: TupleAttention, episode: Episode, text: Tensor | None, share: float
    ) -> Tensor:
        """Return `attention.measure_distances`, computed in pieces that stay in a core's cache."""
        distances = torch.empty(*episode.query.shape, episode.support.shape[1])
        scores_per_query = episode.support[0].numel() * attention.tuples**2

        def measure_piece(piece: tuple[slice, slice]) -> None:
            piece_text = None if text is None else text[piece[0]]
            distances[piece] = attention.measure_distances(episode.part(*piece), piece_text, share)

        pieces = episode.iter_pieces(max(1, 2 * scores_at_once(distances.device) // scores_per_query))
        list(in_streams(measure_piece, pieces, distances.device))
        return distances

    def _measure_by_grams(
        self, attention: TupleAttention, episode: Episode, text: Tensor | None, share: float
    ) -> Tensor:
        """Return what `attention.measure_distances` does, without building a prototype."""
        terms, weights = self._compare(attention, episode, share)
        distances = episode.of_query(attention.named("energy"))[..., None] + terms
        if text is None:
            return distances
        along = self._along(attention, episode, text)
        crossed = share * (weights * along).sum(-1) - episode.of_query(attention.named("centre")) @ text.mT
        return distances + 2 * (1 - share) * crossed + (1 - share) ** 2 * text.square().sum(-1)[:, None]

    def _compare(self, attention: TupleAttention, episode: Episode, share: float) -> tuple[Tensor, Tensor]:
        if attention.named("terms") in episode.known:
            return episode.known[attention.named("terms")], episode.known[attention.named("weights")]
        terms, weights = attention.compare(attention.gather(episode), share)
        return by_query(terms, episode), by_query(weights, episode)

    def _along(self, attention: TupleAttention, episode: Episode, text: Tensor) -> Tensor:
        """`[episode, query or 1, way, shot * rank]`: the support values' products with their way's text."""
        if attention.named("along") in episode.known:
            return episode.known[attention.named("along")]
        values = episode.of_support(attention.named("values")).flatten(2, 3)
        return (text[:, :, None] @ values.mT)[:, None, :, 0]


def by_query(by_group: Tensor, episode: Episode) -> Tensor:
    """`[episode * way, query, ...]` to `[episode, query, way, ...]`."""
    return by_group.unflatten(0, episode.classes.shape).transpose(1, 2)


def _append_residual(vectors: Tensor, residual: Tensor) -> Tensor:
    return torch.cat([vectors, residual.expand(*vectors.shape[:-1], -1)], -1)
