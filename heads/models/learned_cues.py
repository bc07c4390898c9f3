"""What `morn-plus` learns from the base classes: which channels matter, which cues, and how much order does.

The channels follow in closed form. A cue looks far better on the classes that its channels were learned from than on
new ones, so the cues' weights are fitted on episodes of classes that were held out of that, in several rounds.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from morn.heads.models.base import BaseClasses
from morn.heads.models.episode import Embeddings, Episode, Features
from morn.heads.models.instant import Instant
from morn.heads.models.layers import motion, pairs
from morn.heads.models.layers.cues import Ridge
from morn.heads.models.layers.whitening import Whitening
from morn.heads.models.scoring import score_episodes

# The vectors that describe a clip, each with its say in the cue `joint`.
VECTORS = {
    "appearance": 1, "order": 0, "direction": 0, "path": 0.1, "gait": 0.2, "actor": 1, "variety": 0.5, "drift": 0.4,
}  # fmt: skip
SEQUENCES = ("change", "flow steps")
SHRINKAGE, TEXT_SHRINKAGE, RIDGE, SMOOTHING = 0.003, 0.02, 1.0, 0.1
LEAST_LOG_PROBABILITY = -20.0  # so that one confident mistake of `instant` does not decide its weight
SHOTS = (1, 5)
ROUNDS, EPISODES_IN_A_ROUND, MOST_HELD_OUT = 8, 150, 5
STEPS, RATE, PULL = 100, 0.15, 0.004


class LearnedCues(nn.Module):
    """A weighted sum of `instant`'s verdict and further cues. It starts as that verdict alone."""

    weights: Tensor

    def __init__(self, instant: Instant) -> None:
        super().__init__()
        blank = Features({kind: torch.zeros(1, *instant.dims.shapes[kind]) for kind in instant.needs})
        described = describe(instant, blank)
        left_out = instant.settings.without
        self.vectors = [name for name in VECTORS if name in described and name not in left_out] or ["appearance"]
        self.sequences = [name for name in SEQUENCES if name in described]
        self.reads_text = "text" in instant.cues and "appearance" in self.vectors
        self.whitenings = {name: Whitening(described[name].shape[1]) for name in self.vectors}
        self.channels = nn.ModuleDict(self.whitenings)
        self.cues = ["instant", *self.vectors, "joint", *self.sequences, *["text", "plain text"] * self.reads_text]
        self.register_buffer("weights", torch.eye(len(self.cues))[0].repeat(len(SHOTS), 1))

    def embed(self, described: Embeddings) -> Embeddings:
        white = {name: normalize(own(described[name], SHRINKAGE), dim=-1) for name, own in self.whitenings.items()}
        embedded = {f"white {name}": vector for name, vector in white.items()}
        if self.reads_text:
            embedded["for text"] = self.whitenings["appearance"](described["appearance"], TEXT_SHRINKAGE, power=1)
        return embedded

    def precompute(self, episode: Episode) -> Episode:
        for name in self.sequences:
            episode = pairs.with_table(episode, name, SMOOTHING)
        return episode

    def forward(self, episode: Episode, verdict: Tensor) -> Tensor:
        """Between one shot and five, the weights go from those of the one to those of the other."""
        shots = (episode.shot_weights() > 0).sum(1).float().mean()
        weights = torch.lerp(self.weights[0], self.weights[1], (1 - 1 / shots) / (1 - 1 / SHOTS[1]))
        return self.score_cues(episode, verdict) @ weights.clamp_min(0)

    def score_cues(self, episode: Episode, verdict: Tensor) -> Tensor:
        """`[episode, query, way, cue]`, in the order of `cues`."""
        labels, shares, support = episode.unpadded()
        members, says = labels * shares[:, None], labels.new_tensor([VECTORS[name] for name in self.vectors])

        def kernels(clips: Tensor) -> tuple[Tensor, Tensor]:
            """Of each vector, and the products with each class's mean of all the vectors side by side."""
            each = torch.stack([episode.dots(f"white {name}", clips, support) for name in self.vectors], 1)
            return each, torch.einsum("evcs,v->ecs", each, says) @ members

        def fit() -> tuple[Ridge, Tensor]:
            each, joint = kernels(support)
            lengths = (joint * members).sum(1, keepdim=True).clamp_min(1e-6).sqrt()
            return Ridge.fit(each, labels, torch.full_like(says, RIDGE)), lengths

        (ridge, lengths), (each, joint) = episode.once("learned cues", fit), kernels(episode.query)
        scores = [verdict.clamp_min(LEAST_LOG_PROBABILITY), *ridge.scores(each).unbind(1), joint / lengths]
        scores += [-pairs.distances_to_classes(episode, name, SMOOTHING) for name in self.sequences]
        for name in ("for text", "white appearance") if self.reads_text else ():
            centre = (members.T @ episode.along_prompts(name, support)).mean(1, keepdim=True)
            scores.append(episode.along_prompts(name, episode.query) - centre)
        stacked = torch.stack(scores, -1)
        return stacked - stacked.mean(2, keepdim=True)

    def learn(self, instant: Instant, base: BaseClasses) -> None:
        described = describe(instant, base.clips)
        rounds: dict[int, list[tuple[Tensor, Tensor]]] = {shot: [] for shot in SHOTS}
        for held_out in base.held_out(ROUNDS, MOST_HELD_OUT):
            self._fit_channels(described, base.labels, ~torch.isin(base.labels, held_out))
            for shot, found in rounds.items():
                clips, episode, labels = base.episodes(held_out, shot, EPISODES_IN_A_ROUND)
                embedded = describe(instant, clips)
                episode = instant.precompute(replace(episode, clips=embedded | self.embed(embedded)))
                found.append((self.score_cues(self.precompute(episode), score_episodes(instant, episode)), labels))
        for weights, found in zip(self.weights, rounds.values(), strict=True):
            if found:
                scores, labels = (torch.cat(parts).flatten(0, 1) for parts in zip(*found, strict=True))
                weights.copy_(_fit_weights(scores, labels))
        self._fit_channels(described, base.labels, slice(None))

    def _fit_channels(self, described: Embeddings, labels: Tensor, kept: Tensor | slice) -> None:
        for name, whitening in self.whitenings.items():
            whitening.fit(described[name][kept], labels[kept])


def describe(instant: Instant, clips: Features) -> Embeddings:
    """`instant`'s embeddings, and the further ones of `VECTORS` and `SEQUENCES`."""
    described = instant.embed(clips)
    if "flow" in instant.needs:
        described["flow steps"] = motion.flow_steps(clips["flow"])
    if "vjepa2" in instant.needs:
        described["drift"] = motion.drift(clips["vjepa2"])
    return described


@torch.enable_grad()
def _fit_weights(scores: Tensor, labels: Tensor) -> Tensor:
    """Softmax regression on `[query, way, cue]`. No cue may count against a class, and the new ones are pulled to 0."""
    deviations = scores.std((0, 1)).clamp_min(1e-6)
    scaled = scores / deviations
    weights = (deviations * one_hot(labels.new_zeros(()), len(deviations))).requires_grad_()
    optimizer = torch.optim.Adam([weights], RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (cross_entropy(scaled @ weights, labels) + PULL * weights[1:].square().sum()).backward()
        optimizer.step()
        schedule.step()
        weights.detach().clamp_(min=0)
    return weights.detach() / deviations
