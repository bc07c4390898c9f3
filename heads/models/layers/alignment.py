"""Ordered temporal alignment (OTAM; Cao et al., 2020), for many pairs of clips at once."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from morn.pipeline.matmul import products


def aligned_distance(cosines: Tensor, smoothing: float) -> Tensor:
    """The soft length of the best path, both ways, from `cosines [step, other clip's step, ...]`."""
    likeness = ((cosines - 1) / smoothing).exp()
    return -smoothing * (_log_paths(likeness) + _log_paths(likeness.transpose(0, 1)))


def _log_paths(likeness: Tensor) -> Tensor:
    """The paper's recurrence, on a matrix D of distances whose columns are padded by one of zeros at each end:

        g(i, j) = D(i, j) + softmin(g(i - 1, j - 1), g(i, j - 1))    and also g(i - 1, j), in the padding

    With E = exp(-g / smoothing), a soft minimum is a sum, so a whole column is one step. Each column is scaled to
    sum to 1, and the logs of the scales add up. `likeness` is exp(-D / smoothing), as `[column, row, ...]`.
    """
    column, log_scale = torch.ones_like(likeness[0]), torch.zeros_like(likeness[0, 0])
    row_above = (0, 0) * (column.ndim - 1) + (1, -1)
    for own in likeness:
        column = own * (column + pad(column, row_above))
        total = column.sum(0)
        column, log_scale = column / total, log_scale + total.log()
    # Every row enters the last padding in two ways, straight and diagonally, except the last row.
    return log_scale + (2 - column[-1]).log()


def aligned_distances(rows: Tensor, columns: Tensor, smoothing: float) -> Tensor:
    """`[episode, row, column]`, between clips `[episode, clip, step, dim]` whose steps are unit vectors."""
    steps = rows.shape[2]
    cosines = products(rows.transpose(1, 2).flatten(1, 2), columns.transpose(1, 2).flatten(1, 2))
    cosines = cosines.view(len(rows), steps, rows.shape[1], steps, columns.shape[1])
    return aligned_distance(cosines.permute(1, 3, 0, 2, 4).contiguous(), smoothing)
