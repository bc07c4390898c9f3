"""Aligned distances between queries and support clips, from a table of all pairs where the same pairs recur."""

from dataclasses import replace
from itertools import combinations_with_replacement

from torch import Tensor

from morn.heads.models.episode import Episode, rows_of
from morn.heads.models.layers.alignment import aligned_distances
from morn.pipeline import limits
from morn.pipeline.streams import in_streams

BLOCK = {"cpu": 128}  # clips on each side of one product; its cosines should stay near the cache
ACCELERATOR_BLOCK = 1024


def with_table(episode: Episode, name: str, smoothing: float) -> Episode:
    """Adds the distance of every two clips' steps `name`, if that is less work than each episode's own."""
    steps, table_name = episode.clips[name], f"{name} distances"
    in_episodes = episode.support.numel() * episode.query.shape[1]
    if (
        table_name in episode.clips
        or episode.memory is not None
        or len(steps) > limits.SUPPORT
        or len(steps) ** 2 > 4 * in_episodes
    ):
        return episode
    size, table = BLOCK.get(steps.device.type, ACCELERATOR_BLOCK), steps.new_empty(len(steps), len(steps))
    blocks = [slice(first, first + size) for first in range(0, len(steps), size)]

    def fill(pair: tuple[slice, slice]) -> None:
        rows, columns = pair
        table[rows, columns] = found = aligned_distances(steps[None, rows], steps[None, columns], smoothing)[0]
        table[columns, rows] = found.T

    list(in_streams(fill, list(combinations_with_replacement(blocks, 2)), steps.device))
    return replace(episode, clips=episode.clips | {table_name: table})


def distances_to_classes(episode: Episode, name: str, smoothing: float) -> Tensor:
    """`[episode, query, way]`: a query's mean aligned distance to each class's support clips."""
    if (table := episode.clips.get(f"{name} distances")) is not None:
        distances = rows_of(
            table.flatten(), episode.query[..., None] * len(table) + episode.support.flatten(1)[:, None]
        )
    else:
        distances = aligned_distances(episode.of_query(name), episode.of_support(name).flatten(1, 2), smoothing)
    return (distances.unflatten(2, episode.support.shape[1:]) * episode.shot_weights()).sum(-1)
