"""The tensors that reach a model. None of them holds a query's label."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from morn.pipeline.matmul import products

type Embeddings = dict[str, Tensor]
"""What a head's `embed` makes of some clips. Every tensor's first axis is the clip."""


@dataclass(frozen=True)
class Features:
    """Clips as the encoders saw them. `clips[kind]` is `[clip, ...]`, and `clips.frames` is `clips["frames"]`.

    Args:
        arrays: A float32 tensor for each kind. A clip that lacks a modality has NaN there.
    """

    arrays: dict[str, Tensor]

    def __getitem__(self, kind: str) -> Tensor:
        return self.arrays[kind]

    @property
    def frames(self) -> Tensor:
        """`[clip, frame, dim]`."""
        return self.arrays["frames"]

    @property
    def patches(self) -> Tensor:
        """`[clip, frame, patch, dim]`."""
        return self.arrays["patches"]

    @property
    def audio(self) -> Tensor:
        """`[clip, dim]`."""
        return self.arrays["audio"]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def rows(self, which: slice) -> Features:
        return self.map(lambda array: array[which])

    def split(self, size: int) -> list[Features]:
        return [self.rows(slice(first, first + size)) for first in range(0, len(self), size)]

    def map(self, change: Callable[[Tensor], Tensor]) -> Features:
        return Features({name: change(array) for name, array in self.arrays.items()})


@dataclass(frozen=True)
class Prompts:
    """Text features `[class, template, dim]`, and each class's normalised mean of normalised templates."""

    each: Tensor
    mean: Tensor

    @classmethod
    def of(cls, text: Tensor) -> Prompts:
        return cls(text, normalize(normalize(text, dim=-1).mean(1), dim=-1))


