"""Which cues matter depends on what tells the classes apart: their names, the scene, the path, or the actor.

Each such *situation* has its own prior on the cues' weights, and its own prediction. The predictions are averaged by
how probable each situation is, given the support set and the query. docs/heads.md has the reasons.
"""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import torch
from torch import Tensor

from morn.heads.models.layers.cues import weigh

type Table = dict[str, Any]


@cache
def prior_tables() -> dict[str, Table]:
    return tomllib.loads((files(__package__) / "priors.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Prior:
    mean: Tensor
    """`[situation, cue]`: the cues' weights before the support set is seen."""
    deviation: Tensor
    """`[cue]`: how far the support set may move them."""
    log_odds: Tensor
    """`[situation]`, where no match stands out."""
    by_match: Tensor
    """`[situation, cue]`: what a match that stands out adds to the log odds."""
    trust: Tensor
    """The weight of the support set's likelihood in the log odds. Its clips are not independent trials."""

    @classmethod
    def of(cls, table: Table, cues: Sequence[str]) -> Prior:
        """For some of the table's cues. A situation that `needs` others is left out."""
        situations = [own for own in table["situations"].values() if set(own["needs"]) & set(cues) or not own["needs"]]

        def by_cue(key: str) -> Tensor:
            return torch.tensor([[float(own[key].get(cue, 0)) for cue in cues] for own in situations])

        deviation = torch.tensor([float(table["deviation"][cue]) for cue in cues])
        log_odds = torch.tensor([float(own["log_odds"]) for own in situations])
        return cls(by_cue("weight"), deviation, log_odds, by_cue("by_match"), torch.tensor(float(table["trust"])))


@dataclass(frozen=True)
class CueScores:
    support: Tensor
    """`[episode, support, way, cue]`: each support clip's scores when it is left out."""
    query: Tensor
    """`[episode, query, way, cue]`."""
    standing_out: Tensor
    """`[episode, query, cue]`: how much more like its best class a query is than like the others."""
    labels: Tensor
    """`[support, way]`, one-hot."""


def weigh_situations(scores: CueScores, prior: Prior) -> tuple[Tensor, Tensor]:
    """From the support set alone: each situation's weights `[situation, episode, cue]`, and its log odds."""
    episodes, situations = len(scores.support), len(prior.mean)
    weights = weigh(
        scores.support.repeat(situations, 1, 1, 1),
        scores.labels,
        prior.mean.repeat_interleave(episodes, 0),
        prior.deviation,
    ).unflatten(0, (situations, episodes))
    # The log posterior of each situation's best weights stands for its evidence.
    strain = ((weights - prior.mean[:, None]) / prior.deviation).square().sum(-1) / 2
    evidence = (_log_probabilities(scores.support, weights) * scores.labels).sum((2, 3)) - strain
    return weights, prior.log_odds[:, None] + prior.trust * evidence


def combine(scores: CueScores, prior: Prior, weighed: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """Log probabilities `[episode, query, way]`. `weighed` is what `weigh_situations` gave."""
    weights, log_odds = weighed or weigh_situations(scores, prior)
    log_odds = log_odds[..., None] + torch.einsum("eqc,sc->seq", scores.standing_out, prior.by_match)
    return (log_odds.log_softmax(0)[..., None] + _log_probabilities(scores.query, weights)).logsumexp(0)


def _log_probabilities(scores: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("enwc,sec->senw", scores, weights).log_softmax(-1)
