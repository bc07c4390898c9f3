"""The loss: cross-entropy and, optionally, the PRIDE loss (MORN's Eq. 15)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid, normalize

from morn.heads.models.base import Output

TEMPERATURE = 0.1
MOMENTUM = 0.9


def classification_loss(output: Output, labels: Tensor) -> Tensor:
    """The mean over queries."""
    terms = output.trained_on or ((1.0, output.logits),)
    return torch.stack(
        [weight * cross_entropy(logits.flatten(0, 1), labels.flatten()) for weight, logits in terms]
    ).sum()


class PrideLoss(nn.Module):
    """InfoNCE of each query's own-class prototype against running means of the base classes' prototypes.

    Its weight w is a sigmoid and costs -log w, so it settles near 1 / loss and cannot collapse to zero.
    The means move only in `update`, once a step, so they do not depend on how a step is divided.
    """

    means: Tensor
    seen: Tensor
    sums: Tensor
    counts: Tensor

    def __init__(self, classes: int, parts: int, width: int) -> None:
        super().__init__()
        self.weight_logit = nn.Parameter(torch.tensor(0.0))
        self.register_buffer("means", torch.zeros(classes, parts, width))
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.bool))
        self.register_buffer("sums", torch.zeros(classes, parts, width), persistent=False)
        self.register_buffer("counts", torch.zeros(classes), persistent=False)

    def forward(self, prototypes: Tensor, classes: Tensor) -> Tensor:
        """`prototypes [query, part, width]` of the base `classes [query]`."""
        self.sums.index_add_(0, classes, prototypes.detach())
        self.counts.index_add_(0, classes, torch.ones_like(classes, dtype=self.counts.dtype))
        cosines = torch.einsum("qpw,cpw->qcp", normalize(prototypes, dim=-1), normalize(self.means, dim=-1))
        logits = (cosines / TEMPERATURE).masked_fill(~self.seen[:, None], -1e4)
        each = cross_entropy(logits, classes[:, None].expand(-1, logits.shape[2]), reduction="none").mean(1)
        log_weight = logsigmoid(self.weight_logit)
        return ((log_weight.exp() * each - log_weight) * self.seen[classes]).mean()

    def update(self) -> None:
        drawn = self.counts > 0
        step = (drawn * torch.where(self.seen, 1 - MOMENTUM, 1.0))[:, None, None]
        self.means += step * (self.sums / self.counts.clamp_min(1)[:, None, None] - self.means)
        self.seen |= drawn
        self.sums.zero_()
        self.counts.zero_()
