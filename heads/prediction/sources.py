"""Which examples are copies, or cuts of one recording. They must not vouch for each other."""

import numpy as np
import torch

from morn.pipeline import ClipFeatures
from morn.pipeline.matmul import linear

LEAST_CORRELATION = 0.7
NEARER = 0.5
_CLIPS_AT_ONCE = 32


def find_sources(clips: list[ClipFeatures], classes: np.ndarray) -> list[int]:
    """A number for each clip, shared by those of one class that come from one source.

    Two clips are joined if they have the same content or the same file, or if they show the same scene. A fixed
    camera shows one scene in every class, which then gives no class away, so the two must also be at most
    `NEARER` times as far apart as either is from any clip of another class.
    """
    same_class = classes[:, None] == classes
    distance = 1 - _best_correlations(clips)
    to_others = np.where(same_class, 1, distance).min(1)
    joined = (distance < 1 - LEAST_CORRELATION) & (distance < NEARER * np.minimum.outer(to_others, to_others))
    for identity in ([clip.signature for clip in clips], [clip.source.path for clip in clips]):
        numbers = np.unique_inverse(identity).inverse_indices
        joined |= numbers[:, None] == numbers
    return _components(joined & same_class)


def _components(joined: np.ndarray) -> list[int]:
    """Each clip takes its neighbours' lowest number, until none changes. scipy would take 0.3 s to import."""
    numbers = np.arange(len(joined))
    while (numbers != (lowest := np.where(joined, numbers, len(joined)).min(1))).any():
        numbers = lowest[lowest]
    return np.unique_inverse(numbers).inverse_indices.tolist()


def _best_correlations(clips: list[ClipFeatures]) -> np.ndarray:
    """`[clip, clip]`: the highest correlation between any thumbnail of one and any of the other."""
    shape = next((clip.arrays["thumbnails"].shape for clip in clips if "thumbnails" in clip.arrays), (1, 1))
    pictures = np.stack([clip.arrays.get("thumbnails", np.zeros(shape)) for clip in clips], dtype=np.float32)
    pictures = pictures.reshape(len(clips), shape[0], -1)
    pictures -= pictures.mean(-1, keepdims=True)
    pictures /= np.linalg.norm(pictures, axis=-1, keepdims=True) + 1e-2  # a blank picture is like none
    every, count = torch.from_numpy(pictures), shape[0]
    best = torch.zeros(len(clips), len(clips))
    for first in range(0, len(clips), _CLIPS_AT_ONCE):  # against the later clips alone, as the table is symmetric
        own = slice(first, first + _CLIPS_AT_ONCE)
        found = linear(every[own], every[first:].flatten(0, 1)).amax(1).unflatten(1, (-1, count)).amax(2)
        best[own, first:], best[first:, own] = found, found.T
    return best.numpy()
