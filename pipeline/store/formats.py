"""The few operations in which Zarr and HDF5 differ."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from morn.pipeline.errors import StoreError
from morn.pipeline.media.source import is_litter
from morn.pipeline.store.schema import ArraySpec, Catalog, Manifest

HDF5_SUFFIXES = (".h5", ".hdf5")
# What either library raises on a missing or damaged part.
READ_ERRORS = (OSError, ValueError, KeyError, RuntimeError, TypeError)


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in HDF5_SUFFIXES


def check_suffix(path: Path) -> None:
    if not is_hdf5(path) and path.suffix.lower() != ".zarr":
        raise StoreError(f"A store's name ends in .zarr or .h5, and {path} does not.")


class Group:
    """An open store. `group[name]` is an array that can be sliced."""

    def __init__(self, path: Path, mode: str = "r") -> None:
        """`mode` is "r", "r+" (Zarr only) or "w-" (create)."""
        self.path, self.hdf5 = path, is_hdf5(path)
        self.arrays: dict[str, Any] = {}
        if self.hdf5:
            import h5py

            self.root = h5py.File(path, mode, rdcc_nbytes=0)
        else:
            import zarr

            self.root = zarr.open_group(path, mode=mode, zarr_format=3)  # type: ignore[arg-type]

    def __getitem__(self, name: str) -> Any:
        if name not in self.arrays:
            self.arrays[name] = self.root[name]
        return self.arrays[name]

    def close(self) -> None:
        if self.hdf5:
            self.root.close()

    def create(self, name: str, spec: ArraySpec) -> Any:
        """Features are not compressed: they would shrink by a tenth, and load at half the speed."""
        if self.hdf5:
            chunks = tuple(map(min, spec.chunks, spec.shape, strict=True)) if all(spec.shape) else None
            guarded = spec.dtype != "float16" and chunks is not None
            array = self.root.create_dataset(
                name, spec.shape, spec.dtype, chunks=chunks, fillvalue=spec.fill, fletcher32=guarded
            )
        else:
            array = self.root.create_array(
                name,
                shape=spec.shape,
                chunks=spec.chunks,
                dtype=spec.dtype,
                fill_value=spec.fill,
                compressors=None if spec.dtype == "float16" else _zstd(),
                config={"write_empty_chunks": True},
                overwrite=True,
            )
        self.arrays[name] = array
        return array

    def read_catalog(self) -> Catalog | None:
        """None where it is damaged."""
        with suppress(*READ_ERRORS):
            return Catalog.parse(*self["catalog"][:])
        return None

    def members(self) -> set[str]:
        """The names of its arrays and attributes, and of any file in a Zarr folder."""
        inside = self.root if self.hdf5 else (entry.name for entry in self.path.iterdir() if not is_litter(entry.name))
        return {*inside, *self.root.attrs} - {"zarr.json"}

    def write_text(self, text: np.ndarray) -> None:
        self.create("text", ArraySpec(text.shape, text.shape))[:] = text

    def write_manifest(self, manifest: Manifest) -> None:
        self.root.attrs["manifest"] = manifest.model_dump_json()

    def write_catalog(self, catalog: Catalog) -> None:
        """In Zarr it is a single chunk, which is replaced by a rename."""
        if self.hdf5:
            self.root["catalog"] = catalog.dump()
            return
        try:
            array = self["catalog"]
        except READ_ERRORS:
            array = self.root.create_array("catalog", shape=(2,), dtype=str, compressors=_zstd(), overwrite=True)
        array[:] = np.array(catalog.dump(), dtype=np.dtypes.StringDType())


def _zstd() -> Any:
    from zarr.codecs import ZstdCodec

    return ZstdCodec(level=1, checksum=True)
