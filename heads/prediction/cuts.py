"""Where a recording changes scene. A window across a cut looks like a great deal of motion, and like no real clip."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn.functional import normalize

from morn.pipeline import Timeline

SIDE_SECONDS, USUAL_SECONDS = 1, 3
LEAST_CHANGE, TIMES_THE_USUAL = 0.05, 1.5


def shot_edges(timeline: Timeline) -> list[float]:
    return [0, *find_cuts(timeline).tolist(), timeline.extent.seconds]


def find_cuts(timeline: Timeline) -> np.ndarray:
    """The times at which no frame of the second before is like any of the second after."""
    frames = normalize(torch.from_numpy(timeline.arrays["frames"]).flatten(0, 1).float(), dim=-1)
    rate = timeline.frames_a_second
    side = max(2, round(SIDE_SECONDS * rate))
    if len(frames) < 4 * side:
        return np.zeros(0)
    # `apart[lag - 1, n]` is the distance between frames n and n + lag.
    apart = np.full((2 * side + 1, len(frames) + 2 * side), np.inf)
    for lag in range(1, 2 * side + 2):
        apart[lag - 1, side : side + len(frames) - lag] = 1 - torch.linalg.vecdot(frames[:-lag], frames[lag:]).numpy()

    def change(skipped: int) -> np.ndarray:
        """After each frame but the last. Skipping the frames next to that place sees past a cross-fade."""
        sides = range(skipped, skipped + side)
        return np.min([apart[a + b, side - a :][: len(frames) - 1] for a in sides for b in sides], 0)

    changes = np.nan_to_num((change(0) + change(1)) / 2, posinf=0)
    usual = np.median(_around(apart[0, side:][: len(changes)], round(USUAL_SECONDS * rate)), 1)
    is_peak = _around(changes, side - 1).argmax(1) == side - 1
    times = (1 + np.flatnonzero(is_peak & (changes > np.maximum(LEAST_CHANGE, TIMES_THE_USUAL * usual)))) / rate
    return times[(times > SIDE_SECONDS / 2) & (times < timeline.extent.seconds - SIDE_SECONDS / 2)]


def _around(values: np.ndarray, reach: int) -> np.ndarray:
    return sliding_window_view(np.pad(values, reach, "reflect"), 2 * reach + 1)
