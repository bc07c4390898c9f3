"""What the flow encoder and a recording's timeline agree on."""

import numpy as np

FLOW_SHAPE = (12, 3 * 3 + 5 * 5, 8)  # step, cell, direction
SPEEDS_SHAPE = (24, *FLOW_SHAPE[1:])
PICTURE_CELLS = slice(3 * 3)
QUIET_STEP = 0.1  # a step with this share of the clip's mean energy counts half
STILL = 1e-4 * 36**2  # the energy of a step in which nothing moves, over a field of flow
USUAL_STEPS = 0.85  # the share of a span's steps that are surely no cut


def evening_out(totals: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The factors under which fast and slow steps count alike, so that a path's shape matters and not its pace."""
    return 1 / (totals + QUIET_STEP * mean + STILL)
