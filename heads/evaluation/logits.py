"""From sampled episodes to logits and PRIDE: embed their clips, and hand them to the scorer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from morn.heads.data.features import FeatureSource
from morn.heads.data.sampler import SampledEpisodes
from morn.heads.evaluation.pride import PrideMeter
from morn.heads.models.base import Head, Output
from morn.heads.models.episode import Embeddings
from morn.heads.models.scoring import Place, embed_into, score_episodes
from morn.pipeline.progress import progress_bar

EMBEDDINGS_BYTES = 2**30
PAIRS_AT_ONCE, WAYS_AT_ONCE = 2**21, 2**16


@dataclass(frozen=True)
class Scored:
    logits: torch.Tensor
    """`[episode, query, way]`, on the CPU."""
    fused: PrideMeter
    visual: PrideMeter
    centred: PrideMeter
    """Of the fused prototypes in the head's own space."""

    def correct(self, sampled: SampledEpisodes) -> np.ndarray:
        return self.logits.argmax(-1).numpy() == sampled.labels


@torch.no_grad()
def logits_of(
    heads: Sequence[Head], source: FeatureSource, sampled: SampledEpisodes, pride: bool = False
) -> list[Scored]:
    """Each head's logits and, with `pride`, the first one's prototypes.

    A clip is embedded once, unless the embeddings would pass `EMBEDDINGS_BYTES`.
    """
    classes = len(source.split.classes)
    results = [
        Scored(torch.empty(*sampled.query.shape, sampled.classes.shape[1]), *(PrideMeter(classes) for _ in range(3)))
        for _ in heads
    ]
    uses = np.bincount(sampled.query.ravel())
    probe = source.take(sampled.query[0, :1])
    clip_bytes = sum(tensor.nbytes for head in heads for tensor in head.eval().embed(probe).values())
    with progress_bar("Evaluating", len(sampled), "episode") as bar:
        for span in _spans(sampled, len(source.split), EMBEDDINGS_BYTES // clip_bytes):
            part = sampled[span]
            clips, support, query = part.clips()
            embedded = _embed(heads, source, clips)
            for head, result in zip(heads, results, strict=True):
                watch = _pride_watcher(result, part, uses, source.device) if pride and head is heads[0] else None
                result.logits[span] = score_episodes(head, source.episode(part, embedded.pop(0), support, query), watch)
            bar.update(len(part))
    return results


def _pride_watcher(
    result: Scored, sampled: SampledEpisodes, uses: np.ndarray, device: torch.device
) -> Callable[[Place, Output], None]:
    """Adds each query's own-class prototype to the meters. A clip that is a query `uses` times counts once."""
    labels, classes, weights = (
        torch.from_numpy(array).to(device)
        for array in (sampled.labels, sampled.query_classes, (1 / uses[sampled.query]).astype(np.float32))
    )

    def watch(place: Place, output: Output) -> None:
        if output.prototypes:
            found = output.prototypes(labels[place])
            for meter, prototypes in (
                (result.fused, found.fused + found.offset),
                (result.visual, found.visual + found.offset),
                (result.centred, found.fused),
            ):
                meter.add(prototypes.flatten(0, 1), classes[place].flatten(), weights[place].flatten())

    return watch


def _embed(heads: Sequence[Head], source: FeatureSource, clips: np.ndarray) -> list[Embeddings]:
    """One embeddings for each head, from one pass over the features."""
    embedded: list[Embeddings] = [{} for _ in heads]
    start = 0
    for piece in source.pieces(clips):
        for head, embeddings in zip(heads, embedded, strict=True):
            embed_into(embeddings, head, piece, start, len(clips))
        start += len(piece)
    return embedded


def _spans(sampled: SampledEpisodes, split_size: int, most_clips: int) -> Iterator[slice]:
    """Runs of episodes whose clips, pairs of clips and ways are few enough."""
    most = max(1, PAIRS_AT_ONCE // (sampled.support[0].size * sampled.query.shape[1]))
    most = min(most, WAYS_AT_ONCE // sampled.classes.shape[1])
    if split_size > most_clips:
        most = max(1, min(most, most_clips // (sampled.support[0].size + sampled.query.shape[1])))
    return (slice(start, start + most) for start in range(0, len(sampled), most))
