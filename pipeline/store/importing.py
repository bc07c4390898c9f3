"""Making a store from features that were computed elsewhere."""

import hashlib
import zipfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from morn.pipeline import limits
from morn.pipeline.datasets.listing import SPLIT_NAMES, Clip, Listing
from morn.pipeline.datasets.seeded import split_by_seed
from morn.pipeline.errors import MornError, look_up, some
from morn.pipeline.features.kinds import find_kind
from morn.pipeline.features.specs import EncoderId, FeatureSet, FeatureSpec
from morn.pipeline.store import schema
from morn.pipeline.store.copying import check_room, create_group
from morn.pipeline.store.formats import Group
from morn.pipeline.store.maintenance import check_vacant
from morn.pipeline.store.schema import ABSENT, Catalog, ClassInfo, ClipTable, Manifest
from morn.pipeline.store.staging import building, write_lock

# Every other array of the file is a kind of feature.
AXES = {
    "labels": ("clip",),
    "split": ("clip",),
    "groups": ("clip",),
    "text": ("class", "template", "text dim"),
    "classes": ("class",),
}
BLOCK = 4096
type Arrays = dict[str, np.ndarray]


def import_features(file: str | Path, target: str | Path, name: str | None = None) -> dict[str, Any]:
    """`name` stands for the encoder. A run moves between imports of one name or, without one, of the same frames."""
    target = Path(target)
    check_vacant(target)
    arrays = _load(Path(file))
    catalog, manifest = _catalog(arrays), Manifest(features=_describe(arrays, name or _name_by_content(arrays)))
    clips = len(catalog.clips)
    with write_lock(target), building(target) as place:
        check_vacant(target)
        check_room(target, manifest, clips)
        group = create_group(place, manifest, clips)
        try:
            _write_features(group, manifest, arrays)
            if "text" in arrays:
                order = arrays["classes"].tolist()
                text = _half("text", arrays["text"][[order.index(info.name) for info in catalog.classes]])
                group.write_text(text)
                catalog.text_checksum = schema.checksum(text)
            group.write_catalog(catalog)
        finally:
            group.close()
    return {"store": str(target), "clips": clips, "classes": len(catalog.classes)}


def _load(file: Path) -> Arrays:
    try:
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise MornError(f"{file} is not a .npz of plain arrays. Save strings with dtype=str ({error}).") from error
    needed = {"frames", "labels"} | ({"classes"} if "text" in arrays else set())
    if missing := sorted(needed - arrays.keys()):
        raise MornError(f"{file} lacks {some(missing)}.")
    for key in {"frames", "text"} & arrays.keys():  # one vector for each clip, or for each class
        arrays[key] = arrays[key][:, None] if arrays[key].ndim == 2 else arrays[key]
    shared: dict[str | int, int] = {}
    by_encoder: dict[object, dict[str | int, int]] = defaultdict(dict)  # kinds of one encoder share their axes
    for key, array in arrays.items():
        if key in AXES:
            _check_shape(f"{file}: '{key}'", array, AXES[key], shared)
        else:
            kind = find_kind(key)
            sizes = by_encoder[kind.encoder]
            sizes["clip"] = shared.setdefault("clip", len(array) if array.ndim else 0)
            _check_shape(f"{file}: '{key}'", array, ("clip", *kind.axes), sizes)
        if array.ndim == 1:
            arrays[key] = array.astype(str)
        elif array.dtype.kind not in "fiu":
            raise MornError(f"{file}: '{key}' holds {array.dtype}, not numbers.")
    limits.check_range("The number of frames", arrays["frames"].shape[1], 1, limits.FRAMES)
    return arrays


def _check_shape(what: str, array: np.ndarray, axes: Sequence[str | int], sizes: dict[str | int, int]) -> None:
    """`sizes` holds the length of each named axis, and learns the ones that are new."""
    found = zip(axes, array.shape, strict=False)
    agree = all(0 < size == (axis if isinstance(axis, int) else sizes.setdefault(axis, size)) for axis, size in found)
    if array.ndim != len(axes) or not agree:
        wanted = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else str(axis) for axis in axes)
        raise MornError(f"{what} has the shape {array.shape}, and should be [{wanted}].")


