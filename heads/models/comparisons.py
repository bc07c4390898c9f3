"""The classic few-shot learners that HAVE-Net's supplement compares with, on clip-level features."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from morn.heads.models.base import Dims, Output, Prototypes, pick_way, queries_for_pairs
from morn.heads.models.clip_level import ClipLevelHead, ClipLevelSettings
from morn.heads.models.episode import Embeddings, Episode, Features
from morn.heads.models.layers.basic import Mlp

HIDDEN = 256


class Embedded(ClipLevelHead):
    """Adds a learned residual to the clip's vector, and a learned scale for the logits."""

    def __init__(self, settings: ClipLevelSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        self.residual = Mlp(self.width, HIDDEN, self.width, zero_init=True)
        self.log_scale = nn.Parameter(torch.tensor(math.log(10.0)))

    def embed(self, clips: Features) -> Embeddings:
        vector = super().embed(clips)["vector"]
        return {"vector": vector + self.residual(vector)}


class ProtoNet(Embedded):
    """Prototypical networks (Snell et al., 2017): squared distance to each class's mean."""

    def forward(self, episode: Episode) -> Output:
        means = episode.class_means("vector")
        closeness = 2 * episode.of_query("vector") @ means.mT - means.square().sum(-1)[:, None]

        def prototypes(ways: Tensor) -> Prototypes:
            chosen = pick_way(means[:, None, :, None], ways)
            return Prototypes(chosen, chosen, self.offset())

        return Output(closeness * self.log_scale.exp() / self.width, prototypes=prototypes)


class MatchingNet(Embedded):
    """Matching networks (Vinyals et al., 2016): cosine attention over the support clips, by class."""

    def forward(self, episode: Episode) -> Output:
        query, support = (
            normalize(episode.of_query("vector"), dim=-1),
            normalize(episode.of_support("vector"), dim=-1),
        )
        cosines = torch.einsum("eqd,ewsd->eqws", query, support)
        return Output((cosines * self.log_scale.exp() + episode.shot_weights().log()).logsumexp(-1))


class RelationNet(Embedded):
    """Relation networks (Sung et al., 2018): an MLP scores a query against each class's mean.

    It is given their product and squared difference, which carry over to new classes.
    """

    def __init__(self, settings: ClipLevelSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        self.relation = Mlp(2 * self.width, 64, 1)

    def queries_at_once(self, support_clips: int, device: torch.device) -> int:
        return queries_for_pairs(2**12, support_clips, device)

    def forward(self, episode: Episode) -> Output:
        query, means = episode.of_query("vector")[:, :, None], episode.class_means("vector")[:, None]
        scores = self.relation(torch.cat([query * means, (query - means).square()], -1))
        return Output(scores[..., 0] * self.log_scale.exp() / 10)


class Maml(ClipLevelHead):
    """MAML (Finn et al., 2017), second order, on a two-layer network.

    The output layer starts at zero, so that the order of the classes does not matter.
    """

    STEPS = 5

    def __init__(self, settings: ClipLevelSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        self.first = nn.Parameter(torch.randn(self.width, HIDDEN // 2) * self.width**-0.5)
        self.log_rate = nn.Parameter(torch.tensor(math.log(0.2)))

    def queries_at_once(self, support_clips: int, device: torch.device) -> int:
        return queries_for_pairs(2**12, support_clips, device)

    def forward(self, episode: Episode) -> Output:
        support, query = episode.of_support("vector").flatten(1, 2), episode.of_query("vector")
        weights = episode.shot_weights()
        targets = torch.block_diag(*weights[:, :, None]) / len(weights)
        # The first layer's gradient is support^T x (the gradient at its outputs), so only outputs are updated.
        clips = torch.cat([support, query], 1)
        hidden, gram = clips @ self.first, clips @ support.mT / self.width**0.5
        last = hidden.new_zeros(len(episode), hidden.shape[-1], len(weights))

        def loss(hidden: Tensor, last: Tensor) -> Tensor:
            return -((hidden.tanh() @ last).log_softmax(-1) * targets).sum()

        for _ in range(self.STEPS):
            by_hidden, by_last = torch.func.grad(loss, (0, 1))(hidden[:, : len(targets)], last)
            hidden, last = (
                hidden - self.log_rate.exp() * gram @ by_hidden,
                last - self.log_rate.exp() * by_last,
            )
        return Output(hidden[:, len(targets) :].tanh() @ last)
