"""What there is to write."""

from collections.abc import Sequence
from dataclasses import dataclass

from morn.heads.results.events import Event
from morn.heads.results.predictions import Prediction
from morn.pipeline import Source, given

type Finding = Event | Prediction


@dataclass(frozen=True)
class Example:
    source: Source
    label: str
    taken_for: str | None
    """Another class, where the other examples would give it that."""


@dataclass(frozen=True)
class Findings:
    classes: Sequence[str]
    inputs: Sequence[given.Input]
    found: Sequence[Finding]
    near_misses: Sequence[Event]
    examples: Sequence[Example]
    timed: bool
    """Whether they are spans of recordings, and not whole clips."""

    def labelled_spans(self) -> dict[str, list[Event]]:
        """By the file of each input."""
        spans: dict[str, list[Event]] = {clip.source.path: [] for clip in self.inputs}
        for own in self.found:
            if own.label is not None:
                spans[own.source.path].append(Event(own.path, own.start or 0, own.end or 0, own.label, own.score))
        return spans
