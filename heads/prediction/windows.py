"""Windows over a recording, and the choice among those that overlap."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from morn.pipeline import limits

STEPS_IN_A_WINDOW = 6
AT_ONCE = 1024


@dataclass(frozen=True)
class Windows:
    """In seconds, and in the order of their ends."""

    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def consecutive(cls, seconds: float, length: float) -> Windows:
        """A remainder of under half a window joins the last."""
        count = max(1, math.floor(seconds / length + 0.5))
        limits.check_range("The number of windows", count, 1, limits.WINDOWS)
        edges = np.append(np.arange(count) * length, seconds).round(6)
        return cls(edges[:-1], edges[1:])

    @classmethod
    def sliding(cls, edges: Sequence[float], lengths: Sequence[float], whole_up_to: float = 0) -> Windows:
        """Each length is spread evenly over each shot, from one of `edges` to the next. A short shot is one window."""
        runs = [
            (start, end - length, length, 1 + math.ceil((end - start - length) / length * STEPS_IN_A_WINDOW))
            for start, end in pairwise(edges)
            for length in sorted({end - start if end - start <= max(own, whole_up_to) else own for own in lengths})
        ]
        limits.check_range("The number of windows", sum(count for *_, count in runs), 1, limits.WINDOWS)
        starts = np.concatenate([np.linspace(first, last, count) for first, last, _, count in runs])
        ends = starts + np.concatenate([np.full(count, length) for *_, length, count in runs])
        order = np.argsort(ends, kind="stable")
        return cls(starts[order], ends[order])

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def pieces(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for first in range(0, len(self.ends), AT_ONCE):
            yield self.starts[first : first + AT_ONCE], self.ends[first : first + AT_ONCE]

    def run_through(self, window: int, among: np.ndarray) -> tuple[float, float]:
        """The span that the windows of the mask `among` cover with no gap, on both sides of one of them."""
        order = np.argsort(self.starts[among], kind="stable")
        starts, reach = self.starts[among][order], np.maximum.accumulate(self.ends[among][order])
        runs = np.append(0, starts[1:] >= reach[:-1]).cumsum()
        own = runs == runs[np.searchsorted(starts, self.starts[window])]
        return float(starts[own][0]), float(reach[own][-1])

    def best_apart(self, gains: np.ndarray) -> list[int]:
        """The windows that do not overlap and have the highest total gain, in order: weighted interval scheduling."""
        gainful = np.flatnonzero(gains > 0)
        before = np.searchsorted(self.ends[gainful], self.starts[gainful] + 1e-6).tolist()
        best = [0.0]  # of the first so many
        for gain, earlier in zip(gains[gainful].tolist(), before, strict=True):
            best.append(max(best[-1], best[earlier] + gain))
        chosen, count = [], len(gainful)
        while count:
            if best[count] > best[count - 1]:
                chosen.append(int(gainful[count - 1]))
                count = before[count - 1]
            else:
                count -= 1
        return chosen[::-1]


def check_window(window: float | None) -> None:
    if window is not None:
        limits.check_range("The window", window, 0.01, 86_400)
