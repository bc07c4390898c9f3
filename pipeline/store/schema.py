"""What a store holds, in either format. docs/store.md describes it."""

import json
import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from morn.pipeline.errors import StoreError
from morn.pipeline.features.specs import FeatureSet
from morn.pipeline.records import Record

FORMAT_VERSION = 2
FIRST_MARKS = ("frames", "patches", "audio")  # the columns of `done` in format 1, which keep their places
# A mark in `done` is one of these two, or the checksum of the data.
NOT_DONE, ABSENT = 0, 1
CHUNK_BYTES = 2**18


def checksum(data: np.ndarray | bytes) -> int:
    return max(zlib.crc32(data), ABSENT + 1)


def checksums(rows: np.ndarray) -> np.ndarray:
    return np.fromiter(map(checksum, np.ascontiguousarray(rows)), np.uint32, len(rows))


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    features: FeatureSet
    views: int = 1
    flip: bool = False

    @classmethod
    def parse(cls, text: str, path: Path) -> Manifest:
        try:
            values = json.loads(text)
            if (version := values["format_version"]) > FORMAT_VERSION:
                raise StoreError(f"{path} has format {version}; this MORN reads up to {FORMAT_VERSION}. Upgrade it.")
            return cls._from_format_1(values) if version == 1 else cls.model_validate(values)
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(f"{path} is not a MORN store, or its manifest is damaged.") from error

    @classmethod
    def _from_format_1(cls, old: dict[str, Any]) -> Manifest:
        """Its arrays are those of format 2 as they stand, so writing the manifest is the whole migration."""
        features = FeatureSet.model_validate(old["settings"])
        features = features.only([*["patches"] * old["patches"], *features.kinds])
        return cls(features=features, views=old["views"], flip=old["flip"])

    @property
    def kinds(self) -> list[str]:
        return list(self.features.kinds)

    @property
    def marks(self) -> list[str]:
        """The kind of each column of `done`."""
        return list(dict.fromkeys([*FIRST_MARKS, *self.features.kinds]))

    def views_of(self, kind: str) -> int:
        """How many views of `kind` a finished clip has."""
        spec = self.features.kinds.get(kind)
        return 0 if spec is None else self.views if spec.modality == "visual" else 1

    @property
    def wanted(self) -> np.ndarray:
        """`[view, column]`: the marks that a finished clip has."""
        return np.arange(self.views)[:, None] < [self.views_of(kind) for kind in self.marks]


class ClassInfo(Record):
    name: str
    split: str
    words: str
    """What stands for the class in prompts."""
    expected: int


class ClipTable(BaseModel):
    """One list for each column, in row order. `label` may be empty.

    `state` is empty, "failed", "gone" or "unlisted".
    """

    id: list[str] = []
    label: list[str] = []
    path: list[str] = []
    group: list[str] = []
    start: list[float | None] = []
    end: list[float | None] = []
    sound: list[str | None] = []
    signature: list[str] = []
    stamp: list[str] = []
    state: list[str] = []
    reason: list[str] = []

    def __len__(self) -> int:
        return len(self.id)

    def put(self, row: int, **values: Any) -> None:
        """Set a whole row; the row after the last is appended."""
        for name, column in vars(self).items():
            column[row : row + 1] = [values[name]]

    def take(self, rows: np.ndarray) -> ClipTable:
        return ClipTable(**{name: [column[row] for row in rows.tolist()] for name, column in vars(self).items()})


class Catalog(BaseModel):
    """Classes and clips. It is one document, so that it changes all at once."""

    dataset: str = ""
    root: str = ""
    command: list[str] = []
    """The arguments of `morn-extract` that update this store."""
    benchmark: bool = False
    split_seed: int = 0
    templates: list[str] = []
    text_checksum: int = NOT_DONE
    classes: list[ClassInfo] = []
    clips: ClipTable = ClipTable()

    def dump(self) -> list[str]:
        text = self.model_dump_json()
        return [text, str(checksum(text.encode()))]

    @classmethod
    def parse(cls, text: str | bytes, mark: str | bytes) -> Catalog | None:
        data = text.encode() if isinstance(text, str) else text
        try:
            return cls.model_validate_json(data) if checksum(data) == int(mark) else None
        except ValidationError, ValueError:
            return None


@dataclass(frozen=True)
class ArraySpec:
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: str = "float16"
    fill: float = np.nan  # never zero, which could pass for a feature
    has_views: bool = True

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Of one view of one clip."""
        return self.shape[1 + self.has_views :]

    def at(self, rows: Any, view: int) -> tuple:
        """The index of some clips' data for one view."""
        return (rows, view) if self.has_views else (rows,)


def clip_arrays(manifest: Manifest, clips: int) -> dict[str, ArraySpec]:
    """The arrays that have a row for each clip."""
    views, marks, frames = manifest.views, len(manifest.marks), manifest.features.frames
    specs = {
        "done": ArraySpec((clips, views, marks), (16384, 1, marks), "uint32", NOT_DONE),
        "frame_index": ArraySpec((clips, views, frames), (4096, 1, frames), "int32", -1),
        "concealed": ArraySpec((clips, 1), (2**16, 1), "uint8", 0, has_views=False),
    }
    for kind, spec in manifest.features.kinds.items():
        if spec.modality == "visual":
            rows = max(1, min(256, CHUNK_BYTES // (2 * math.prod(spec.shape))))
            specs[kind] = ArraySpec((clips, views, *spec.shape), (rows, 1, *spec.shape))
        else:
            specs[kind] = ArraySpec((clips, *spec.shape), (256, *spec.shape), has_views=False)
    return specs
