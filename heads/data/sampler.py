"""Sampling episodes. They depend only on the split's order, the shape and a seed."""

from dataclasses import dataclass, replace

import numpy as np

from morn.heads.data.split import Split
from morn.pipeline.errors import MornError, some

KEYS_AT_ONCE = 2**22
ATTEMPTS = 1000
TEST, VALIDATION, TRAINING = range(3)  # separate streams of random numbers


@dataclass(frozen=True)
class Shape:
    """Classes in an episode, and support clips and queries for each class."""

    way: int
    shot: int
    query: int = 1


@dataclass(frozen=True)
class SampledEpisodes:
    """Episodes as places in a split. Queries are shuffled, so their position says nothing of their class."""

    classes: np.ndarray
    """`[episode, way]`."""
    support: np.ndarray
    """`[episode, way, shot]`."""
    query: np.ndarray
    """`[episode, query]`."""
    labels: np.ndarray
    """`[episode, query]`: each query's way. It never reaches a model."""
    template: np.ndarray
    """`[episode]`, in [0, 1): which prompt template to use."""

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, episodes: slice) -> SampledEpisodes:
        return SampledEpisodes(*(array[episodes] for array in vars(self).values()))

    def among(self, classes: np.ndarray) -> SampledEpisodes:
        """For episodes of a part of a split: with their classes as those of the whole, of which the part has these."""
        return replace(self, classes=classes[self.classes])

    @property
    def query_classes(self) -> np.ndarray:
        """`[episode, query]`: each query's class in the split."""
        return np.take_along_axis(self.classes, self.labels, 1)

    def flatten_clips(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return every use of a clip, and `support` and `query` as indices into those. All shapes are fixed."""
        clips = np.concatenate([self.support.ravel(), self.query.ravel()])
        support, query = np.split(np.arange(len(clips)), [self.support.size])
        return clips, support.reshape(self.support.shape), query.reshape(self.query.shape)

    def clips(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct clips, and `support` and `query` as places among them."""
        clips, places = np.unique(np.concatenate([self.support.ravel(), self.query.ravel()]), return_inverse=True)
        support, query = np.split(places, [self.support.size])
        return clips, support.reshape(self.support.shape), query.reshape(self.query.shape)


def most_queries(split: Split, shot: int, disjoint: bool) -> np.ndarray:
    """`[class]`: how many queries each class can give beside `shot` support clips."""
    if not disjoint or split.groups is None:
        return split.sizes - shot
    by_class = np.split(split.groups, split.starts[1:-1])
    return np.array([_largest_sum(np.unique_counts(groups).counts, len(groups) - shot) for groups in by_class])


def _largest_sum(sizes: np.ndarray, most: int) -> int:
    """The most clips, up to `most`, that whole groups of these `sizes` can hold together: a subset sum."""
    reachable = np.zeros(max(most, 0) + 1, bool)
    reachable[0] = True
    for size in sizes[sizes <= most].tolist():
        reachable[size:] = reachable[size:] | reachable[:-size]
    return int(np.flatnonzero(reachable)[-1])


def check_fit(split: Split, shape: Shape, disjoint: bool) -> None:
    """Refuse episodes that the split cannot fill."""
    where = f"the {split.name} split of {split.store.path}"
    if len(split.classes) < shape.way:
        fix = f"Use --way {len(split.classes)}." if len(split.classes) > 1 else "morn-cache info shows the splits."
        raise MornError(
            f"{shape.way}-way episodes need {shape.way} classes, and {where} has {len(split.classes)}. {fix}"
        )
    small = np.flatnonzero(most_queries(split, shape.shot, disjoint) < shape.query)
    if len(small):
        apart = ", from different groups" if disjoint and split.groups is not None else ""
        sizes = some(f"{split.classes[c]!r} has {split.sizes[c]}" for c in small)
        raise MornError(
            f"Each class needs {shape.shot} support and {shape.query} query clips{apart}, but in {where} {sizes}. "
            f"Lower {_to_lower(shape)}, or add clips."
        )


def _to_lower(shape: Shape) -> str:
    """Only training has more queries than one, and an option for them."""
    return "--shot or --query" if shape.query > 1 else "--shot"


def sample_episodes(split: Split, shape: Shape, count: int, seed: tuple[int, ...], disjoint: bool) -> SampledEpisodes:
    """If `disjoint`, no query shares a group with a support clip of its own class."""
    rng = np.random.default_rng(seed)
    classes = _choose(rng, count, len(split.classes), shape.way)  # [episode, way]

    # Clips are chosen class by class, for all the ways at which that class stands at once.
    clips: np.ndarray = np.empty((classes.size, shape.query + shape.shot), np.int64)  # queries, then support
    uses = np.bincount(classes.ravel(), minlength=len(split.classes))
    ways_of_class = np.split(np.argsort(classes.ravel(), kind="stable"), uses.cumsum()[:-1])
    for number in np.flatnonzero(uses):
        ways, start, size = ways_of_class[number], split.starts[number], split.sizes[number]
        if disjoint and split.groups is not None:
            groups = np.unique_inverse(split.groups[start : start + size]).inverse_indices
            for part in np.array_split(ways, -(-len(ways) * size // KEYS_AT_ONCE)):
                clips[part] = start + _choose_disjoint(rng, len(part), groups, shape, split.classes[number])
        else:
            clips[ways] = start + _choose(rng, len(ways), size, shape.query + shape.shot)
    queries, support = np.split(clips.reshape(count, shape.way, -1), [shape.query], axis=2)

    order = rng.permuted(np.tile(np.arange(shape.way * shape.query), (count, 1)), axis=1)  # [episode, query]
    shuffled = np.take_along_axis(queries.reshape(count, -1), order, 1)
    return SampledEpisodes(classes, support, shuffled, labels=order // shape.query, template=rng.random(count))


def _choose(rng: np.random.Generator, count: int, size: int, chosen: int) -> np.ndarray:
    """`[count, chosen]`: rows of distinct numbers below `size`, in random order.

    Floyd's algorithm: for each of the last `chosen` numbers in turn, pick any number up to it, or itself if that
    one is taken. Its time does not depend on `size`.
    """
    picks = np.empty((count, chosen), np.int64)
    for place, top in enumerate(range(size - chosen, size)):
        pick = rng.integers(top + 1, size=count)
        taken = (picks[:, :place] == pick[:, None]).any(1)
        picks[:, place] = np.where(taken, top, pick)
    return rng.permuted(picks, axis=1)


def _choose_disjoint(rng: np.random.Generator, count: int, groups: np.ndarray, shape: Shape, name: str) -> np.ndarray:
    """`[count, query + shot]` from one class, whose clips are in `groups [clip]`: queries, then support clips.

    The groups take turns in a random order, in which a larger group tends to come earlier, so that every clip is
    as likely a query. Queries fill one group before they enter the next, and the support comes from the groups
    after that. A row that is left too few clips is drawn again.
    """
    picks, unfilled = np.empty((count, shape.query + shape.shot), np.int64), np.arange(count)
    by_group = np.argsort(groups, kind="stable")
    group_starts = np.flatnonzero(np.diff(groups[by_group], prepend=-1))
    for _ in range(ATTEMPTS):
        lots = rng.random((len(unfilled), len(groups)))  # [row, clip]
        turn = np.minimum.reduceat(lots[:, by_group], group_starts, axis=1)[:, groups]  # its group's lowest lot
        queries = _lowest(turn + 1e-9 * lots, shape.query)
        in_later_group = turn > np.take_along_axis(turn, queries, 1).max(1, keepdims=True)
        support = _lowest(np.where(in_later_group, rng.random(lots.shape), 2), shape.shot)
        picks[unfilled] = np.concatenate([queries, support], 1)
        unfilled = unfilled[in_later_group.sum(1) < shape.shot]
        if not len(unfilled):
            return picks
    raise MornError(f"The groups of {name!r} hardly ever divide into queries and support. Lower {_to_lower(shape)}.")


def _lowest(keys: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's `count` lowest keys."""
    return np.argpartition(keys, count - 1, axis=1)[:, :count]
