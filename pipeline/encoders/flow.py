"""The kinds `flow` and `speeds`: which way things move, where and when. The decoding workers compute them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from morn.pipeline.encoders import optical_flow
from morn.pipeline.encoders.optical_flow import FIELD_SIDE
from morn.pipeline.features.encoder import Encoder
from morn.pipeline.features.flow import FLOW_SHAPE, SPEEDS_SHAPE, USUAL_STEPS, evening_out
from morn.pipeline.features.kinds import FlowSettings
from morn.pipeline.media.inputs import Framing, GrayPictures, Pictures, mark_new_frames

if TYPE_CHECKING:  # The decoding workers import this module, and do without torch.
    import torch

FRAME_COUNT = SPEEDS_SHAPE[0] + 1
STEP_COUNT, _, DIRECTION_COUNT = FLOW_SHAPE
DIRECTION_MASK = DIRECTION_COUNT - 1  # The count is a power of two, and a bitwise AND is faster than a remainder.
PICTURE_GRID = 3
ACTOR_GRID = 5
ACTOR_RADIUS = 1.5  # from the centre of motion to the outer cells' centres, in standard deviations


@dataclass(frozen=True)
class FlowMethod:
    version: str
    """Stores, runs and saved classifiers record it as `weights`, so the features of two methods never mix."""
    needs: Pictures
    estimate_flow: Callable[[np.ndarray], np.ndarray]
    actor_energy_floor: float
    """The share of their mean energy that all the actor's cells get, which keeps near-empty cells from deciding."""


DIS = FlowMethod(
    version="1",
    needs=Pictures(FRAME_COUNT, Framing(size=optical_flow.UNIT_SIDE, squash=True, filter="area")),
    estimate_flow=optical_flow.estimate_flow_dis,
    actor_energy_floor=0,
)
DIS_LK = FlowMethod(
    version="2",
    needs=GrayPictures(FRAME_COUNT, Framing(size=optical_flow.REFINED_SIDE, squash=True, filter="area")),
    estimate_flow=optical_flow.estimate_flow_dis_lk,
    actor_energy_floor=0.15,
)
METHODS = {"dis-lk": DIS_LK, "dis": DIS}


