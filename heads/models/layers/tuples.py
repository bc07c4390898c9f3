"""TRX's cross-attention (Perrett et al., 2021) without building a tuple. docs/heads.md derives it.

A tuple's projection is a sum of slots, one for each (position, frame). The tuples of a clip span only `rank`
dimensions, so a clip is held as `rank` vectors, and `basis [tuple, rank]` mixes them into its tuples.
Scores then need only the Gram matrices of those vectors, and so do distances, if the vectors are wide.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import torch
from torch import Tensor, nn

from morn.heads.models.episode import Embeddings, Episode
from morn.heads.models.layers.basic import Linear
from morn.pipeline.matmul import in_bfloat16, products

MAX_UNSHIFTED_SCORE = 30.0  # Sums of exp(score) then stay far inside float32's range.
LOG2_E = math.log2(math.e)


def scores_at_once(device: torch.device) -> int:
    """A CPU wants attention to stay in its cache. An accelerator wants few launches."""
    return 2**20 if device.type == "cpu" else 2**26


class TupleMap(nn.Module):
    """A linear map of every ordered tuple of `size` concatenated frames, in its compressed form."""

    basis: Tensor
    from_slots: Tensor

    def __init__(self, frames: int, size: int, dim: int, width: int) -> None:
        super().__init__()
        self.choices = frames - size + 1  # the frames that can stand at one position
        tuples = torch.tensor(list(combinations(range(frames), size)))
        slots = tuples + torch.arange(size) * (self.choices - 1)
        membership = torch.zeros(len(tuples), size * self.choices, dtype=torch.float64).scatter_(1, slots, 1)
        left, values, right = torch.linalg.svd(membership, full_matrices=False)
        rank = int((values > 1e-8).sum())
        self.register_buffer("basis", left[:, :rank].float().contiguous(), persistent=False)
        self.register_buffer("from_slots", (values[:rank, None] * right[:rank]).float(), persistent=False)
        self.positions = nn.ModuleList(Linear(dim, width, bias=position == 0) for position in range(size))
        for parameter in self.parameters():  # as one layer over the concatenation would start
            nn.init.uniform_(parameter, -((size * dim) ** -0.5), (size * dim) ** -0.5)

    @torch.no_grad()
    def start_as_mean(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                nn.init.eye_(parameter).div_(len(self.positions))
            else:
                parameter.zero_()

    def of_constant(self, frame: Tensor) -> Tensor:
        """`[width]`: what a tuple gains when `frame [dim]` is added to each of its frames."""
        return torch.stack([layer.get_parameter("weight") @ frame for layer in self.positions]).sum(0)

    def forward(self, frames: Tensor) -> Tensor:
        """`[clip, frame, dim]` to `[clip, rank, width]`, in at least float32."""
        slots = [layer(frames[:, n : n + self.choices].contiguous()) for n, layer in enumerate(self.positions)]
        with in_bfloat16(frames.device, False):
            return self.from_slots.expand(len(frames), -1, -1) @ torch.cat(slots, 1).to(self.from_slots.dtype)


@dataclass(frozen=True)
class KeyGrams:
    """What attention needs, for groups of queries that each meet one class's support clips."""

    keys: Tensor
    """`[group, shot * rank, query, rank]`."""
    query_gain: Tensor
    """`[group, query, tuple]`: LayerNorm's inverse deviations."""
    support_gain: Tensor
    """`[group, shot, tuple]`."""
    support_bias: Tensor
    """`[group, shot, tuple]`: the part of a score that LayerNorm's bias adds."""

    def split(self, groups: int) -> list[Self]:
        fields = (tensor.split(groups) for tensor in vars(self).values())
        return [type(self)(*parts) for parts in zip(*fields, strict=True)]


@dataclass(frozen=True)
class Grams(KeyGrams):
    """The same, with what distances need."""

    values: Tensor
    """`[group, shot * rank, query, rank]`."""
    support: Tensor
    """`[group, shot * rank, shot * rank]`: the support values with each other."""


