"""Adding to a store so that a kill at any moment leaves it valid: data first, then its marks."""

import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import numpy as np

from morn.pipeline.errors import StoreError, some
from morn.pipeline.media.jobs import ClipData
from morn.pipeline.store import schema
from morn.pipeline.store.copying import copy_store, create_group, publish
from morn.pipeline.store.formats import READ_ERRORS, Group, is_hdf5
from morn.pipeline.store.reader import Store
from morn.pipeline.store.schema import ABSENT, Catalog, Manifest
from morn.pipeline.store.staging import building, building_staging, current, is_staged, mark_as_staging

FLUSH_SECONDS = 2.0


class StoreWriter:
    """Writes to Zarr: the store itself, or the staged form of an HDF5 store. The caller holds the lock."""

    def __init__(self, path: Path, manifest: Manifest, catalog: Catalog, keep: np.ndarray) -> None:
        """Bring the store to `manifest` and `catalog`. `keep` is `done` as it should be from now on."""
        self.path, self.manifest, self.catalog, self.done = path, manifest, catalog, keep
        self.held: list[ClipData] = []
        self.flushed = time.monotonic()
        if current(path) is None:
            with building_staging(path) if is_hdf5(path) else building(path) as place:
                create_group(place, manifest, 0).write_catalog(Catalog())
        elif is_hdf5(path) and not is_staged(path):
            with Store(path) as store, building_staging(path) as place:
                store.check_rewritable()
                copy_store(store, place)
        self.group = Group(current(path) or path, "r+")
        if self.group.path != path:
            mark_as_staging(self.group, path)
        self.specs = schema.clip_arrays(manifest, len(catalog.clips))
        stored = Manifest.parse(self.group.root.attrs["manifest"], path)
        added = [kind for kind in manifest.kinds if kind not in stored.kinds]
        if taken := self.group.members().intersection(added):
            raise StoreError(f"{path} holds {some(taken)}, which MORN did not write and would replace. Move it out.")
        self._shape_arrays(name for name in self.specs if name not in added)
        # Marks are withdrawn before the catalog describes the changed files.
        self.group["done"][:] = keep
        self.group.write_manifest(manifest)
        self._shape_arrays(added)  # only now, so that no kill leaves an array that the manifest does not own
        self.group.write_catalog(catalog)
        self.concealed = Store(path).concealed

    def _shape_arrays(self, names: Iterable[str]) -> None:
        for name in names:
            try:
                if self.group[name].shape != self.specs[name].shape:
                    self.group[name].resize(self.specs[name].shape)
            except READ_ERRORS:
                self.group.create(name, self.specs[name])

    def write_text(self, text: np.ndarray) -> None:
        self.group.write_text(text)
        self.catalog.text_checksum = schema.checksum(text)
        self.group.write_catalog(self.catalog)

    def add(self, result: ClipData) -> None:
        if result.error:
            clips, row = self.catalog.clips, result.job.row
            clips.state[row], clips.reason[row] = "failed", result.error
        else:
            self.held.append(result)
        if time.monotonic() - self.flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        held, self.held = self.held, []
        data: dict[tuple[str, int], dict[int, np.ndarray]] = defaultdict(dict)
        marks, columns = {}, self.manifest.marks
        for result in held:
            row = result.job.row
            if result.concealed or (self.concealed[row] and ("frames", 0) in result.job.pieces):
                data["concealed", 0][row] = np.array([result.concealed])
            for kind, view in result.job.pieces:
                features = result.arrays.get((kind, view))
                marks[row, view, columns.index(kind)] = ABSENT if features is None else schema.checksum(features)
                if features is not None:
                    data[kind, view][row] = features
                    if kind == "frames":
                        data["frame_index", view][row] = result.frame_index[kind, view]
        for (name, view), rows in data.items():
            self._write_rows(name, view, rows)
        for index, mark in marks.items():
            self.done[index] = mark
        step = self.group["done"].chunks[0]
        for start in {row - row % step for row, _, _ in marks}:
            self.group["done"][start : start + step] = self.done[start : start + step]
        self.flushed = time.monotonic()

    def finish(self) -> None:
        self.flush()
        self.group.write_catalog(self.catalog)
        publish(self.path)

    def _write_rows(self, name: str, view: int, rows: dict[int, np.ndarray]) -> None:
        """Update chunk by chunk. One that cannot be read has no valid row, and starts again."""
        array, spec = self.group[name], self.specs[name]
        step = array.chunks[0]
        for start, chunk_rows in groupby(sorted(rows), lambda row: row - row % step):
            place = spec.at(slice(start, start + step), view)
            inside = list(chunk_rows)
            if len(inside) == step:  # A whole chunk needs no reading.
                array[place] = np.stack([rows[row] for row in range(start, start + step)])
                continue
            try:
                block = array[place]
            except READ_ERRORS:
                coordinates = (*spec.at(start // step, view), *[0] * array.ndim)[: array.ndim]
                (self.group.path / name / array.metadata.encode_chunk_key(coordinates)).unlink()
                block = array[place]
            block[[row - start for row in inside]] = [rows[row] for row in inside]
            array[place] = block
