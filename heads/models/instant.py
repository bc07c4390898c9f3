"""`instant`: closed-form cues from whatever features there are, weighted for each episode by what they show."""

from dataclasses import dataclass, fields, replace
from itertools import combinations_with_replacement
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from morn.heads.models.base import Dims, Head, HeadSettings, Output, queries_for_pairs
from morn.heads.models.episode import Embeddings, Episode, Features, rows_of
from morn.heads.models.layers import motion
from morn.heads.models.layers.cues import Ridge, spread
from morn.heads.models.layers.situations import CueScores, Prior, combine, prior_tables, weigh_situations
from morn.pipeline import limits
from morn.pipeline.errors import MornError
from morn.pipeline.matmul import products

Cue = Literal[
    "appearance", "motion", "order", "lookalike", "text", "text-motion",
    "direction", "path", "gait", "dynamics", "actor", "variety",
]  # fmt: skip
TEXT_CUES = ("text", "text-motion")
MOTION_CUES = {"flow": ("direction", "path", "gait"), "vjepa2": ("dynamics", "actor", "variety")}
SHRINKAGE, OWN_SHRINKAGE = 0.3, {"appearance": 0.02, "gait": 0.1, "actor": 0.1}  # of the ridge regressions
TEXT_STRETCH = 10  # how much `appearance` magnifies the directions in which the class prompts differ
STILL = 1e-3  # a change between frames that is no more than rounding
FRAME_PAIRS_AT_ONCE = 2**23
TABLE_CLIPS, BLOCK = limits.SUPPORT, 128
type Both[T] = tuple[T, T]
"""Of some clips, and of the support clips."""


@dataclass(frozen=True)
class Fitted:
    """What the cues make of a support set."""

    text_centres: dict[str, Tensor]
    text: dict[str, Tensor]
    spread: Tensor
    """Of its appearance."""
    ridge: Ridge | None
    left_out: Tensor
    """`[episode, support, way, cue]`."""


class InstantSettings(HeadSettings):
    without: tuple[Cue, ...] = ()
    prior: Literal["frames", "flow", "vjepa2", "format-1"] | None = None
    """A table of priors.toml. By default, the one for the best motion features at hand."""


