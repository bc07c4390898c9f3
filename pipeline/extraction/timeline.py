"""A recording's features, in blocks of two seconds. Any span of it is made from those, with no decoding."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from morn.pipeline.features.flow import FLOW_SHAPE, PICTURE_CELLS, SPEEDS_SHAPE, STILL, USUAL_STEPS, evening_out
from morn.pipeline.features.kinds import find_kind
from morn.pipeline.media import previews
from morn.pipeline.media.jobs import Extent

BLOCK_SECONDS = 2.0
SAMPLES_IN_A_STEP = 6
IDLE = 0.01  # of a busy step's energy
TIME_AXES = ("frame", "step")


def blocks_of(start: float, end: float) -> range:
    first = math.floor(start / BLOCK_SECONDS)
    return range(first, max(first + 1, math.ceil(end / BLOCK_SECONDS)))


@dataclass(frozen=True)
class Timeline:
    """Each block was encoded as a clip of its own."""

    extent: Extent
    arrays: Mapping[str, np.ndarray]
    """`[block, ...]` of each kind, with NaN where a block lacks it. `speeds` stands for `flow`."""
    strips: Sequence[bytes]
    """Each block's preview."""
    first_block: int = 0
    concealed: bool = False

    @property
    def frames_a_second(self) -> float:
        return self.arrays["frames"].shape[1] / BLOCK_SECONDS

    def spans(self, starts: np.ndarray, ends: np.ndarray, kinds: Collection[str]) -> dict[str, np.ndarray]:
        """`[span, ...]` of each kind, as a clip from each start to its end would have them, or nearly."""
        return {kind: self._resample(kind, starts, ends) for kind in kinds}

    def preview(self, start: float, end: float) -> np.ndarray:
        places = self._moments(np.array([start]), np.array([end]), previews.FRAMES, previews.FRAMES)[0].tolist()
        blocks = {block: previews.from_strip(self.strips[block]) for block in {p // previews.FRAMES for p in places}}
        return np.stack([blocks[place // previews.FRAMES][place % previews.FRAMES] for place in places])

    def less_idle_ends(self, start: float, end: float) -> tuple[float, float]:
        """A span, without any time at its ends in which nothing moves. It keeps at least a quarter."""
        if "speeds" not in self.arrays:
            return start, end
        count = max(1, round((end - start) * SPEEDS_SHAPE[0] / BLOCK_SECONDS))
        steps = self._moments(np.array([start]), np.array([end]), count, SPEEDS_SHAPE[0])[0]
        speeds = self.arrays["speeds"].reshape(-1, *SPEEDS_SHAPE[1:])[steps, PICTURE_CELLS]
        totals = np.square(speeds, dtype=np.float32).sum((1, 2))
        moving = np.flatnonzero(totals > IDLE * np.quantile(totals, USUAL_STEPS) + STILL)
        if not len(moving) or 4 * (moving[-1] + 1 - moving[0]) < count:
            return start, end
        return start + (end - start) * int(moving[0]) / count, start + (end - start) * int(moving[-1] + 1) / count

    def _resample(self, kind: str, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        if kind == "flow":
            return self._flow(starts, ends)
        blocks = self.arrays[kind]
        if find_kind(kind).axes[0] not in TIME_AXES:  # the block at the span's middle
            return blocks[self._moments(starts, ends, 1, 1)[:, 0]]
        count = blocks.shape[1]
        return blocks.reshape(-1, *blocks.shape[2:])[self._moments(starts, ends, count, count)]

    def _flow(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """A clip's flow is evened out against the whole clip's energy, so it is made from the blocks' raw speeds."""
        steps = self._moments(starts, ends, FLOW_SHAPE[0] * SAMPLES_IN_A_STEP, SPEEDS_SHAPE[0])
        speeds = self.arrays["speeds"].reshape(-1, *SPEEDS_SHAPE[1:])[steps.min() : steps.max() + 1]
        energy, steps = np.square(speeds, dtype=np.float32), steps - steps.min()
        totals = energy[:, PICTURE_CELLS].sum((1, 2))[steps]
        mean = np.minimum(totals, np.quantile(totals, USUAL_STEPS, 1, keepdims=True)).mean(1, keepdims=True)
        weights = (evening_out(totals, mean) / SAMPLES_IN_A_STEP).astype(np.float32)
        bags, factors = (torch.from_numpy(own).view(-1, SAMPLES_IN_A_STEP) for own in (steps, weights))
        table = torch.from_numpy(energy).flatten(1)
        shares = torch.nn.functional.embedding_bag(bags, table, mode="sum", per_sample_weights=factors)
        return shares.sqrt_().view(-1, *FLOW_SHAPE).numpy()

    def _moments(self, starts: np.ndarray, ends: np.ndarray, count: int, in_a_block: int) -> np.ndarray:
        """`[span, count]`: the steps on show at evenly spread moments."""
        times = starts[:, None] + (ends - starts)[:, None] * (np.arange(count) + 0.5) / count
        places = (times / BLOCK_SECONDS - self.first_block) * in_a_block
        return places.astype(int).clip(0, in_a_block * len(self.strips) - 1)
