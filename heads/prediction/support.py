"""A user's examples: any number of classes, with unequal shots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from morn.heads.models.episode import Features
from morn.pipeline import limits, match_key

BACKGROUND = "none"


def is_background(label: str) -> bool:
    return match_key(label) == BACKGROUND


@dataclass(frozen=True)
class Support:
    classes: list[str]
    """The background's examples, if there are any, stand among them as a class."""
    sizes: list[int]
    """Clips in each class; 0 for a class that has only a name."""
    features: Features
    """Float16, class after class."""
    text: Tensor | None
    """`[class, template, dim]`."""
    sources: list[int] | None = None
    """For each clip, a number that it shares with its copies, and with other cuts of its recording."""
    is_range: list[bool] | None = None
    """For each clip, whether the user gave it as a time range."""

    @cached_property
    def rows(self) -> Tensor:
        """`[class, shot]`: each class's clips, then -1."""
        sizes, places = torch.tensor(self.sizes)[:, None], torch.arange(max(1, *self.sizes))
        return torch.where(places < sizes, sizes.cumsum(0) - sizes + places, -1)

    @cached_property
    def members(self) -> list[list[int]]:
        """Each class's clips."""
        return [own[:size] for own, size in zip(self.rows.tolist(), self.sizes, strict=True)]

    @property
    def named(self) -> list[int]:
        """The places of the classes, less the background."""
        return [place for place, name in enumerate(self.classes) if not is_background(name)]

    @cached_property
    def source_numbers(self) -> list[int]:
        if self.sources is None:  # only copies can be told
            return self.features.frames.flatten(1).nan_to_num().unique(dim=0, return_inverse=True)[1].tolist()
        return self.sources

    def folds(self) -> Tensor:
        """`[class, shot]`: each clip's source, numbered from 0 within its class; then -1."""
        folds = torch.full_like(self.rows, -1)
        for own, rows in zip(folds, self.members, strict=True):
            number: dict[int, int] = {}
            own[: len(rows)] = torch.tensor([number.setdefault(self.source_numbers[row], len(number)) for row in rows])
        return folds

    def select(self, places: Sequence[int], members: Sequence[Sequence[int]] | None = None) -> Support:
        """Some of the classes; with `members`, only these clips of each."""
        members = members or [self.members[place] for place in places]
        rows = [row for own in members for row in own]
        return Support(
            [self.classes[place] for place in places],
            [len(own) for own in members],
            self.features if len(rows) == sum(self.sizes) else self.features.map(lambda array: array[rows]),
            None if self.text is None else self.text[list(places)],
            self.sources and [self.sources[row] for row in rows],
            self.is_range and [self.is_range[row] for row in rows],
        )


def check_size(sizes: list[int]) -> None:
    limits.check_range("The number of classes", len(sizes), 2, limits.WAY)
    limits.check_range("The number of support clips", sum(sizes), 0, limits.SUPPORT)
    limits.check_range(
        "The number of classes x the largest class's clips", len(sizes) * max(sizes), 0, 4 * limits.SUPPORT
    )
