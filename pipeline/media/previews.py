"""Small pictures of a clip for people to look at, as one JPEG strip. Every browser shows that, whatever the codec."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from morn.pipeline.media.inputs import Framing, Pictures
from morn.pipeline.media.jobs import Decoding, Job
from morn.pipeline.media.source import Source
from morn.pipeline.media.worker_pool import DecodePool

FRAMES, SIDE, QUALITY = 8, 128, 60
PREVIEW = Pictures(FRAMES, Framing(size=SIDE, squash=True, filter="area"))
PIECE = ("preview", 0)


def to_strip(frames: Sequence[np.ndarray] | np.ndarray) -> bytes:
    """The frames, from top to bottom."""
    file = io.BytesIO()
    Image.fromarray(np.concatenate(frames)).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()


def encode_strip(frames: np.ndarray) -> np.ndarray:
    """Return `to_strip`'s bytes as a uint8 array."""
    return np.frombuffer(to_strip(frames), np.uint8)


def from_strip(strip: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(strip), formats=["JPEG"])).reshape(-1, SIDE, SIDE, 3)


def decode_previews(sources: Sequence[Source]) -> Iterator[np.ndarray | None]:
    """Each clip's frames, or None where it cannot be read."""
    with DecodePool(1) as pool:
        jobs = [Job(row, source, (PIECE,)) for row, source in enumerate(sources)]
        for clip in pool.decode(jobs, Decoding({PIECE[0]: PREVIEW})):
            yield clip.arrays.get(PIECE)
