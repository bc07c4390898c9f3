"""What `morn-cache` does: describe, verify, convert and prune a store."""

from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from morn.pipeline.datasets.listing import SPLITS
from morn.pipeline.errors import StoreError
from morn.pipeline.store.copying import copy_store, publish
from morn.pipeline.store.reader import Store, open_store
from morn.pipeline.store.schema import NOT_DONE
from morn.pipeline.store.staging import building, building_staging, current, write_lock


def coverage(store: Store) -> dict[str, dict[str, Any]]:
    """For each split: its classes, clips done, clips expected, and the classes that fall short."""
    done = Counter(np.array(store.catalog.clips.label, dtype=object)[store.status() == "done"])
    found = {}
    for split in SPLITS:
        if classes := [info for info in store.catalog.classes if info.split == split]:
            found[split] = {
                "classes": len(classes),
                "clips": sum(done[info.name] for info in classes),
                "expected": sum(info.expected for info in classes),
                "short": {c.name: [done[c.name], c.expected] for c in classes if done[c.name] < c.expected},
            }
    return found


def largest_episode(store: Store, splits: Collection[str]) -> tuple[int, int]:
    """The most ways, and the most shots beside one query from another source, that each of `splits` can fill."""
    clips, sources = store.catalog.clips, defaultdict[str, Counter](Counter)
    for row in np.flatnonzero(store.status() == "done").tolist():
        sources[clips.label[row]][clips.group[row] or clips.signature[row] or row] += 1
    classes = [info for info in store.catalog.classes if info.split in splits and info.name in sources]
    shots = (sources[info.name].total() - min(sources[info.name].values()) for info in classes)
    return min(Counter(info.split for info in classes).values(), default=0), min(shots, default=0)


def describe(path: str | Path) -> dict[str, Any]:
    store = open_store(path)
    catalog, status = store.catalog, store.status()
    return {
        "store": str(path),
        "dataset": catalog.dataset,
        "root": catalog.root,
        "clips": len(store),
        "classes": len(catalog.classes),
        "unlabelled": catalog.clips.label.count(""),
        "concealed": int(store.concealed.sum()),
        "templates": catalog.templates,
        **store.manifest.model_dump(),
        "status": dict(zip(*(part.tolist() for part in np.unique(status, return_counts=True)), strict=True)),
        "without": {name: int(((status == "done") & ~store.has(name)).sum()) for name in store.manifest.kinds},
        "coverage": coverage(store),
        "update": store.command(),
    }


def list_clips(path: str | Path) -> list[dict[str, Any]]:
    store = open_store(path)
    clips, split_of = store.catalog.clips, {info.name: info.split for info in store.catalog.classes}
    columns = {
        "id": clips.id,
        "path": clips.path,
        "class": [label or None for label in clips.label],
        "split": [split_of.get(label) for label in clips.label],
        "group": [group or None for group in clips.group],
        "start": clips.start,
        "end": clips.end,
        "status": store.status().tolist(),
        "frame_index": [row if row[0] >= 0 else None for row in store.frame_index().tolist()],
        "reason": clips.reason,
        "concealed": store.concealed.tolist(),
        **{f"has_{name}": store.has(name).tolist() for name in store.manifest.marks},
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def verify(path: str | Path) -> dict[str, Any]:
    """Read everything back. `ok` is false where anything is damaged or not yet extracted."""
    store = open_store(path)
    damaged = [
        {"id": store.catalog.clips.id[row], "view": int(view), "array": store.manifest.marks[column]}
        for row, view, column in np.argwhere(store.damaged())
    ]
    if store.has_text and store.intact_text() is None:
        damaged.append({"id": None, "view": None, "array": "text"})
    pending = int((store.status() == "pending").sum())
    return {
        "store": str(path),
        "ok": not damaged and not pending,
        "clips": len(store),
        "damaged": damaged,
        "pending": pending,
        "repair": store.command(),
    }


def check_vacant(path: Path) -> None:
    if current(path):
        raise StoreError(f"{path} already exists. Choose another name, or remove it first.")


def convert(source: str | Path, target: str | Path) -> dict[str, Any]:
    """Copy a store to a new one, whose suffix decides its format."""
    store, target = open_store(source), Path(target)
    store.check_finished()
    store.text()
    with write_lock(target):
        check_vacant(target)
        with building(target) as place:
            copy_store(store, place)
            if ((Store(place).done == NOT_DONE) & (store.done != NOT_DONE)).any():
                raise StoreError(f"{source} is damaged. Repair it first with: {store.command()}")
    return {"store": str(target), "clips": len(store)}


def prune(path: str | Path) -> dict[str, Any]:
    """Remove the clips whose files are gone, or that are no longer listed."""
    path = Path(path).resolve() if Path(path).is_symlink() else Path(path)
    open_store(path)
    with write_lock(path):
        publish(path)
        store = open_store(path)
        status, clips = store.status(), store.catalog.clips
        removed = np.isin(status, ("gone", "unlisted"))
        if removed.any():
            store.check_rewritable()
            rows = np.flatnonzero(~removed)
            gone = Counter(clips.label[row] for row in np.flatnonzero(status == "gone"))
            classes = store.catalog.classes
            if not store.catalog.benchmark:  # a benchmark still expects its missing clips
                classes = [c.model_copy(update={"expected": c.expected - gone[c.name]}) for c in classes]
            update = {"clips": clips.take(rows), "classes": [info for info in classes if info.expected]}
            with building_staging(path) as place:
                copy_store(store, place, rows, store.catalog.model_copy(update=update))
            store.group.close()
            publish(path)
    return {
        "store": str(path),
        "clips": int((~removed).sum()),
        "removed": [clips.id[r] for r in np.flatnonzero(removed)],
    }
