"""PRIDE, the prototype similarity difference (MORN's Eq. 10-14)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

MAP_POINTS = 600


class PrideMeter:
    """Running sums that give PRIDE. A cosine is linear in the unit prototype, so no prototype is kept."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.sums: Tensor | None = None
        self.sample: list[tuple[Tensor, Tensor]] = []
        self.sampled = 0

    def add(self, prototypes: Tensor, classes: Tensor, weights: Tensor) -> None:
        """`[query, part, width]` own-class prototypes. A clip's `weights` sum to 1 over all its episodes."""
        if self.sums is None:
            self.sums = prototypes.new_zeros(self.classes, 2, *prototypes.shape[1:])
            self.clips = prototypes.new_zeros(self.classes)
        both = torch.stack([prototypes, normalize(prototypes, dim=-1)], 1)
        self.sums.index_add_(0, classes, both * weights[:, None, None, None])
        self.clips.index_add_(0, classes, weights)
        if self.sampled < MAP_POINTS:
            self.sample.append((prototypes[:, 0].clone(), classes))
            self.sampled += len(classes)

    def result(self) -> tuple[float, list[float | None]]:
        """PRIDE x 100 over all clips, and for each class that was drawn."""
        assert self.sums is not None
        drawn = self.clips > 0
        sums, clips = self.sums[drawn], self.clips[drawn]
        real = normalize(sums[:, 0], dim=-1)  # Eq. 10
        units = sums[:, 1] / clips[:, None, None]
        own = (units * real).sum(-1)  # Eq. 12
        other = ((units * real.sum(0)).sum(-1) - own) / (len(real) - 1)  # Eq. 13
        pride = 100 * (own - other).mean(1)  # Eq. 14, averaged over tuple sizes
        values = iter(pride.tolist())
        return float(pride @ clips / clips.sum()), [next(values) if was else None for was in drawn.tolist()]

    def map(self) -> list[tuple[float, float, int]]:
        """Some prototypes on their first two principal axes, each with its class."""
        points, classes = (torch.cat(parts)[:MAP_POINTS].cpu() for parts in zip(*self.sample, strict=True))
        points = normalize(points, dim=-1)
        left, values, _ = torch.linalg.svd(points - points.mean(0), full_matrices=False)
        flat = torch.nn.functional.pad(left * values, (0, 1))[:, :2]
        return [(round(x, 4), round(y, 4), c) for (x, y), c in zip(flat.tolist(), classes.tolist(), strict=True)]
