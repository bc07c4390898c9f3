"""Whether a clip is like a class's examples at all, which no softmax can say. docs/prediction.md has the method.

A *margin* says how far a clip lies above the bar for a label, in deviations of the examples' own scores.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from morn.heads.models.base import Dims
from morn.heads.models.episode import Episode, Features
from morn.heads.models.instant import Instant, InstantSettings
from morn.heads.models.layers.motion import GAIT_SHARPNESS
from morn.heads.prediction.embedded import EmbeddedSupport
from morn.heads.prediction.other_things import OtherThings
from morn.heads.prediction.support import Support

MOST_CLIPS, NEAREST = 600, 3
LEAST_REPEATS = 4  # examples that have a classmate; fewer cannot show how much a class varies
SHRINKAGE, OWN_CLASS_SHARE, SWEEPS = 0.3, 0.5, 50
NORMAL_QUANTILE = 1.84  # each of the two tests should keep 96.7% of true clips
LEAST_DEVIATION = 0.05  # as a share of the gap between own and other classes
FEW_EXAMPLES_REACH = 1.0  # on a log scale: a clip may be e times as far from them as they are from each other


@dataclass(frozen=True)
class Bar:
    """A weighted sum of some evidence, and the height that it must reach for each class."""

    weights: Tensor
    heights: Tensor

    @classmethod
    def fit(cls, evidence: Tensor, is_own: Tensor, is_other: Tensor) -> Bar:
        """Linear discriminant analysis of left-out `evidence [example, class, kind]`, by masks `[example, class]`."""
        own, other = evidence[is_own], evidence[is_other]
        residuals = [side - side.mean(0) for side in (own, other)]
        covariance = torch.stack([side.T @ side / len(side) for side in residuals]).mean(0)
        shrunk = torch.lerp(covariance, covariance.diag().diag(), SHRINKAGE) + 1e-9 * torch.eye(len(covariance))
        gap = own.mean(0) - other.mean(0)
        weights = _solve_not_negative(shrunk, gap)
        scores, members = own @ weights, is_own[is_own.any(1)].float()
        offsets = OWN_CLASS_SHARE * ((scores - scores.mean()) @ members) / members.sum(0).clamp_min(1)
        offsets = offsets.clamp_min(0)  # a class of scattered examples must not take in whatever is unlike the rest
        deviation = scores.std().clamp_min(LEAST_DEVIATION * gap @ weights + 1e-6)
        return cls(weights / deviation, (scores.mean() + offsets) / deviation - _prediction_bound(len(scores)))

    def margins(self, evidence: Tensor) -> Tensor:
        return evidence @ self.weights - self.heights


class NoveltyTest:
    """A clip must pass two tests: is it near the class's examples, and do `instant`'s cues pick the class?"""

    def __init__(self, support: Support, dims: Dims, others: OtherThings | None, device: torch.device) -> None:
        self.ways, self.others = len(support.classes), others
        members = _representatives(support)
        self.places = [place for place, own in enumerate(members) if own]
        self.support = support = support.select(self.places, [members[place] for place in self.places])
        self.named = torch.zeros(len(self.places), dtype=torch.bool).index_fill(0, torch.tensor(support.named), True)
        shapes = {kind: array.shape[1:] for kind, array in support.features.arrays.items()}
        self.instant = Instant(InstantSettings(), Dims(shapes, dims.text, dims.aligned and bool(self.named.all())))
        self.embedded = EmbeddedSupport(self.instant, support, device)
        self.halfway = 0.0
        """The margin halfway between the examples' in their own classes, and their best in any other."""
        self._calibrate()

    @staticmethod
    def applies_to(support: Support) -> bool:
        """Whether two examples, one of them of a named class, have pictures."""
        members = _representatives(support)
        return sum(map(len, members)) > 1 and any(members[place] for place in support.named)

    @torch.no_grad()
    def margins(self, queries: Features) -> tuple[Tensor, Tensor]:
        """Each `[query, class]`: against the bar, and against the background's examples. NaN where it cannot tell."""
        episode = self.embedded.episode_of(queries)
        pairs = self.instant.compare(episode, episode.query, episode.unpadded()[2])
        likeness = self._likeness(episode, episode.query, pairs)
        if self.bars:
            nearness, cues = self.bars
            by_cues = cues.margins(self.instant.score_cues(episode, pairs).query[0].cpu())
            above_bar = torch.minimum(nearness.margins(self._nearness(likeness, queries)), by_cues)
            closeness = likeness @ nearness.weights[: likeness.shape[-1]]
        else:
            closeness = likeness[..., 0]
            above_bar = self._by_class(closeness[..., None], 1)[..., 0] - self.least_closeness
        nearest = self._by_class(closeness[..., None], 1)[..., 0]
        above_background = nearest - nearest.masked_fill(self.named, -torch.inf).amax(1, keepdim=True)
        found = torch.full((2, len(queries), self.ways), torch.nan)
        found[:, :, self.places] = torch.stack([above_bar, above_background])
        return found[0], found[1]

    @torch.no_grad()
    def _calibrate(self) -> None:
        episode = self.embedded.episode_of(self.support.features.rows(slice(1)))
        labels, _, support = episode.unpadded()
        likeness = self._likeness(episode, support, self.instant.compare(episode, support))
        is_self = torch.eye(len(labels), dtype=torch.bool)
        self.least_closeness = likeness[..., 0][~is_self].mean() - FEW_EXAMPLES_REACH
        is_member = labels.bool().cpu()
        is_own, is_other = is_member & self.named & (is_member.sum(0) > 1), ~is_member & self.named
        self.bars: tuple[Bar, Bar] | None = None
        if is_own.sum() >= LEAST_REPEATS and is_other.any():
            nearness = self._nearness(likeness.masked_fill(is_self[..., None], -torch.inf), self.support.features)
            cues = self.instant.score_cues(episode).support[0].cpu()
            self.bars = Bar.fit(nearness, is_own, is_other), Bar.fit(cues, is_own, is_other)
            margins = torch.minimum(self.bars[0].margins(nearness), self.bars[1].margins(cues))
            as_strangers = margins.masked_fill(~is_other, -torch.inf).amax(1)[is_other.any(1)]
            self.halfway = float(((margins[is_own].mean() + as_strangers.mean()) / 2).clamp(-1, 1))

    def _likeness(self, episode: Episode, clips: Tensor, pairs: Tensor) -> Tensor:
        """`[clip, example, kind]`: the similarities, on scales on which a class's vary about normally."""
        found = dict(zip(self.instant.pairwise, pairs[0].cpu().unbind(-1), strict=True))
        lengths = episode.clips["power"].sqrt()
        cosines = found["appearance"] / (lengths[clips[0], None] * lengths[: self.embedded.shown]).cpu()
        found["appearance"] = -(1 - cosines).clamp_min(1e-4).log()
        if "gait" in found:
            found["gait"] = found["gait"].clamp_min(1e-12).log() / GAIT_SHARPNESS
        return torch.stack(list(found.values()), -1)

    def _nearness(self, likeness: Tensor, clips: Features) -> Tensor:
        """`[clip, class, kind]`: to each class's nearest examples and, last, to its name."""
        evidence = self._by_class(likeness, NEAREST)
        if self.others is None or self.support.text is None:
            return evidence
        appearance = normalize(clips.frames.float(), dim=-1).mean(1)
        return torch.cat([evidence, self.others.standing_out(appearance, self.support.text)[..., None]], -1)

    def _by_class(self, likeness: Tensor, most: int) -> Tensor:
        """The mean of each class's highest few."""
        rows = self.support.rows
        own = likeness[:, rows].masked_fill((rows < 0)[..., None], -torch.inf)
        highest = own.topk(min(most, rows.shape[1]), dim=2).values
        return highest.masked_fill(highest.isinf(), torch.nan).nanmean(2)