class TupleAttention(nn.Module):
    """The module of one tuple size. Its entries among the embeddings end in that size."""

    def __init__(self, frames: int, size: int, dim: int, width: int) -> None:
        super().__init__()
        self.size, self.width = size, width
        self.key, self.value = TupleMap(frames, size, dim, width), TupleMap(frames, size, dim, width)
        self.norm = nn.LayerNorm(width)
        self.tuples, self.rank = self.key.basis.shape

    def named(self, entry: str) -> str:
        return f"{entry}{self.size}"

    def embed(self, frames: Tensor) -> Embeddings:
        keys, values, basis = self.key(frames), self.value(frames), self.key.basis
        with in_bfloat16(frames.device, False):  # the expansions subtract large terms
            keys = keys - keys.mean(-1, keepdim=True)
            variance = ((basis @ (keys @ keys.mT)) * basis).sum(-1) / self.width
            gain = (variance.clamp_min(0) + self.norm.eps).rsqrt()
            keys = keys * self.norm.weight
            entries = {
                "keys": keys,
                "values": values,
                "gain": gain,
                "bias": gain * ((keys @ self.norm.bias) @ basis.T) * self.width**-0.5,
                "energy": torch.linalg.vector_norm(values, dim=(1, 2)).square() / self.tuples,
                "centre": (basis.mean(0).expand(len(values), 1, -1) @ values)[:, 0],
            }
        return {self.named(name): tensor for name, tensor in entries.items()}

    def gather_keys(self, episode: Episode) -> KeyGrams:
        """Return the key Grams of a batch of episodes. A group is one way of one episode."""
        bias = episode.of_support(self.named("bias"))
        if episode.present is not None:
            bias = bias.masked_fill(~episode.present[..., None], -torch.inf)
        return KeyGrams(
            keys=self._multiply_with_queries(episode, "keys", episode.of_support(self.named("keys"))),
            query_gain=episode.of_query(self.named("gain")).repeat_interleave(episode.support.shape[1], 0),
            support_gain=episode.of_support(self.named("gain")).flatten(0, 1),
            support_bias=bias.flatten(0, 1),
        )

    def gather(self, episode: Episode) -> Grams:
        values = episode.of_support(self.named("values"))
        by_class = values.flatten(2, 3).flatten(0, 1)
        return Grams(
            **vars(self.gather_keys(episode)),
            values=self._multiply_with_queries(episode, "values", values),
            support=by_class @ by_class.mT,
        )

    def attend(self, grams: KeyGrams) -> Tensor:
        """Return `[group, shot * rank, query * tuple]`: each query tuple's prototype, as weights on support values.

        The query tuples are the last axis, which gives every product a long inner loop.
        """
        basis = self.key.basis
        groups, shots = grams.support_gain.shape[:2]
        with_query_tuples = self._expand_queries(grams.keys) * grams.query_gain.flatten(1)[:, None]
        with_query_tuples = with_query_tuples.view(groups * shots, self.rank, -1)
        support_tuples = grams.support_gain.flatten(0, 1)[..., None] * (basis * self.width**-0.5)
        bias = grams.support_bias.flatten(0, 1)[..., None]
        if basis.is_cpu and not self.training and self._bound_scores() <= MAX_UNSHIFTED_SCORE:
            # A softmax in one pass: its bias and its denominator are applied on the smaller side of the next product.
            exponentials = ((support_tuples * LOG2_E) @ with_query_tuples).exp2_()
            weights = ((bias.exp() * basis).mT @ exponentials).view(groups, shots * self.rank, -1)
            return weights * (self._express_constant().repeat(shots)[None] @ weights).reciprocal()
        scores = torch.baddbmm(bias, support_tuples, with_query_tuples)
        attention = scores.view(groups, shots * self.tuples, -1).softmax(1).view_as(scores)
        return (basis.T.expand(len(scores), -1, -1) @ attention).view(groups, shots * self.rank, -1)

    def measure_distances(self, episode: Episode, text: Tensor | None, share: float) -> Tensor:
        """Return `[episode, query, way]`: the tuples' mean squared distance to `share x visual + (1 - share) x text`.

        This builds the prototypes, which costs less than `compare` if the values are narrow.
        """
        values = episode.of_support(self.named("values"))
        if text is not None:  # Attention sums to 1, so adding the text to every support tuple adds it to the prototype.
            values = torch.lerp(self._express_constant()[:, None] * text[:, :, None, None], values, share)
        prototypes = self.attend(self.gather_keys(episode)).mT @ values.flatten(2, 3).flatten(0, 1)
        queries = self.key.basis.expand(episode.query.numel(), -1, -1) @ episode.of_query(self.named("values")).flatten(
            0, 1
        )
        differences = prototypes.view(*episode.classes.shape, episode.query.shape[1], -1)
        differences = differences.sub_(queries.view(len(episode), 1, episode.query.shape[1], -1))
        return torch.linalg.vector_norm(differences, dim=-1).square().mT / self.tuples

    def compare(self, grams: Grams, share: float) -> tuple[Tensor, Tensor]:
        """For query tuples q and prototypes p, return the mean of |share p|^2 - 2 share q.p, `[group, query]`, and the
        mean weights, `[group, query, shot * rank]`."""
        scores_per_group = grams.query_gain[0].numel() * grams.support_gain[0].numel()
        step = max(1, scores_at_once(grams.keys.device) // scores_per_group)
        parts = [self._compare(part, share) for part in grams.split(step)]
        return parts[0] if len(parts) == 1 else (torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts]))

    def _compare(self, grams: Grams, share: float) -> tuple[Tensor, Tensor]:
        weights = self.attend(grams)
        crossed = self._expand_queries(grams.values)
        terms = torch.baddbmm(crossed, grams.support, weights, beta=-2 * share, alpha=share**2) * weights
        by_query = (-1, self.tuples)
        return terms.sum(1).unflatten(1, by_query).mean(-1), weights.unflatten(2, by_query).mean(-1).mT

    def _multiply_with_queries(self, episode: Episode, entry: str, support: Tensor) -> Tensor:
        gram = products(support.flatten(1, 3), episode.of_query(self.named(entry)).flatten(1, 2))
        return gram.reshape(episode.classes.numel(), -1, episode.query.shape[1], self.rank)

    def _expand_queries(self, grams: Tensor) -> Tensor:
        """Turn `[group, row, query, rank]` into `[group, row, query * tuple]`."""
        return (grams.reshape(-1, self.rank) @ self.key.basis.T.contiguous()).view(*grams.shape[:2], -1)

    def _express_constant(self) -> Tensor:
        """Return the coordinates `[rank]` that `basis` maps to 1 in every tuple."""
        return self.key.basis.sum(0)

    def _bound_scores(self) -> float:
        """Return a bound on any score's magnitude, from LayerNorm's output having the length sqrt(width)."""
        max_gain = self.norm.weight.detach().abs().max().item()
        return max_gain**2 * self.width**0.5 + max_gain * self.norm.bias.detach().norm().item()
