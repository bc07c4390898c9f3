"""The writer's lock, and the steps by which a whole store appears or is replaced at once.

`<store>.staging` is a Zarr store that is to become `<store>`. While it exists it is the store: readers and the next
writer open it. Its attribute `stages` proves that, by naming the state of `<store>` that it was made from. Anything
half-built lives in a scratch folder with a random name.
"""

import glob
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from morn.pipeline.errors import StoreError
from morn.pipeline.outputs import lock_at
from morn.pipeline.store.formats import READ_ERRORS, Group, check_suffix, is_hdf5
from morn.pipeline.store.schema import Catalog

STAGES = "stages"
_SCRATCH_MARK = "made-by-morn-and-safe-to-delete"


def staging_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.staging")


def current(path: Path) -> Path | None:
    """Where the newest state of the store at `path` is, if it has one."""
    return staging_of(path) if is_staged(path) else path if path.exists(follow_symlinks=False) else None


def is_staged(path: Path) -> bool:
    """Whether `<store>.staging` exists and provably belongs to this store."""
    staging = staging_of(path)
    if not staging.is_dir():
        return False
    with suppress(*READ_ERRORS):
        attributes = Group(staging).root.attrs
        if STAGES in attributes:  # its state is the store's own where a kill came just after publishing
            return not path.exists() or _state(path) in (attributes[STAGES], _state(staging))
        if attributes["manifest"].startswith('{"format_version":1,'):  # which left no such proof
            return not path.exists() or (is_hdf5(path) and _catalog(path).root == _catalog(staging).root != "")
    return False


def mark_as_staging(group: Group, path: Path) -> None:
    group.root.attrs[STAGES] = _state(path) if path.exists() else ""


def _catalog(location: Path) -> Catalog:
    with closing(Group(location)) as group:
        return group.read_catalog() or Catalog()


def _state(location: Path) -> str:
    """The catalog's checksum."""
    return _catalog(location).dump()[1]


@contextmanager
def write_lock(path: Path) -> Iterator[None]:
    """Hold the store's lock, which ends with the process. A failed write becomes a `StoreError`."""
    check_suffix(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with lock_at(path.with_name(f"{path.name}.lock")):
            for mark in list(path.parent.glob(f".{glob.escape(path.name)}.scratch-????????/{_SCRATCH_MARK}")):
                shutil.rmtree(mark.parent, ignore_errors=True)  # a killed writer's
            yield
    except Timeout as error:
        raise StoreError(f"Another process is writing {path}. Wait until it ends.") from error
    except OSError as error:
        raise StoreError(
            f"Could not finish writing {path}: {error}. Finished work is kept; mend that and run this again."
        ) from error


@contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.scratch-", dir=path.parent) as folder:
        Path(folder, _SCRATCH_MARK).touch()
        yield Path(folder)


@contextmanager
def building(path: Path) -> Iterator[Path]:
    """A place to build the store at `path`, which appears only if the block ends well."""
    with _scratch(path) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


@contextmanager
def building_staging(path: Path) -> Iterator[Path]:
    """The same for the staged form of the store at `path`."""
    staging = staging_of(path)
    if staging.exists(follow_symlinks=False):
        raise StoreError(f"{staging} is in the way, and is not a staged form of {path}. Rename it, and run this again.")
    with _scratch(path) as scratch:
        yield scratch / staging.name
        mark_as_staging(Group(scratch / staging.name, "r+"), path)
        (scratch / staging.name).rename(staging)


def discard(path: Path, folder: Path) -> None:
    """Remove a Zarr folder of the store at `path`, so that it is whole until it is gone."""
    if folder.exists():
        with _scratch(path) as scratch:
            folder.rename(scratch / "discarded")
