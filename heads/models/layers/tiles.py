"""TRX on many episodes of few clips, where the same pairs of clips meet again and again.

Attention needs the Gram matrix of a query's `rank` vectors with each support clip's (see `tuples.py`). Computing
it for each episode repeats work, so here it is computed once for every pair of clips:

1. The clips are cut into *blocks* of consecutive rows, so that no class's support set lies in two.
2. A *tile* is the Gram matrix of all the vectors of one block with all of another: one large product.
3. A *comparison* is one query against one class's support set. It lies in exactly one tile, from which its small
   Gram matrices are gathered. The tile of blocks (a, b), transposed, also serves (b, a).
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import torch
from torch import Tensor

from morn.heads.models.episode import Episode, rows_of
from morn.heads.models.layers.tuples import Grams, TupleAttention, scores_at_once
from morn.pipeline.matmul import linear
from morn.pipeline.streams import in_streams

LEAST_BLOCK = 48  # clips; smaller products are slow for their size
TILE_NUMBERS = 2**25
DIAGONAL_NUMBERS = 2**27  # the tiles of each block with itself are all in memory at once


def find_blocks(episode: Episode, rank: int) -> list[slice] | None:
    """The blocks, or None where tiles would be more work than each episode's own Grams, or too large."""
    clips = len(next(iter(episode.clips.values())))
    pairs_in_episodes = episode.support.numel() * episode.query.shape[1]
    if episode.present is not None or clips**2 > 4 * pairs_in_episodes:
        return None
    # A cut before row r divides a support set if first < r <= last.
    first, last = (ends.flatten() for ends in episode.support.aminmax(dim=2))
    sets_divided = ((first + 1).bincount(minlength=clips + 1) - (last + 1).bincount(minlength=clips + 1)).cumsum(0)
    edges = [0]
    for cut in (sets_divided == 0).nonzero().flatten().tolist():
        if cut - edges[-1] >= LEAST_BLOCK or cut == clips:
            edges.append(cut)
    diagonal_tiles = [((stop - start) * rank) ** 2 for start, stop in pairwise(edges)]
    if max(diagonal_tiles) > TILE_NUMBERS or sum(diagonal_tiles) > DIAGONAL_NUMBERS:
        return None
    return [slice(start, stop) for start, stop in pairwise(edges)]


@dataclass(frozen=True)
class Tile:
    """`grams` is `[clip of rows, clip of columns, rank, rank]`, so that each pair's numbers lie together."""

    grams: Tensor
    rows: slice
    columns: slice

    @classmethod
    def of(cls, vectors: Tensor, rows: slice, columns: slice) -> Tile:
        """From `vectors [clip, rank, width]`."""
        gram = linear(vectors[rows], vectors[columns].flatten(0, 1))
        return cls(gram.unflatten(2, (-1, vectors.shape[1])).transpose(1, 2).contiguous(), rows, columns)

    def gather(self, row_clips: Tensor, column_clips: Tensor) -> Tensor:
        """For clips `[comparison, m]` and `[comparison, n]`, their Grams `[comparison, m * rank, n * rank]`."""
        firsts = (row_clips - self.rows.start) * self.grams.shape[1] - self.columns.start
        grams = rows_of(self.grams.flatten(0, 1), firsts[..., None] + column_clips[:, None])
        return grams.transpose(2, 3).flatten(3).flatten(1, 2)


def compare_in_tiles(
    module: TupleAttention, episode: Episode, blocks: list[slice], share: float
) -> tuple[Tensor, Tensor]:
    """`module.compare` for every comparison: terms `[episode, query, way]`, and weights of that by `shot * rank`."""
    keys, values, gain, bias = (episode.clips[module.named(name)] for name in ("keys", "values", "gain", "bias"))
    shape, shots = (*episode.query.shape, episode.support.shape[1]), episode.support.shape[2]
    query = episode.query[:, :, None].expand(shape).reshape(-1, 1)  # [comparison, 1]
    support = episode.support[:, None].expand(*shape, shots).reshape(-1, shots)  # [comparison, shot]
    comparisons_in = _group_by_tile(query[:, 0], support[:, 0], blocks)
    at_once = max(1, scores_at_once(query.device) // (shots * module.tuples**2))
    terms, weights = values.new_empty(len(query)), values.new_empty(len(query), shots * module.rank)
    own_value_tiles = list(in_streams(lambda block: Tile.of(values, block, block), blocks, query.device))

    def compare(pair: tuple[int, int]) -> None:
        """The queries of each of two blocks with the support sets of the other."""
        a, b = pair
        key_tile = Tile.of(keys, blocks[a], blocks[b])
        value_tile = own_value_tiles[a] if a == b else Tile.of(values, blocks[a], blocks[b])
        for query_block, support_block in {(a, b), (b, a)}:
            comparisons = comparisons_in[query_block * len(blocks) + support_block]
            for some in comparisons.split(at_once) if len(comparisons) else ():
                queries, shown = rows_of(query, some), rows_of(support, some)
                key_grams, value_grams = (
                    tile.gather(queries, shown).mT if query_block == a else tile.gather(shown, queries)
                    for tile in (key_tile, value_tile)
                )
                grams = Grams(
                    keys=key_grams[:, :, None],
                    values=value_grams[:, :, None],
                    support=own_value_tiles[support_block].gather(shown, shown),
                    query_gain=rows_of(gain, queries),
                    support_gain=rows_of(gain, shown),
                    support_bias=rows_of(bias, shown),
                )
                terms[some], weights[some] = (result[:, 0] for result in module.compare(grams, share))

    list(in_streams(compare, list(combinations_with_replacement(range(len(blocks)), 2)), query.device))
    return terms.view(shape), weights.view(*shape, -1)


def along_text(values: Tensor, support: Tensor, text: Tensor) -> Tensor:
    """`[episode, way, shot * rank]`: each support clip's `values [clip, rank, width]` times its way's `text`.

    Going clip by clip reads each one's values once, where going by episode would copy them for every use.
    """
    along, clips, text = values.new_empty(support.numel(), values.shape[1]), support.flatten(), text.flatten(0, 1)
    uses_of_clips = clips.argsort().split(clips.bincount(minlength=len(values)).tolist())
    for own, uses in zip(values, uses_of_clips, strict=True):
        along[uses] = rows_of(text, uses // support.shape[2]) @ own.T
    return along.view(*support.shape[:2], -1)


def _group_by_tile(query: Tensor, support_clip: Tensor, blocks: list[slice]) -> tuple[Tensor, ...]:
    """The comparisons of each tile, in the order `query's block * blocks + support's block`."""
    stops = torch.tensor([block.stop for block in blocks], device=query.device)
    query_block, support_block = (torch.bucketize(c.contiguous(), stops, right=True) for c in (query, support_clip))
    tile = query_block * len(blocks) + support_block
    return tile.argsort(stable=True).split(tile.bincount(minlength=len(blocks) ** 2).tolist())
