"""The one rule for writing: a file appears whole or not at all, and replaces only a file that MORN provably wrote."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError

from morn.pipeline.errors import MornError
from morn.pipeline.usercache import user_cache


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new file to write, which becomes `path` if the block ends well. The caller knows that `path` is ours."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        raise MornError(f"Could not write {path}: {error}") from error
    finally:
        if partial.exists():
            partial.unlink()


def is_free(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    """Whether `path` may be written: nothing is there, or a file that `is_ours` recognises."""
    return not path.is_symlink() and (not path.exists() or (path.is_file() and is_ours(path)))


def check_free(path: Path, is_ours: Callable[[Path], bool]) -> None:
    if not is_free(path, is_ours):
        raise MornError(f"{path} exists, and MORN did not write it as it is. Choose another name, or remove it first.")


def write_noted(path: Path, content: bytes) -> None:
    """For a format with no room for a mark of ours. The user's cache notes what was written where."""
    check_free(path, is_noted)
    with replacing(path) as place:
        place.write_bytes(content)
    with suppress(MornError), replacing(_note(path)) as place:
        place.write_bytes(hashlib.sha256(content).digest())


def is_noted(path: Path) -> bool:
    """Whether `write_noted` wrote a file as it is."""
    with path.open("rb") as file:
        return _note(path).is_file() and _note(path).read_bytes() == hashlib.file_digest(file, "sha256").digest()


def _note(path: Path) -> Path:
    return user_cache() / "written" / hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]


def numbered(stem: Path) -> Iterator[Path]:
    """`stem`, `stem-2`, `stem-3` and so on."""
    return (stem.with_name(f"{stem.name}-{number}") if number > 1 else stem for number in count(1))


def first_free(stem: Path, suffixes: Sequence[str], is_ours: Callable[[Path], bool]) -> Path:
    """The first numbered stem under which a file of each suffix may be written."""
    return next(own for own in numbered(stem) if all(is_free(Path(f"{own}{s}"), is_ours) for s in suffixes))


def lock_at(path: Path) -> FileLock:
    """A lock that does not wait, and ends with the process. Its file is always empty."""
    check_free(path, lambda file: file.stat().st_size == 0)
    return FileLock(path, timeout=0)
