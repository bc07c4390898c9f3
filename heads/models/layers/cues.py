"""Scores that can be checked on the support set itself, and the weights that the check gives them.

A kernel here is `[..., clip, support]`: each clip's similarity to each support clip.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_LEAST_SPREAD = 1e-3  # keeps a kernel under which all support clips look alike from being blown up
_LARGEST_BATCHED = 128
_NEWTON_STEPS = 4
_DAMPING = 2.5


def spread(kernel: Tensor) -> Tensor:
    """The support clips' variance in the kernel's feature space, mean |x|^2 - |mean x|^2, as `[..., 1, 1]`."""
    variance = kernel.diagonal(dim1=-2, dim2=-1).mean(-1) - kernel.mean((-2, -1))
    return variance.clamp_min(0)[..., None, None] + _LEAST_SPREAD


@dataclass(frozen=True)
class Ridge:
    """Kernel ridge regression to one-hot labels, less its intercept, for each `[episode, cue]`.

    The kernel is that of features which are centred on the support's mean and scaled to unit variance. For n support
    clips with that kernel K, centred labels Y and shrinkage s, let G be the inverse of K + s I on the vectors that
    sum to zero. Then:

        the dual weights are                A = G Y
        a query with the kernel row k gets  k A
        support clip i, left out, gets      Y_i n / (n - 1) - A_i / G_ii

    The last is the usual closed form of leave-one-out, with the labels centred on the other n - 1 clips.
    """

    centre: Tensor
    """`[episode, cue, 1, support]`: the support's mean row of the kernel."""
    dual_weights: Tensor
    """`[episode, cue, support, way]`, for rows that are centred and not yet scaled."""
    left_out: Tensor
    """`[episode, cue, support, way]`."""

    @classmethod
    def fit(cls, kernel: Tensor, labels: Tensor, shrinkage: Tensor) -> Ridge:
        """From `kernel [episode, cue, support, support]`, `labels [support, way]` and `shrinkage [cue]`."""
        n, shrinkage, centre = len(labels), shrinkage[:, None, None], kernel.mean(-2, keepdim=True)
        centred = _centre(kernel, centre)
        variance = spread(centred)

        # The constant vector is an eigenvector of K + s I. Adding 1 / n everywhere lifts its eigenvalue to 1 + s, which
        # keeps the matrix well conditioned, and its share of the inverse is then taken out.
        lifted = centred / variance + (shrinkage * torch.eye(n, device=kernel.device) + 1 / n)
        inverse = _invert(lifted) - 1 / (n * (1 + shrinkage))

        centred_labels = labels - labels.mean(0)
        dual_weights = inverse @ centred_labels
        left_out_residuals = dual_weights / inverse.diagonal(dim1=-2, dim2=-1).clamp_min(1e-6)[..., None]
        return cls(centre, dual_weights / variance, centred_labels * n / max(n - 1, 1) - left_out_residuals)

    def scores(self, kernel: Tensor) -> Tensor:
        """`[episode, cue, query, way]`, from `[episode, cue, query, support]`."""
        return _centre(kernel, self.centre) @ self.dual_weights


def _centre(kernel: Tensor, centre: Tensor) -> Tensor:
    kernel = kernel - centre
    return kernel - kernel.mean(-1, keepdim=True)


def _invert(matrices: Tensor) -> Tensor:
    """Large ones go one at a time, since torch's batched LU crashes on a CPU once its threads have been set.

    Cholesky would not serve: a kernel of best matches is indefinite for hundreds of clips.
    """
    if matrices.shape[-1] <= _LARGEST_BATCHED:
        return torch.linalg.inv_ex(matrices).inverse
    return torch.stack([torch.linalg.inv_ex(matrix).inverse for matrix in matrices.flatten(0, -3)]).view_as(matrices)


def weigh(scores: Tensor, labels: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """The cues' most probable weights w, `[episode, cue]`, given `scores [episode, support, way, cue]`.

    Newton's method maximises a softmax likelihood of the support's labels under a Gaussian prior, whose `mean` is
    `[episode, cue]`:

        sum_i log softmax(scores_i w)[label_i] - sum_c (w_c - mean_c)^2 / (2 deviation_c^2)
    """
    weights, precision = mean, deviation**-2
    for _ in range(_NEWTON_STEPS):
        probabilities = (scores.flatten(1, 2) @ weights[..., None]).view(*scores.shape[:3], 1).softmax(2)
        above_expected = scores - (probabilities * scores).sum(2, keepdim=True)
        gradient = (above_expected * labels[..., None]).sum((1, 2)) - (weights - mean) * precision
        covariance = (probabilities * above_expected).flatten(1, 2).mT @ above_expected.flatten(1, 2)
        step = torch.linalg.solve_ex(covariance + precision.diag(), gradient).result
        # Newton's decrement for each clip says how far the step leaves the region where it can be trusted.
        decrement = (step * gradient).sum(-1, keepdim=True) / len(labels)
        weights = weights + step * (1 + _DAMPING * decrement).rsqrt()
    return weights