class Instant(Head):
    Settings = InstantSettings
    shrinkage: Tensor

    def __init__(self, settings: InstantSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        kinds = [
            kind for kind, cues in MOTION_CUES.items() if kind in dims.shapes and set(cues) - set(settings.without)
        ]
        table = prior_tables()[settings.prior or (kinds[-1] if kinds else "frames")]
        lacking = [cue for kind, cues in MOTION_CUES.items() if kind not in kinds for cue in cues]
        lacking += [*settings.without, *(() if dims.aligned else TEXT_CUES)]
        self.cues = [cue for cue in table["deviation"] if cue not in lacking]
        if not self.cues:
            raise MornError("No cue is left. Take one out of the setting 'without'.")
        self.needs = ("frames", *(kind for kind in kinds if set(MOTION_CUES[kind]) & set(self.cues)))
        self.pairwise = ["appearance", "motion", "order", *(c for k in self.needs[1:] for c in MOTION_CUES[k])]
        """The similarities of two clips, from which the cues that read no text are made."""
        self.by_ridge = [cue for cue in self.cues if cue not in TEXT_CUES]
        for name, tensor in vars(Prior.of(table, self.cues)).items():
            self.register_buffer(name, tensor, persistent=False)
        shrinkage = torch.tensor([OWN_SHRINKAGE.get(cue, SHRINKAGE) for cue in self.by_ridge])
        self.register_buffer("shrinkage", shrinkage, persistent=False)
        self.shift = nn.Parameter(torch.zeros(len(self.cues)), requires_grad=False)
        """What training adds to the prior's mean, in deviations. Only `morn-plus` without learned cues trains it."""

    def embed(self, clips: Features) -> Embeddings:
        frames = normalize(clips.frames, dim=-1)
        mean = frames.mean(1)
        change = frames - mean[:, None]
        size = torch.linalg.vector_norm(change, dim=-1, keepdim=True).clamp_min(STILL)
        time = torch.linspace(-1, 1, frames.shape[1], device=frames.device)[:, None]
        trend = normalize((time * change).sum(1), dim=-1, eps=STILL)
        embedded = {
            "appearance": mean,
            "power": mean.square().sum(-1),
            "change": change / size,
            "size": size,
            "order": trend,
        }
        if "flow" in self.needs:
            embedded |= motion.describe_flow(clips["flow"])
            with_itself = ((embedded["gait"] * embedded[name]).sum(-1) for name in ("gait", "mirrored gait"))
            embedded["gait scale"] = motion.gait_kernel(*with_itself).rsqrt()
        if "vjepa2" in self.needs:
            embedded |= motion.describe_tokens(clips["vjepa2"])
        return embedded

    def precompute(self, episode: Episode) -> Episode:
        """Where pairs of clips recur, compare every pair once."""
        clips, shown = len(episode.clips["appearance"]), episode.support[0].numel()
        needed = shown * (len(episode) * shown + episode.query.numel())
        if "pairs" in episode.clips or episode.memory is not None or clips > TABLE_CLIPS or clips**2 > 2 * needed:
            return episode
        everything = torch.arange(clips, device=episode.query.device)[None]
        return replace(episode, clips=episode.clips | {"pairs": self.compare(episode, everything)[0]})

    def queries_at_once(self, support_clips: int, device: torch.device) -> int:
        return queries_for_pairs(2**16, support_clips, device)

    def forward(self, episode: Episode) -> Output:
        prior = Prior(**{field.name: self.get_buffer(field.name) for field in fields(Prior)})
        prior, scores = replace(prior, mean=prior.mean + self.shift * prior.deviation), self.score_cues(episode)
        return Output(combine(scores, prior, episode.once("situations", lambda: weigh_situations(scores, prior))))

    def score_cues(self, episode: Episode, pairs: Tensor | None = None) -> CueScores:
        """`pairs` compares the queries with the support clips, if the caller has done that."""
        labels, shares, support = episode.unpadded()
        ways, fitted = labels.shape[1], episode.once("instant", lambda: self._fit(episode))
        scores = {
            name: cue - fitted.text_centres[name] for name, cue in self._text_cues(episode, episode.query).items()
        }
        pairs = self.compare(episode, episode.query, support) if pairs is None else pairs
        kernels = self._kernels(episode, pairs, (episode.query, support), (scores, fitted.text), fitted.spread)
        likeness = dict.fromkeys(TEXT_CUES, pairs.new_zeros(*episode.query.shape, ways))
        if fitted.ridge:
            stacked = torch.stack([kernels[cue] for cue in self.by_ridge], 1)
            scores |= dict(zip(self.by_ridge, fitted.ridge.scores(stacked).unbind(1), strict=True))
            likeness |= dict(zip(self.by_ridge, (stacked @ (labels * shares[:, None])).unbind(1), strict=True))
        query, to_classes = (torch.stack([own[cue] for cue in self.cues], -1) for own in (scores, likeness))
        standing_out = (to_classes.amax(2) - to_classes.mean(2)) * ways / max(ways - 1, 1)
        return CueScores(fitted.left_out, query, standing_out, labels)

    def compare(self, episode: Episode, rows: Tensor, columns: Tensor | None = None) -> Tensor:
        """`[episode, row, column, similarity]`, in the order of `pairwise`. By default, the rows with each other."""
        embedded, others = episode.clips, rows if columns is None else columns
        if "pairs" in embedded:
            return rows_of(embedded["pairs"].flatten(0, 1), rows[..., None] * len(embedded["pairs"]) + others[:, None])
        if columns is None and rows.shape[1] > 2 * BLOCK:  # each pair once
            table = embedded["power"].new_empty(*rows.shape, rows.shape[1], len(self.pairwise))
            for a, b in combinations_with_replacement([slice(n, n + BLOCK) for n in range(0, rows.shape[1], BLOCK)], 2):
                table[:, a, b] = block = self.compare(episode, rows[:, a], rows[:, b])
                table[:, b, a] = block.transpose(1, 2)
            return table
        found = {name: episode.dots(name, rows, others) for name in self.pairwise if name != "motion"}
        found["motion"] = _best_matches(embedded["change"], rows, others)
        if "gait" in found:
            scale = rows_of(embedded["gait scale"], rows)[..., None] * rows_of(embedded["gait scale"], others)[:, None]
            with_mirrored = episode.dots("gait", rows, others, "mirrored gait")
            found["gait"] = scale * motion.gait_kernel(found["gait"], with_mirrored)
        return torch.stack([found[name] for name in self.pairwise], -1)

    def _fit(self, episode: Episode) -> Fitted:
        labels, shares, support = episode.unpadded()
        text, balance = self._text_cues(episode, support), (shares / shares.sum())[:, None]
        centres = {name: (cue * balance).sum(1, keepdim=True) for name, cue in text.items()}
        text = {name: cue - centres[name] for name, cue in text.items()}
        pairs, scores, ridge = self.compare(episode, support), dict(text), None
        variance = spread(pairs[..., self.pairwise.index("appearance")])
        if self.by_ridge:
            kernels = self._kernels(episode, pairs, (support, support), (text, text), variance)
            ridge = Ridge.fit(torch.stack([kernels[cue] for cue in self.by_ridge], 1), labels, self.shrinkage)
            # A clip that is alone in its class has no classmate to be recognised by when it is left out.
            scores |= dict(zip(self.by_ridge, (ridge.left_out * (shares < 1)[:, None]).unbind(1), strict=True))
        return Fitted(centres, text, variance, ridge, torch.stack([scores[cue] for cue in self.cues], -1))

    def _text_cues(self, episode: Episode, clips: Tensor) -> dict[str, Tensor]:
        """How far each clip lies, and how much it moves, along each class's prompt; `[episode, clip, way]`.

        Both keep CLIP's scale, so names that say nothing, and thus differ little, count for little.
        """
        if not self.dims.aligned:
            return {}
        along = episode.along_prompts("change", clips)
        swing = ((along * rows_of(episode.clips["size"], clips)).square().mean(2) + 1e-12).sqrt()
        return {"text": episode.along_prompts("appearance", clips), "text-motion": swing}

    def _kernels(
        self, episode: Episode, pairs: Tensor, clips: Both[Tensor], text: Both[dict[str, Tensor]], variance: Tensor
    ) -> dict[str, Tensor]:
        """`[episode, clip, support]` for each cue that reads no text."""
        kernels = dict(zip(self.pairwise, pairs.unbind(-1), strict=True))
        ours, theirs = (rows_of(episode.clips["power"], own) for own in clips)
        distance = ours[..., None] + theirs[:, None] - 2 * kernels["appearance"]
        kernels["lookalike"] = (-distance / variance).exp()
        if "text" in self.cues:
            kernels["appearance"] = kernels["appearance"] + TEXT_STRETCH**2 * text[0]["text"] @ text[1]["text"].mT
        return kernels


def _best_matches(change: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`[episode, row, column]`: each frame's change against the other clip's best-matching one, whatever its sign."""
    frames, theirs, parts = change.shape[1], rows_of(change, columns).flatten(1, 2), []
    for part in rows.split(max(1, FRAME_PAIRS_AT_ONCE // (columns.numel() * frames**2)), 1):
        cosines = products(rows_of(change, part).flatten(1, 2), theirs)
        cosines = cosines.abs().view(len(rows), -1, frames, columns.shape[1], frames)
        parts.append((cosines.amax(4).mean(2) + cosines.amax(2).mean(3)) / 2)
    return torch.cat(parts, 1)