@dataclass(frozen=True)
class Episode:
    """A batch of episodes, as indices into embedded clips.

    Args:
        clips: What the head's `embed` returned.
        support: `[episode, way, shot]`.
        query: `[episode, query]`.
        classes: `[episode, way]`: rows of `prompts`.
        prompts: The classes' text features.
        template: `[episode]`: the template drawn for each episode. Prediction draws none.
        present: `[way, shot]`, where classes have unequal shots: which places in `support` hold a clip.
        known: What `Head.precompute` worked out, each `[episode, query, ...]`.
        memory: Where one support set meets queries again and again, what `once` has worked out.
    """

    clips: Embeddings
    support: Tensor
    query: Tensor
    classes: Tensor
    prompts: Prompts | None = None
    template: Tensor | None = None
    present: Tensor | None = None
    known: dict[str, Tensor] = field(default_factory=dict)
    memory: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        fits = self.support.ndim == 3 and self.query.ndim == 2 and len(self.query) == len(self.support)
        fits = fits and self.classes.shape == self.support.shape[:2]
        if not fits or (self.present is not None and self.present.shape != self.support.shape[1:]):
            raise ValueError(
                "Expected support [episode, way, shot], query [episode, query], classes [episode, way] and "
                f"present [way, shot]; got {self.support.shape}, {self.query.shape} and {self.classes.shape}."
            )

    def __len__(self) -> int:
        return len(self.support)

    def part(self, episodes: slice, queries: slice = slice(None)) -> Episode:
        return replace(
            self,
            support=self.support[episodes],
            query=self.query[episodes, queries],
            classes=self.classes[episodes],
            template=None if self.template is None else self.template[episodes],
            known={name: tensor[episodes, queries] for name, tensor in self.known.items()},
        )

    def iter_pieces(self, queries_in_piece: int) -> Iterator[tuple[slice, slice]]:
        """Yield arguments for `part` that cover every query: whole episodes if they fit, else parts of one."""
        episode_count, query_count = self.query.shape
        episodes_in_piece = max(1, queries_in_piece // query_count)
        for first_episode in range(0, episode_count, episodes_in_piece):
            for first_query in range(0, query_count, queries_in_piece):
                episodes = slice(first_episode, first_episode + episodes_in_piece)
                yield episodes, slice(first_query, first_query + queries_in_piece)

    def select_ways(self, ways: Tensor) -> Episode:
        """Return each query as an episode of its own, whose one class is its entry in `ways [episode, query]`."""
        support, classes = (select_way_per_query(per_way, ways) for per_way in (self.support, self.classes))
        return Episode(self.clips, support, self.query.reshape(-1, 1), classes, present=self.present)

    def for_each_query(self, by_episode: Tensor) -> Tensor:
        """`[episode, ...]` as `[episode, query, ...]`, which `known` takes. Nothing is copied."""
        return by_episode[:, None].expand(*self.query.shape, *by_episode.shape[1:])

    def once[T](self, name: str, work: Callable[[], T]) -> T:
        """The result of work that depends on the support set alone. Prediction keeps it for all later queries.

        Args:
            name: What to keep it under.
            work: Computes it.
        """
        if self.memory is None:
            return work()
        if name not in self.memory:
            self.memory[name] = work()
        return self.memory[name]

    def of_support(self, name: str) -> Tensor:
        """The support clips' embeddings, `[episode, way, shot, ...]`.

        Args:
            name: One of the tensors that `embed` returned.
        """
        return rows_of(self.clips[name], self.support)

    def of_query(self, name: str) -> Tensor:
        """The queries' embeddings, `[episode, query, ...]`.

        Args:
            name: One of the tensors that `embed` returned.
        """
        return rows_of(self.clips[name], self.query)

    def shot_weights(self) -> Tensor:
        """`[way, shot]`: weights that average over each class's clips."""
        present = self.support.new_ones(self.support.shape[1:]) if self.present is None else self.present
        return present / present.sum(1, keepdim=True).clamp_min(1)

    def class_means(self, name: str) -> Tensor:
        """Each class's mean support embedding, `[episode, way, ...]`.

        Args:
            name: A `[clip, ...]` tensor that `embed` returned.
        """
        table, shown = self.clips[name], self.support.flatten(0, 1)
        if table.requires_grad:  # On CUDA, the backward pass of embedding_bag reads a count back to the host.
            return torch.einsum("ws,ews...->ew...", self.shot_weights().to(table.dtype), self.of_support(name))
        weights = self.shot_weights().to(table.dtype).repeat(len(self), 1)
        means = embedding_bag(shown, table.flatten(1), mode="sum", per_sample_weights=weights)  # it copies no clip
        return means.view(*self.classes.shape, *table.shape[1:])

    def unpadded(self) -> tuple[Tensor, Tensor, Tensor]:
        """The support clips in one row: one-hot `labels [support, way]`, each one's share of its class `[support]`,
        and the clips `[episode, support]`."""
        ways, shots = self.support.shape[1:]
        shown = slice(None) if self.present is None else self.present.flatten()
        way_of = torch.arange(ways, device=self.support.device).repeat_interleave(shots)[shown]
        labels = torch.eye(ways, device=way_of.device)[way_of]
        return labels, self.shot_weights().flatten()[shown], self.support.flatten(1)[:, shown]

    def dots(self, name: str, rows: Tensor, columns: Tensor, other: str | None = None) -> Tensor:
        """`[episode, row, column]`: the products of some clips' vectors `name` with others' `other`, or `name`."""
        return products(rows_of(self.clips[name], rows), rows_of(self.clips[other or name], columns))

    def along_prompts(self, name: str, clips: Tensor) -> Tensor:
        """`[episode, clip, ..., way]`: the products of some clips' vectors `name` with the episode's prompts.

        The prompts are centred, and all given their mean length, so names that say nothing stay short.
        """
        vectors, text = self.clips[name], self.text()
        text = text - text.mean(1, keepdim=True)
        length = torch.linalg.vector_norm(text, dim=-1)[:, None].clamp_min(1e-6)
        assert self.prompts is not None
        if len(vectors) * len(every := self.prompts.mean) > clips.numel() * text.shape[1]:
            along = rows_of(vectors, clips).flatten(1, -2) @ text.mT
        else:  # the same clips meet the same prompts again and again
            with_every = rows_of(vectors @ (every - every.mean(0)).T, clips).flatten(1, -2)
            along = with_every.take_along_dim(self.classes[:, None], 2)
            along = along - along.mean(2, keepdim=True)
        return (along * (length.mean(2, keepdim=True) / length)).view(*clips.shape, *vectors.shape[1:-1], -1)

    def text(self, drawn: bool = False) -> Tensor:
        """Each class's normalised mean prompt, `[episode, way, dim]`.

        Args:
            drawn: Give the raw prompt of the episode's one template instead.
        """
        assert self.prompts is not None, "a head that reads text must set `needs_text`"
        if not drawn:
            return rows_of(self.prompts.mean, self.classes)
        if self.template is None:
            return rows_of(self.prompts.each.mean(1), self.classes)
        return rows_of(
            self.prompts.each.flatten(0, 1),
            self.classes * self.prompts.each.shape[1] + self.template[:, None],
        )


def select_way_per_query(per_way: Tensor, ways: Tensor) -> Tensor:
    """From `[episode, way, ...]`, return `[episode * query, 1, ...]`: each query's entry of `ways [episode, query]`."""
    episodes = torch.arange(len(ways), device=ways.device)[:, None]
    return per_way[episodes, ways].flatten(0, 1)[:, None]


def rows_of(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, but faster, and with a gradient that is the same from run to run on a CPU."""
    return table.index_select(0, index.flatten()).unflatten(0, index.shape)
