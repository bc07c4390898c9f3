"""Events in recordings, and how well they match a list of the true ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from morn.pipeline import Source
from morn.pipeline.records import Record

LEAST_OVERLAP = 0.5


@dataclass(frozen=True)
class Event:
    """A span of a recording.

    Attributes:
        path: The recording.
        start: In seconds.
        end: In seconds.
        label: Its class, or None for a moment that a search found.
        score: Higher is surer. For an event it lies between 0 and 1.
    """

    path: str
    start: float
    end: float
    label: str | None
    score: float
    source: Source = field(default=Source(""), repr=False, compare=False)

    def summary(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "source" and value is not None}

    def overlap(self, other: Event) -> float:
        """The intersection of their times over the union."""
        shared = min(self.end, other.end) - max(self.start, other.start)
        return max(0, shared) / (max(self.end, other.end) - min(self.start, other.start))


class EventScores(Record):
    """Precision, recall and F1 are from 0 to 1."""

    precision: float
    recall: float
    f1: float
    found: int
    listed: int
    matched: int

    @classmethod
    def of(cls, found: Sequence[Event], listed: Sequence[Event]) -> EventScores:
        """Surest first, each found event takes the listed one of its class that it overlaps most, if that is enough."""
        unmatched: dict[tuple[str, str | None], list[Event]] = defaultdict(list)
        for event in listed:
            unmatched[event.path, event.label].append(event)
        matched = 0
        for event in sorted(found, key=lambda event: -event.score):
            own = unmatched[event.path, event.label]
            if own and event.overlap(best := max(own, key=event.overlap)) >= LEAST_OVERLAP:
                own.remove(best)
                matched += 1
        return cls(
            precision=matched / max(1, len(found)),
            recall=matched / max(1, len(listed)),
            f1=2 * matched / max(1, len(found) + len(listed)),
            found=len(found),
            listed=len(listed),
            matched=matched,
        )


class EventEvaluation(Record):
    events: EventScores
    per_class: dict[str, EventScores]
    recordings: int
    seconds: float

    def summary(self) -> dict[str, Any]:
        return self.model_dump()
