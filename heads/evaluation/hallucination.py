"""What a HAVE-Net's generators make of novel clips, and the claim of its Figure 1."""

from dataclasses import dataclass

import numpy as np
import torch

from morn.heads.data.features import FeatureSource
from morn.heads.data.sampler import TEST, Shape, sample_episodes
from morn.heads.data.split import Split
from morn.heads.models.clip_level import OTHER, ClipLevelHead

SUPPORT_SETS = 2000


@dataclass(frozen=True)
class Shift:
    """A prototype's mean distance from its class's true centre, in the space of both modalities.

    The centre is the mean of the class's other clips, with both modalities real.
    """

    missing: str
    shot: int
    without: float
    """With the base classes' mean in place of the missing modality."""
    hallucinated: float
    real: float

    @property
    def closer(self) -> float:
        """The percentage of the distance that hallucination removes. Negative where it adds to it."""
        return 100 * (1 - self.hallucinated / self.without)


@dataclass(frozen=True)
class Hallucinations:
    classes: list[str]
    labels: np.ndarray
    real: dict[str, np.ndarray]
    made: dict[str, np.ndarray]
    shifts: list[Shift]


@torch.no_grad()
def study(head: ClipLevelHead, split: Split, shot: int) -> Hallucinations:
    source = FeatureSource(split, head.needs, torch.device("cpu"))
    pieces = [head.real(piece) for piece in source.pieces(np.arange(len(split)))]
    real = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
    made = {name: generator(real[OTHER[name]]) for name, generator in head.generators.items()}
    labels = np.repeat(np.arange(len(split.classes)), split.sizes)
    sums = {
        name: torch.stack([part.sum(0) for part in rows.split(split.sizes.tolist())]) for name, rows in real.items()
    }
    shifts = []
    for size in sorted({1, min(shot, int(split.sizes.min()) - 1)}):
        sampled = sample_episodes(split, Shape(1, size), SUPPORT_SETS, (TEST, 0), disjoint=False)
        support, classes = torch.from_numpy(sampled.support[:, 0]), sampled.classes[:, 0]
        others = torch.from_numpy(split.sizes[classes] - size)[:, None]
        centre = {name: (sums[name][classes] - rows[support].sum(1)) / others for name, rows in real.items()}
        for name, other in ((name, OTHER[name]) for name in made):
            kept = (real[other][support].mean(1) - centre[other]).square().mean(1)
            fills = (torch.zeros_like(real[name]), made[name], real[name])
            gaps = [(fill[support].mean(1) - centre[name]).square().mean(1) for fill in fills]
            shifts.append(Shift(name, size, *(float(((kept + gap) / 2).sqrt().mean()) for gap in gaps)))
    return Hallucinations(
        split.classes, labels, {n: real[n].numpy() for n in made}, {n: made[n].numpy() for n in made}, shifts
    )
