"""Writing a whole store in one go: to convert, prune, stage or publish."""

import shutil
from pathlib import Path

import numpy as np

from morn.pipeline.errors import StoreError
from morn.pipeline.store import schema
from morn.pipeline.store.formats import Group, is_hdf5
from morn.pipeline.store.reader import Store
from morn.pipeline.store.schema import ABSENT, NOT_DONE, Catalog, Manifest
from morn.pipeline.store.staging import STAGES, building, discard, is_staged, staging_of


def create_group(path: Path, manifest: Manifest, clips: int) -> Group:
    """A new store with its manifest and unwritten arrays."""
    group = Group(path, "w-")
    group.write_manifest(manifest)
    for name, spec in schema.clip_arrays(manifest, clips).items():
        group.create(name, spec)
    return group


def check_room(path: Path, manifest: Manifest, clips: int) -> None:
    """HDF5 does not survive a full disk, so look first."""
    specs = schema.clip_arrays(manifest, clips).values()
    needed = 2**20 + 400 * clips + sum(int(np.prod(s.shape)) * np.dtype(s.dtype).itemsize for s in specs)
    if (free := shutil.disk_usage(path.parent).free) < 1.02 * needed:
        raise StoreError(
            f"No space left for {path.name}: it needs {needed / 1e6:,.0f} MB and {free / 1e6:,.0f} MB are free. "
            "Finished work is kept; make room and run this again."
        )


def copy_store(store: Store, target: Path, rows: np.ndarray | None = None, catalog: Catalog | None = None) -> None:
    """Copy ascending `rows` (by default all), described by `catalog`. Damaged data arrives as not done."""
    rows = np.arange(len(store)) if rows is None else rows
    catalog, manifest = (catalog or store.catalog).model_copy(), store.manifest
    check_room(target, manifest, len(rows))
    group = create_group(target, manifest, len(rows))
    try:
        done = store.done[rows]
        for column, kind in enumerate(manifest.marks):
            for view in range(manifest.views_of(kind)):
                start = 0
                for part, data, intact in store.slabs(kind, rows, view):
                    place = slice(start, start + len(part))
                    marks = done[place, view, column]
                    marks[~intact & (marks > ABSENT)] = NOT_DONE
                    group[kind][store.specs[kind].at(place, view)] = data
                    start = place.stop
        for view in range(manifest.views):
            group["frame_index"][:, view] = store.frame_index(view)[rows]
        group["concealed"][:] = store.concealed[rows, None].astype(np.uint8)
        group["done"][:] = done
        if not catalog.classes or (text := store.intact_text()) is None:
            catalog.text_checksum = NOT_DONE
        else:
            place_of = {info.name: i for i, info in enumerate(store.catalog.classes)}
            text = text[[place_of[info.name] for info in catalog.classes]]
            group.write_text(text)
            catalog.text_checksum = schema.checksum(text)
        group.write_catalog(catalog)
    finally:
        group.close()


def publish(path: Path) -> None:
    """Make the staged store, if there is one, the store at `path`. The caller holds the lock."""
    if not is_staged(path):
        return
    staging = staging_of(path)
    if is_hdf5(path):
        with building(path) as place:
            copy_store(Store(path), place)
        discard(path, staging)
    else:
        discard(path, path)
        Group(staging.rename(path), "r+").root.attrs.pop(STAGES, None)