def _representatives(support: Support) -> list[list[int]]:
    """Of each class, one clip from each source, as near copies would make it look narrow. A range is its own."""
    has_picture = support.features.frames[:, 0, 0].isfinite().tolist()
    is_range, most = support.is_range or [False] * len(has_picture), max(NEAREST, MOST_CLIPS // len(support.classes))
    members = []
    for rows in support.members:
        sources = {(support.source_numbers[row], is_range[row] and row + 1): row for row in rows if has_picture[row]}
        distinct = sorted(sources.values())
        members.append([distinct[n] for n in np.linspace(0, len(distinct) - 1, min(most, len(distinct)), dtype=int)])
    return members


def _solve_not_negative(matrix: Tensor, wanted: Tensor) -> Tensor:
    """Coordinate descent on w A w / 2 - w b. Being less like a class must never speak for it."""
    a, b, weights = matrix.double().numpy(), wanted.double().numpy(), np.zeros(len(wanted))
    for place in list(range(len(b))) * SWEEPS:
        weights[place] = max(0, weights[place] + (b[place] - a[place] @ weights) / a[place, place])
    return torch.from_numpy(weights).float()


def _prediction_bound(examples: int) -> float:
    """How many sample deviations below the sample mean a new true clip may lie: Student's t, by Fisher's expansion."""
    z, freedom = NORMAL_QUANTILE, examples - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return t * (1 + 1 / examples) ** 0.5
