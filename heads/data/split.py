"""The clips of one split that episodes can be drawn from."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from morn.heads.models.base import Dims
from morn.pipeline import FRAME_KINDS, SPLITS, FeatureSet, Store, is_published_split, match_key
from morn.pipeline.errors import look_up, some
from morn.pipeline.progress import log


def dims_of(features: FeatureSet) -> Dims:
    return Dims(
        shapes={kind: spec.shape for kind, spec in features.kinds.items()},
        text=features.text_encoder.dim if features.text_encoder else 0,
        aligned=features.aligned,
        from_sound=[kind for kind, spec in features.kinds.items() if spec.modality == "audio"],
    )


@dataclass(frozen=True)
class Split:
    """Clips in an order that depends only on their ids: class by class, and by id within each."""

    store: Store
    name: str
    rows: np.ndarray
    """`[clip]`: rows of the store."""
    sizes: np.ndarray
    """`[class]`: clips in each class."""
    class_rows: np.ndarray
    """`[class]`: places in the store's list of classes."""
    expected: int

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, classes: np.ndarray, places: Sequence[np.ndarray] | None = None) -> Split:
        """Some of its classes, in ascending order; with `places`, only these clips of each."""
        places = places or [np.arange(self.starts[c], self.starts[c + 1]) for c in classes]
        rows, sizes = self.rows[np.concatenate(places)], np.array([len(own) for own in places])
        return replace(self, rows=rows, sizes=sizes, class_rows=self.class_rows[classes])

    @cached_property
    def classes(self) -> list[str]:
        return [self.store.catalog.classes[row].name for row in self.class_rows]

    @property
    def keeps_sources_apart(self) -> bool:
        """The published protocols ignore sources. For a user's own data, they are always kept apart."""
        return not self.store.catalog.benchmark

    @cached_property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], self.sizes.cumsum()])

    @cached_property
    def groups(self) -> np.ndarray | None:
        """`[clip]`: a number for each source, or None where every clip is its own. Copies of a file share one."""
        clips, rows = self.store.catalog.clips, self.rows.tolist()
        contents = [clips.signature[row] or row if self.keeps_sources_apart else row for row in rows]
        if not self._names_groups and len(set(contents)) == len(rows):
            return None
        source_of, number = dict[str | int, str | int](), dict[str | int, int]()
        sources = [
            source_of.setdefault(content, clips.group[row] or row) for row, content in zip(rows, contents, strict=True)
        ]
        return np.array([number.setdefault(source, len(number)) for source in sources])

    @property
    def _names_groups(self) -> bool:
        return any(self.store.catalog.clips.group[row] for row in self.rows.tolist())

    @property
    def is_published(self) -> bool:
        """Whether these are all the clips of a benchmark's published split."""
        catalog = self.store.catalog
        ids = [[catalog.clips.id[row] for row in rows.tolist()] for rows in np.split(self.rows, self.starts[1:-1])]
        return is_published_split(catalog.dataset, self.name, dict(zip(self.classes, ids, strict=False)))

    def fingerprint(self, kinds: Sequence[str]) -> str:
        """A hash of the clips, classes, groups, prompts and the features of `kinds`."""
        marks = np.stack([self.store.marks(kind)[self.rows] for kind in kinds], axis=-1)
        text = self.store.intact_text()
        parts = [
            self.sizes,
            marks,
            self.groups if self._names_groups else None,
            None if text is None else text[self.class_rows],
        ]
        return hashlib.sha256(b"".join(part.tobytes() for part in parts if part is not None)).hexdigest()[:24]


def stored_kinds(kinds: Sequence[str], from_videos: bool) -> list[str]:
    """What a clip must have in the store. From the videos, the frame encoder makes its kinds for any picture."""
    return ["frames" if from_videos and kind in FRAME_KINDS else kind for kind in kinds]


def select_split(store: Store, split: str, kinds: Sequence[str], least: int, avoid: Collection[str] = ()) -> Split:
    """The finished clips of `split` that have all of `kinds`, less the classes in `avoid`.

    A benchmark class that a partial download leaves under `least` clips is left out. Coverage shows it.
    """
    splits = look_up("split", split, {name: (name,) for name in SPLITS} | {"all": SPLITS})
    store.check_finished()
    store.check_kinds(kinds)
    catalog, avoided = store.catalog, set(map(match_key, avoid))
    chosen = {info.name: row for row, info in enumerate(catalog.classes) if info.split in splits}
    expected = sum(catalog.classes[row].expected for row in chosen.values())
    if seen := [name for name in chosen if match_key(name) in avoided]:
        log.warning("Left out, because training has seen them: %s.", some(seen))
    usable = (store.status() == "done") & np.all([store.has(kind) for kind in kinds], axis=0)
    members: dict[str, list[int]] = {}
    for row in sorted(np.flatnonzero(usable).tolist(), key=catalog.clips.id.__getitem__):
        members.setdefault(catalog.clips.label[row], []).append(row)
    kept = [name for name in members if name in chosen and name not in set(seen)]
    if short := [
        n for n in kept if catalog.benchmark and len(members[n]) < min(least, catalog.classes[chosen[n]].expected)
    ]:
        log.warning("Left out, with under %d clips at hand: %s.", least, some(short))
        kept = [name for name in kept if name not in short]
    return Split(
        store,
        split,
        rows=np.array([row for name in kept for row in members[name]], dtype=np.int64),
        sizes=np.array([len(members[name]) for name in kept], dtype=np.int64),
        class_rows=np.array([chosen[name] for name in kept], dtype=np.int64),
        expected=expected,
    )