def _name_by_content(arrays: Arrays) -> str:
    return hashlib.sha256(np.ascontiguousarray(arrays["frames"])).hexdigest()[:24]


def _describe(arrays: Arrays, name: str) -> FeatureSet:
    def encoder(key: str) -> EncoderId:
        return EncoderId(name=name, weights=name, dim=arrays[key].shape[-1])

    kinds = {
        key: FeatureSpec(shape=array.shape[1:], modality=find_kind(key).modality, encoder=encoder(key))
        for key, array in arrays.items()
        if key not in AXES
    }
    return FeatureSet(kinds=kinds, text_encoder=encoder("text") if "text" in arrays else None, imported=True)


def _write_features(group: Group, manifest: Manifest, arrays: Arrays) -> None:
    """A clip's row of NaN, in a kind made from sound, says that it is silent."""
    specs = schema.clip_arrays(manifest, len(arrays["frames"]))
    done = np.zeros(specs["done"].shape, np.uint32)
    for kind, spec in manifest.features.kinds.items():
        for start in range(0, len(done), BLOCK):
            rows = slice(start, start + BLOCK)
            block = arrays[kind][rows]
            silent = np.zeros(len(block), bool)
            if spec.modality == "audio":
                silent = np.isnan(block).reshape(len(block), -1).all(axis=1)
            block = _half(kind, block, silent)
            group[kind][specs[kind].at(rows, 0)] = block
            done[rows, 0, manifest.marks.index(kind)] = np.where(silent, ABSENT, schema.checksums(block))
    group["done"][:] = done


def _half(name: str, values: np.ndarray, excused: np.ndarray | None = None) -> np.ndarray:
    with np.errstate(over="ignore"):
        half = np.ascontiguousarray(values, dtype=np.float16)
    flat = half.reshape(len(half), -1).view(np.uint16) & 0x7FFF
    # A row of zeros is a lost one, except for the flow of a clip in which nothing moves.
    faulty = (flat.max(axis=1) >= 0x7C00) | (~flat.any(axis=1) & (name != "flow"))  # the exponent of NaN and infinity
    if (faulty if excused is None else faulty & ~excused).any():
        raise MornError(f"'{name}' has a row that is all zeros, or holds NaN or a value too large for float16.")
    return half


def _given_splits(labels: list[str], splits: list[str]) -> Mapping[str, str | None]:
    named = {name: look_up("split", name.strip().lower(), SPLIT_NAMES) for name in set(splits)}
    pairs = sorted(set(zip(labels, splits, strict=True)))
    return Listing(Path(), [Clip(f"{n}", label, named[s], None) for n, (label, s) in enumerate(pairs)]).class_splits()


def _catalog(arrays: Arrays) -> Catalog:
    labels, count = arrays["labels"].tolist(), len(arrays["labels"])
    split_of = (
        _given_splits(labels, arrays["split"].tolist()) if "split" in arrays else split_by_seed(set(labels), 0, {})
    )
    if "text" in arrays and (missing := sorted(set(labels) - set(arrays["classes"].tolist()))):
        raise MornError(f"'classes' lacks these labels: {some(missing)}.")
    blank: dict[str, Any] = dict.fromkeys(("path", "signature", "stamp", "state", "reason"), [""] * count)
    blank |= dict.fromkeys(("start", "end", "sound"), [None] * count)
    return Catalog(
        dataset="imported",
        templates=[f"imported {n}" for n in range(arrays["text"].shape[1])] if "text" in arrays else [],
        classes=[
            ClassInfo(name=label, split=str(split_of[label]), words=label, expected=size)
            for label, size in sorted(Counter(labels).items())
        ],
        clips=ClipTable(
            id=[f"{row:07}" for row in range(count)],
            label=labels,
            group=arrays["groups"].tolist() if "groups" in arrays else [""] * count,
            **blank,
        ),
    )
