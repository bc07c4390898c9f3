"""Arrays in the user's cache, found by what made them and what they are of. Any file there may be lost or damaged."""

import hashlib
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from morn.pipeline.media.source import digest, stamp
from morn.pipeline.progress import log
from morn.pipeline.usercache import user_cache

LARGE_BYTES = 2**24


def place_of(kind: str, made_with: str, content: str) -> Path:
    folder, name = (
        hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32] for text in (made_with, content)
    )
    return user_cache() / "features" / f"{kind}-{folder}" / f"{name}.safetensors"


def read(file: Path) -> dict[str, np.ndarray] | None:
    """None where the file is absent, half written or damaged."""
    with suppress(OSError, SafetensorError, KeyError):
        arrays = load(file.read_bytes())
        if arrays.pop("mark") == _checksum(arrays):
            return arrays
    return None


def write(file: Path, arrays: Mapping[str, np.ndarray]) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(save({**arrays, "mark": np.array([_checksum(arrays)], np.uint32)}))
    except OSError as error:
        _warn_once(error.strerror)


def kept_digest(path: str) -> str:
    """`digest`, which a large file keeps until it is touched."""
    mark, size = stamp(path)
    if size < LARGE_BYTES:
        return digest(path)
    file = place_of("digest", "", f"{path} {mark}")
    if (found := read(file)) is None:
        write(file, found := {"digest": np.frombuffer(digest(path).encode(), np.uint8)})
    return found["digest"].tobytes().decode()


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name], total)
    return total


@cache
def _warn_once(cause: str) -> None:
    log.warning("Features are not being cached (%s). Set MORN_CACHE to a folder with room.", cause)
