"""The one scorer of episodes, for validation, testing and prediction."""

from collections.abc import Callable

import torch
from torch import Tensor

from morn.heads.models.base import Head, Output
from morn.heads.models.episode import Embeddings, Episode, Features
from morn.pipeline.errors import MornError

type Place = tuple[slice, slice]
"""Some episodes, and some of their queries."""


@torch.no_grad()
def score_episodes(head: Head, episode: Episode, watch: Callable[[Place, Output], None] | None = None) -> Tensor:
    """Logits `[episode, query, way]` of any number of episodes, in pieces of bounded size. `watch` sees each."""
    at_once = head.queries_at_once(episode.support[0].numel(), episode.query.device)
    logits = score_in_pieces(head, head.precompute(episode), at_once, watch)
    if not logits.isfinite().all():
        raise MornError("The head gave scores that are not finite. Its weights have diverged; train with a lower lr.")
    return logits


def score_in_pieces(
    score: Callable[[Episode], Output],
    episode: Episode,
    queries_in_piece: int,
    watch: Callable[[Place, Output], None] | None = None,
) -> Tensor:
    logits = torch.empty(*episode.query.shape, episode.support.shape[1], device=episode.query.device)
    for piece in episode.iter_pieces(queries_in_piece):
        output = score(episode.part(*piece))
        logits[piece] = output.logits
        if watch:
            watch(piece, output)
    return logits


@torch.no_grad()
def embed_into(embeddings: Embeddings, head: Head, piece: Features, start: int, clips: int) -> None:
    """Embed `piece` into the rows from `start` of `embeddings`, which has room for `clips`."""
    for name, tensor in head.embed(piece).items():
        if name not in embeddings:
            embeddings[name] = tensor.new_empty(clips, *tensor.shape[1:])
        embeddings[name][start : start + len(piece)] = tensor
