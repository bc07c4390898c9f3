"""A support set as one episode, which meets queries again and again."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from morn.heads.models.base import Head
from morn.heads.models.episode import Embeddings, Episode, Features, Prompts
from morn.heads.models.scoring import embed_into, score_episodes
from morn.heads.prediction.support import Support
from morn.heads.results.intervals import ci95_count

EMBED_AT_ONCE = 256
QUERIES_AT_ONCE = 256
CHECKED_CLIPS = 400
MANY_CLIPS, ROUNDS_FOR_MANY = 200, 5


@dataclass(frozen=True)
class Check:
    """How the support clips fare when they are left out. Percent."""

    accuracy: float
    ci95: float
    clips: int
    sources: int
    """How many of those clips are independent."""
    confused: list[tuple[str, str, int]]
    """True class, predicted class and count, most frequent first."""
    chance: float
    mistaken: dict[int, str]
    """The place of each clip that was taken for another class, and that class."""

    @property
    def is_near_chance(self) -> bool:
        """Under a third of the way from guessing to being always right."""
        return self.accuracy < self.chance + (100 - self.chance) / 3


class EmbeddedSupport:
    """A head with a support set that is embedded, and fitted, once."""

    def __init__(self, head: Head, support: Support, device: torch.device) -> None:
        self.head, self.support, self.device = head.to(device).eval(), support, device
        self.prompts = None if support.text is None else Prompts.of(support.text.to(device).float())
        self.shown, self.room = sum(support.sizes), 0
        self.embeddings: Embeddings = {}
        self.memory: dict[str, Any] = {}

    def logits(self, queries: Features) -> Tensor:
        """`[query, class]`, on the CPU."""
        return score_episodes(self.head, self.episode_of(queries))[0].cpu()

    def episode_of(self, queries: Features) -> Episode:
        """It holds until the next one is made."""
        self._make_room(len(queries))
        self._embed(queries, self.shown)
        embeddings = {name: tensor[: self.shown + len(queries)] for name, tensor in self.embeddings.items()}
        episode = self._episode(embeddings, self.support.rows, torch.arange(len(queries)) + self.shown)
        return replace(episode, memory=self.memory)

    @torch.no_grad()
    def leave_one_out(self) -> Check | None:
        """Each round leaves out one source of every class that has another, so no class is put at a disadvantage.

        Fitting hundreds of clips is slow, so then a round leaves out a fifth of each class's sources.
        """
        self._make_room(0)
        embeddings = {name: tensor[: self.shown] for name, tensor in self.embeddings.items()}
        rows, folds = self.support.rows, self.support.folds()
        can_leave = (folds.amax(1, keepdim=True) > 0) & (folds >= 0)
        rounds = folds % ROUNDS_FOR_MANY if self.shown > MANY_CLIPS else folds
        outcomes: list[tuple[int, int, int]] = []
        sources = 0
        for number in np.random.default_rng(0).permutation(int(rounds.max()) + 1).tolist():
            left_out = (rounds == number) & can_leave
            if left_out.any() and len(outcomes) < CHECKED_CLIPS:
                tested = left_out.nonzero()[:, 0].tolist()
                sources += len(set(zip(tested, folds[left_out].tolist(), strict=True)))
                episode = self._episode(embeddings, rows.masked_fill(left_out, -1), rows[left_out])
                if not outcomes:  # what the head works out for these clips serves every round
                    embeddings = self.head.precompute(episode).clips
                guesses = score_episodes(self.head, replace(episode, clips=embeddings, memory={}))[0].argmax(-1)
                outcomes += zip(rows[left_out].tolist(), tested, guesses.tolist(), strict=True)
        if not outcomes:
            return None
        names, wrong = self.support.classes, [(row, truth, guess) for row, truth, guess in outcomes if truth != guess]
        errors = Counter((names[truth], names[guess]) for _, truth, guess in wrong)
        return Check(
            accuracy=100 * (1 - len(wrong) / len(outcomes)),
            ci95=ci95_count(len(wrong) * sources / len(outcomes), sources),
            clips=len(outcomes),
            sources=sources,
            confused=[(*pair, count) for pair, count in errors.most_common()],
            chance=100 / len(names),
            mistaken={row: names[guess] for row, _, guess in wrong},
        )

    def _make_room(self, queries: int) -> None:
        """Queries are written after the support's rows, which are then not copied for each batch."""
        if not self.embeddings or queries > self.room:
            self.embeddings, self.room = {}, max(queries, QUERIES_AT_ONCE)
            self._embed(self.support.features, 0)

    def _embed(self, features: Features, start: int) -> None:
        for piece in features.split(min(EMBED_AT_ONCE, self.head.sample_clips)):
            on_device = piece.map(lambda array: array.to(self.device).float())
            embed_into(self.embeddings, self.head, on_device, start, self.shown + self.room)
            start += len(piece)

    def _episode(self, embeddings: Embeddings, rows: Tensor, query: Tensor) -> Episode:
        rows, classes = rows.to(self.device), torch.arange(len(rows), device=self.device)
        present = None if (rows >= 0).all() else rows >= 0
        return Episode(
            embeddings,
            rows.clamp_min(0)[None],
            query.to(self.device)[None],
            classes[None],
            self.prompts,
            present=present,
        )