class FlowEncoder(Encoder):
    def __init__(self, settings: FlowSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        method = METHODS[settings.model]
        self.needs = method.needs
        self.weights = method.version
        self.shapes = {"flow": FLOW_SHAPE, "speeds": SPEEDS_SHAPE}
        self.worker_functions = {
            "flow": partial(describe_motion, model=settings.model),
            "speeds": partial(measure_speeds, model=settings.model),
        }


def describe_motion(frames: np.ndarray, model: str) -> np.ndarray:
    """Return `[step, cell, direction]`: the root of each step's share of motion energy, in each cell and direction.

    The first 3 x 3 cells divide the picture, and the other 5 x 5 follow what moves. Direction 0 is right, and
    direction 2 is down.
    """
    is_new = mark_new_frames(frames)
    if sum(is_new) == 1:
        return np.zeros(FLOW_SHAPE, np.float32)
    method = METHODS[model]
    energy, energy_by_direction = _compute_energy(method.estimate_flow(frames[is_new]))
    totals = energy.sum((1, 2))
    shares = _pool_cells(energy_by_direction, energy, method) * evening_out(totals, totals.mean())[:, None, None]
    return np.sqrt(np.tensordot(_compute_overlaps(STEP_COUNT, len(shares)), shares, 1))


def measure_speeds(frames: np.ndarray, model: str) -> np.ndarray:
    """Return `[pair, cell, direction]`: the root of the motion energy between each two frames, for a timeline."""
    method = METHODS[model]
    energy, energy_by_direction = _compute_energy(method.estimate_flow(frames))
    totals = energy.sum((1, 2))
    # A shot boundary in the block must not decide the actor's size.
    caps = np.minimum(totals, np.quantile(totals, USUAL_STEPS)) / (totals + 1e-12)
    return np.sqrt(_pool_cells(energy_by_direction, energy * caps[:, None, None], method))


def _compute_energy(flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared speed `[pair, row, column]`, and its split between the two nearest of a direction axis."""
    right, down = np.ascontiguousarray(np.moveaxis(flow, -1, 0))
    energy = right * right + down * down
    direction = np.arctan2(down, right).ravel() * np.float32(DIRECTION_COUNT / (2 * np.pi))
    lower = np.floor(direction)
    upper_energy = (direction - lower) * energy.ravel()
    lower_bin = lower.astype(np.intp) & DIRECTION_MASK
    offsets = np.arange(0, energy.size * DIRECTION_COUNT, DIRECTION_COUNT)
    by_direction = np.zeros(energy.size * DIRECTION_COUNT, np.float32)
    by_direction[offsets + lower_bin] = energy.ravel() - upper_energy
    by_direction[offsets + ((lower_bin + 1) & DIRECTION_MASK)] = upper_energy
    return energy, by_direction.reshape(*energy.shape, DIRECTION_COUNT)


def _pool_cells(energy_by_direction: np.ndarray, actor_energy: np.ndarray, method: FlowMethod) -> np.ndarray:
    """Return `[pair, cell, direction]`. `actor_energy [pair, row, column]` positions the cells that follow motion."""
    picture_weights = (_compute_overlaps(PICTURE_GRID, FIELD_SIDE) * (FIELD_SIDE / PICTURE_GRID))[None]
    picture_cells = _pool_separably(energy_by_direction, picture_weights, picture_weights)
    actor_cells = _pool_separably(energy_by_direction, *_compute_actor_weights(actor_energy))
    actor_cells += method.actor_energy_floor * actor_cells.mean((1, 2), keepdims=True)
    return np.concatenate([picture_cells, actor_cells], axis=1)


def _locate_actor(energy: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each pair's centre of motion, `[axis, pair]`, and the clip's standard deviation about those centres."""
    focus = energy.astype(np.float64) ** 2 + 1e-30
    profiles = np.stack([focus.sum(2), focus.sum(1)]) / focus.sum((1, 2))[:, None]  # [axis, pair, position]
    centres = profiles @ np.arange(FIELD_SIDE)
    variances = (profiles * (np.arange(FIELD_SIDE) - centres[..., None]) ** 2).sum(-1).mean(0)
    return centres, np.sqrt(np.average(variances, weights=energy.sum((1, 2)) + 1e-30) + 0.5)


def _compute_actor_weights(energy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's and column's weights `[pair, cell, position]` in soft cells about the centre of motion."""
    centres, deviation = _locate_actor(energy)
    offsets = (np.arange(FIELD_SIDE) - centres[..., None, None]) / deviation  # [axis, pair, 1, position]
    cell_centres = np.linspace(-ACTOR_RADIUS, ACTOR_RADIUS, ACTOR_GRID)[:, None]
    cell_width = ACTOR_RADIUS / (ACTOR_GRID - 1)
    distance = ((offsets - cell_centres) / cell_width) ** 2 / 2
    weights = np.exp(distance.min(2, keepdims=True) - distance)
    weights /= weights.sum(2, keepdims=True)
    row_weights, column_weights = np.where(weights > 1e-20, weights, 0).astype(np.float32)  # Subnormals are slow.
    return row_weights, column_weights


def _pool_separably(energy: np.ndarray, row_weights: np.ndarray, column_weights: np.ndarray) -> np.ndarray:
    """Return `[pair, cell, direction]`, with the cells in row-major order."""
    pair_count = len(energy)
    rows = row_weights @ energy.reshape(pair_count, FIELD_SIDE, -1)
    cells = column_weights[:, None] @ rows.reshape(pair_count, -1, FIELD_SIDE, DIRECTION_COUNT)
    return cells.reshape(pair_count, -1, DIRECTION_COUNT)


def _compute_overlaps(output_count: int, input_count: int) -> np.ndarray:
    """Return the weights `[output, input]` that average `input_count` equal parts of a span into `output_count`."""
    output_edges = np.linspace(0, input_count, output_count + 1, dtype=np.float32)
    covered = (output_edges[:, None] - np.arange(input_count, dtype=np.float32)).clip(0, 1)
    return np.diff(covered, axis=0) * (output_count / input_count)
