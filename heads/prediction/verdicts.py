"""From clips' features to their labels: which class is the most probable, and whether it is any of them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from morn.heads.models.episode import Features
from morn.heads.prediction.embedded import QUERIES_AT_ONCE, Check, EmbeddedSupport
from morn.heads.prediction.model import Model
from morn.heads.prediction.novelty import NoveltyTest
from morn.heads.prediction.other_things import OtherThings
from morn.heads.prediction.support import Support
from morn.heads.runs.config import untrained_head

DOUBT = 4.0
SURE = 4.0  # the margin of a clip that no test can doubt


@dataclass(frozen=True)
class Verdicts:
    probabilities: Tensor
    """`[clip, class]`, given that the clip shows one of the classes."""
    margins: Tensor
    """`[clip]`, for its most probable class. Under 0, it is none of them."""

    @property
    def best(self) -> Tensor:
        return self.probabilities.argmax(1)

    @property
    def scores(self) -> Tensor:
        """From 0 to 1: high where the class is both the clear choice and a close match."""
        return self.probabilities.amax(1) * self.margins.sigmoid()


class Labeller:
    """Its classes are the support's, less the background."""

    def __init__(self, model: Model, support: Support) -> None:
        self.model, self.support, self.device = model, support, model.cache.device
        self.classes = [support.classes[place] for place in support.named]
        self.with_clips = [place for place in support.named if support.sizes[place]]
        self.has_clips = torch.tensor([support.sizes[place] > 0 for place in support.named])

    def verdicts(self, features: Features, threshold: float | None, for_events: bool = False) -> Verdicts:
        """A `threshold` on the probability stands in for the test of novelty. At 0, every clip gets a label.

        A clip's bar keeps nearly all true clips. For events, a false one costs as much as a missed one, so the bar
        lies halfway to the other classes, and doubt about the class counts against a window.
        """
        pieces = features.split(QUERIES_AT_ONCE)
        probabilities = torch.cat([self.probabilities(piece) for piece in pieces])
        highest, best = probabilities.max(1)
        margins = SURE * (highest - (threshold or 0))
        if threshold is None or (threshold > 0 and len(self.classes) < len(self.support.classes)):
            by_class = torch.cat([self._margins(piece) for piece in pieces], 1)
            above_bar, above_background = by_class[:, torch.arange(len(best)), best].nan_to_num(SURE, SURE)
            if for_events:
                above_bar = above_bar + DOUBT * highest.log() - (self._novelty.halfway if self._novelty else 0)
            margins = torch.minimum(above_bar if threshold is None else margins, above_background)
        return Verdicts(probabilities, margins)

    def probabilities(self, features: Features) -> Tensor:
        """`[clip, class]`. Where some classes have only a name, `text` decides their share."""
        among = torch.ones(len(features), 1)
        if len(self.with_clips) > 1:
            among = (self.by_examples.logits(features) / self.model.spec.temperature).softmax(-1)
        if self.has_clips.all():
            return among
        odds = self._by_name.logits(features).softmax(-1)
        odds[:, self.has_clips] = odds[:, self.has_clips].sum(1, keepdim=True) * among
        return odds

    @cached_property
    def by_examples(self) -> EmbeddedSupport:
        return EmbeddedSupport(self.model.head, self.support.select(self.with_clips), self.device)

    @cached_property
    def check(self) -> Check | None:
        return self.by_examples.leave_one_out() if len(self.with_clips) > 1 else None

    def _margins(self, features: Features) -> Tensor:
        """`[against the bar or the background, clip, class]`."""
        margins = torch.full((2, len(features), len(self.support.classes)), torch.nan)
        if self._novelty:
            margins = torch.stack(self._novelty.margins(features))
        if self._others and self.support.text is not None:
            appearance = normalize(features.frames.float(), dim=-1).mean(1)
            only_named = torch.tensor(self.support.sizes) == 0
            margins[0][:, only_named] = self._others.margins(appearance, self.support.text)[:, only_named]
        return margins[..., self.support.named]

    @cached_property
    def _by_name(self) -> EmbeddedSupport:
        head = untrained_head("text", {}, self.model.head.dims)
        return EmbeddedSupport(head, self.support.select(self.support.named), self.device)

    @cached_property
    def _others(self) -> OtherThings | None:
        if self.support.text is None or not self.model.head.dims.aligned:
            return None
        return OtherThings.beside(self.model.other_things(), self.support.text)

    @cached_property
    def _novelty(self) -> NoveltyTest | None:
        if not NoveltyTest.applies_to(self.support):
            return None
        return NoveltyTest(self.support, self.model.head.dims, self._others, self.device)
