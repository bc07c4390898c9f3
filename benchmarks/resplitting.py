"""New stores from the features of an extracted one."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from morn.pipeline import Store, open_store
from reference.making import store_of


def select_rows(store: Store, splits: tuple[str, ...]) -> np.ndarray:
    """Return the rows of the clips in `splits`, sorted by id."""
    clips = store.catalog.clips
    selected = {info.name for info in store.catalog.classes if info.split in splits}
    rows = [row for row, label in enumerate(clips.label) if label in selected]
    return np.array(sorted(rows, key=clips.id.__getitem__))


def arrays_of(path: Path, splits: tuple[str, ...], kinds: tuple[str, ...]) -> dict[str, np.ndarray]:
    """The clips of `splits`, as `morn-cache import` takes them, all marked as test clips."""
    store = open_store(path)
    classes, clips = store.catalog.classes, store.catalog.clips
    rows = select_rows(store, splits)
    arrays = {
        **{kind: store.read(kind, rows) for kind in kinds},
        "labels": np.array(clips.label)[rows],
        "split": np.full(len(rows), "test", dtype="U5"),
        "classes": np.array([info.name for info in classes]),
        "text": np.asarray(store.text()),
    }
    return arrays | ({"groups": np.array(clips.group)[rows]} if any(clips.group) else {})


def saved(path: Path, arrays: Mapping[str, np.ndarray]) -> Path:
    return path if path.exists() else store_of(path, arrays)
