"""From the verdicts on overlapping windows to events. docs/prediction.md has the method."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import torch

from morn.heads.prediction.cuts import shot_edges
from morn.heads.prediction.verdicts import Labeller, Verdicts
from morn.heads.prediction.windows import Windows
from morn.pipeline import Timeline

LENGTH_RATIO, MOST_LENGTHS = 2**0.5, 8
SHORTEST = 0.5  # seconds, or two of a timeline's frames
GOES_ON, NEAR_MISS = -0.5, -2.0  # margins. An event must also reach 0 somewhere
LEAST_SHARE = 0.8
GAP, SCRAP = 0.5, 0.4  # as shares of a window


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    place: int
    """Of its class."""
    score: float
    margin: float
    shot: int


def window_lengths(seconds: Sequence[float]) -> list[float]:
    """For classes whose examples are typically so long."""
    shortest, longest = max(SHORTEST, min(seconds)), max(SHORTEST, max(seconds)) * LENGTH_RATIO
    count = min(MOST_LENGTHS, 1 + round(math.log(longest / shortest, LENGTH_RATIO)))
    return np.geomspace(shortest, longest, count).tolist()


def judge_windows(
    labeller: Labeller, timeline: Timeline, windows: Windows, threshold: float | None, for_events: bool = False
) -> Verdicts:
    pieces = [
        labeller.verdicts(labeller.model.spans(timeline, *own), threshold, for_events) for own in windows.pieces()
    ]
    return Verdicts(torch.cat([own.probabilities for own in pieces]), torch.cat([own.margins for own in pieces]))


def find_spans(
    labeller: Labeller, timeline: Timeline, seconds: Sequence[float], window: float | None, threshold: float | None
) -> tuple[list[Span], list[Span]]:
    """The events, and the near misses between them. `seconds` are the typical lengths of each class's examples."""
    edges, lengths = shot_edges(timeline), [window] if window else window_lengths(seconds)
    windows = Windows.sliding(edges, lengths)
    verdicts = judge_windows(labeller, timeline, windows, threshold, for_events=True)
    margins, shots = verdicts.margins.numpy(), np.searchsorted(edges, (windows.starts + windows.ends) / 2)
    columns = (windows.starts, windows.ends, verdicts.best.numpy(), verdicts.scores.numpy(), margins, shots)
    # A part of one action can look like the whole of a shorter one. So no class takes windows far below its length.
    least = np.minimum(window or np.array(seconds)[verdicts.best] * LEAST_SHARE, np.diff(edges)[shots - 1])
    fits = windows.lengths >= least - 1e-6

    def best_spans(leads: np.ndarray) -> list[Span]:
        """By the root of its length, a long window beats the same time in pieces only if it matches better."""
        chosen = windows.best_apart(leads * np.sqrt(windows.lengths) * fits)
        spans = _join([Span(*own) for own in zip(*(column[chosen].tolist() for column in columns), strict=True)])
        spans = [span for span in spans if span.end - span.start >= SCRAP * min(*lengths, edges[-1])]
        return [Span(*timeline.less_idle_ends(span.start, span.end), *astuple(span)[2:]) for span in spans]

    events = [span for span in best_spans(margins - (GOES_ON if threshold is None else 0)) if span.margin >= 0]
    starts, ends = (np.array([getattr(event, side) for event in events]) for side in ("start", "end"))
    is_free = np.searchsorted(starts, windows.ends - 1e-6) == np.searchsorted(ends, windows.starts + 1e-6)
    return events, best_spans((margins - NEAR_MISS) * is_free)


def _join(spans: list[Span]) -> list[Span]:
    """Neighbours of one class in one shot become one, which is as sure as its surest part."""
    joined: list[Span] = []
    for span in spans:
        last = joined[-1] if joined else None
        if (
            last
            and (last.place, last.shot) == (span.place, span.shot)
            and span.start - last.end <= GAP * (span.end - span.start)
        ):
            surest = max(last.score, span.score), max(last.margin, span.margin)
            joined[-1] = Span(last.start, span.end, span.place, *surest, span.shot)
        else:
            joined.append(span)
    return joined
