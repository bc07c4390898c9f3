"""Reading a store. Every feature is checked against its mark, so lost data is an error and never zeros."""

import hashlib
import itertools
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from morn.pipeline.errors import StoreError, some
from morn.pipeline.features.specs import FeatureSet
from morn.pipeline.media.source import Source
from morn.pipeline.store import schema
from morn.pipeline.store.formats import READ_ERRORS, Group
from morn.pipeline.store.schema import ABSENT, NOT_DONE, Catalog, Manifest
from morn.pipeline.store.staging import STAGES, current

SLAB_BYTES = 2**25


def open_store(path: str | Path) -> Store:
    """Open a store for reading.

    Args:
        path: A `.zarr` folder or an `.h5` file, of any released format.
    """
    store = Store(Path(path))
    if store.catalog_lost:
        raise StoreError(f"The clip table of {path} is damaged. Run morn-extract again to rebuild the store.")
    return store


class Store:
    """Checked access to a store's arrays, from `open_store`. Its length is its number of clips.

    Args:
        path: The store.

    Attributes:
        catalog: Its classes, templates and clip table.
        manifest: Its kinds of feature, each with its encoder and settings, and its number of views.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        location = current(path)
        if location is None:
            raise StoreError(f"There is no store at {path}. Make one with morn-extract.")
        try:
            self.group = Group(location)
            self.manifest = Manifest.parse(self.group.root.attrs["manifest"], path)
        except PermissionError as error:
            raise StoreError(f"You have no permission to read {path}.") from error
        except READ_ERRORS as error:
            raise StoreError(f"{path} is not a MORN store, or is damaged past repair.") from error
        catalog = self.group.read_catalog()
        self.catalog_lost = catalog is None
        self.catalog = catalog or Catalog()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """An open HDF5 file cannot be opened for writing, nor replaced on Windows."""
        self.group.close()

    def __len__(self) -> int:
        return len(self.catalog.clips)

    @property
    def features(self) -> FeatureSet:
        return self.manifest.features

    @property
    def has_text(self) -> bool:
        return bool(self.features.text_encoder and self.catalog.classes)

    @cached_property
    def specs(self) -> dict[str, schema.ArraySpec]:
        return schema.clip_arrays(self.manifest, len(self))

    @cached_property
    def done(self) -> np.ndarray:
        """`[clip, view, column]`: each piece's mark."""
        return np.stack([self._raw("done", 0, len(self), view) for view in range(self.manifest.views)], axis=1)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that a result on this store depends on."""
        clips, catalog = self.catalog.clips, self.catalog
        facts = repr(
            [
                self.manifest,
                catalog.classes,
                catalog.text_checksum,
                clips.id,
                clips.label,
                clips.group,
                clips.state,
            ]
        )
        return hashlib.sha256(facts.encode() + self.done.tobytes()).hexdigest()[:24]

    def status(self) -> np.ndarray:
        """For each clip: "done", "pending", "failed", "gone" or "unlisted"."""
        finished = (self.done[:, self.manifest.wanted] != NOT_DONE).all(axis=1)
        state = np.array(self.catalog.clips.state, dtype="U8")
        return np.where(state != "", state, np.where(finished, "done", "pending"))

    def marks(self, kind: str) -> np.ndarray:
        """`[clip, view]`: the column of `done` for `kind`."""
        return self.done[..., self.manifest.marks.index(kind)]

    def has(self, kind: str) -> np.ndarray:
        """For each clip, whether it has features of `kind`: a silent clip has no `audio`."""
        return self.marks(kind)[:, 0] > ABSENT

    def check_kinds(self, kinds: Iterable[str]) -> None:
        for kind in kinds:
            if kind not in self.features.kinds:
                raise StoreError(f"{self.path} has no {kind}. Add them with: {self.command('--kind', kind)}")

    def check_finished(self) -> None:
        pending = int((self.status() == "pending").sum())
        if pending or (self.has_text and self.catalog.text_checksum == NOT_DONE):
            lack = f"{pending} of {len(self)} clips are" if pending else "its prompts are"
            raise StoreError(f"{self.path} is unfinished: {lack} not extracted. Finish it with: {self.command()}")

    def command(self, *more: str) -> str:
        """The command line that updates this store."""
        if not self.catalog.command:
            return "morn-extract (this store was imported, so extract a new one from the videos)"
        return shlex.join(["morn-extract", *self.catalog.command, "--out", str(self.path), *more])

    def source(self, row: int, root: Path | None = None) -> Source:
        clips, base = self.catalog.clips, (root or Path(self.catalog.root)).absolute()
        sound = clips.sound[row]
        return Source(str(base / clips.path[row]), clips.start[row], clips.end[row], sound and str(base / sound))

    def read(self, name: str, rows: np.ndarray | Sequence[int], view: int = 0) -> np.ndarray:
        """Read features, as float16 `[row, ...]`.

        Args:
            name: The kind of feature, such as `frames`.
            rows: The clips, by their places in the clip table.
            view: 0 for the test view, or one of the training views.
        """
        self.check_kinds([name])
        out = np.empty((len(rows), *self.specs[name].row_shape), np.float16)
        order = np.argsort(rows, kind="stable")
        start = 0
        for part, data, intact in self.slabs(name, np.asarray(rows)[order], view):
            if not intact.all():
                clips = some(self.catalog.clips.id[row] for row in part[~intact])
                raise StoreError(f"{self.path}: '{name}' is damaged for {clips}. Repair it with: {self.command()}")
            out[order[start : start + len(part)]] = data
            start += len(part)
        return out

    def slabs(self, name: str, rows: np.ndarray, view: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Ascending `rows` in pieces of bounded size: the rows, their data, and which match their marks."""
        chunks = self.specs[name].chunks
        span = chunks[0] * max(1, SLAB_BYTES // (2 * int(np.prod(chunks))))
        breaks = np.flatnonzero((np.diff(rows // chunks[0]) > 1) | (np.diff(rows // span) > 0)) + 1
        for part in np.split(rows, breaks) if len(rows) else []:
            data = self._raw(name, int(part[0]), int(part[-1]) + 1, view)
            if not np.array_equal(np.diff(part), np.ones(len(part) - 1)):
                data = data[part - part[0]]
            yield part, data, schema.checksums(data) == self.marks(name)[part, view]

    def frame_index(self, view: int = 0) -> np.ndarray:
        """`[clip, frame]`: each sampled frame's place in a sequential decode, or -1."""
        return self._raw("frame_index", 0, len(self), view)

    @property
    def concealed(self) -> np.ndarray:
        """For each clip, whether the decoder painted over damage in it."""
        return self._raw("concealed", 0, len(self), 0)[:, 0] > 0

    def check_rewritable(self) -> None:
        """A store that is written anew keeps only MORN's own parts."""
        if foreign := sorted(self.group.members() - {*self.specs, "catalog", "text", "manifest", STAGES}):
            raise StoreError(
                f"{self.path} holds {some(foreign)}, which MORN did not write and would lose. Move it out."
            )

    def intact_text(self) -> np.ndarray | None:
        """The text features, or None where there are none or they are damaged."""
        with suppress(*READ_ERRORS):
            text = np.ascontiguousarray(self.group["text"][:])
            if schema.checksum(text) == self.catalog.text_checksum:
                return text
        return None

    def text(self) -> np.ndarray | None:
        """`[class, template, dim]` in the order of `catalog.classes`, or None for a store without text."""
        text = self.intact_text()
        if text is None and self.has_text:
            raise StoreError(f"{self.path}: 'text' is damaged. Repair it with: {self.command()}")
        return text

    def damaged(self) -> np.ndarray:
        """`[clip, view, column]`: what is marked done but does not read back as it was written."""
        bad = np.zeros(self.done.shape, dtype=bool)
        for column, kind in enumerate(self.manifest.marks):
            for view in range(self.manifest.views_of(kind)):
                rows = np.flatnonzero(self.done[:, view, column] > ABSENT)
                for part, _, intact in self.slabs(kind, rows, view):
                    bad[part, view, column] = ~intact
                if kind == "frames" and self.catalog.root:
                    bad[rows, view, column] |= self.frame_index(view)[rows, 0] < 0
        return bad

    def _raw(self, name: str, start: int, stop: int, view: int) -> Any:
        """Rows as stored. A chunk that cannot be read gives the fill value, as a missing one does."""
        spec = self.specs[name]
        shape = (stop - start, *spec.row_shape)
        with suppress(*READ_ERRORS):  # a killed writer may have widened `done` for a kind that it never recorded
            data = self.group[name][*spec.at(slice(start, stop), view), : shape[1]]
            if data.shape == shape:
                return data
        step = spec.chunks[0]
        edges = [start, *range(start - start % step + step, stop, step), stop]
        if len(edges) > 2:
            return np.concatenate([self._raw(name, a, b, view) for a, b in itertools.pairwise(edges)])
        return np.full(shape, spec.fill, spec.dtype)
