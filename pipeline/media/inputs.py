"""What an encoder can ask to have decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from pydantic import ConfigDict

from morn.pipeline.records import Record


class Framing(Record):
    """How a picture is fitted to an encoder.

    Args:
        size: The side of the square, in pixels.
        squash: Squeeze the whole picture into the square, in place of cropping its centre.
        filter: How to resize. `area` is much the fastest, and the others are exactly Pillow's.
    """

    model_config = ConfigDict(defer_build=False)  # or help() would show no parameters

    size: int = 224
    squash: bool = False
    filter: Literal["bicubic", "bilinear", "area"] = "bicubic"


@dataclass(frozen=True)
class Pictures:
    """Frames spread evenly over a clip, as uint8 RGB `[frame, size, size, 3]`.

    Args:
        frames: How many. A shorter clip repeats some.
        framing: Their size and crop.
    """

    frames: int
    framing: Framing


@dataclass(frozen=True)
class GrayPictures(Pictures):
    """The luma of the same frames, as uint8 `[frame, size, size]`, always squashed with the `area` filter."""


@dataclass(frozen=True)
class NativePictures(Pictures):
    """The same frames as `NativeFrames`, which the encoder resizes on its device."""


@dataclass(frozen=True)
class ResizeCrop:
    """Resize to `height` x `width`, crop a square of `size` at (`top`, `left`), and then mirror it if `mirrored`."""

    height: int
    width: int
    top: int
    left: int
    size: int
    mirrored: bool = False

    @classmethod
    def make_identity(cls, size: int) -> Self:
        return cls(size, size, 0, 0, size)

    @property
    def rows(self) -> slice:
        return slice(self.top, self.top + self.size)

    @property
    def columns(self) -> slice:
        return slice(self.left, self.left + self.size)


@dataclass(frozen=True)
class NativeFrames:
    """One view's frames before resizing. A frame that repeats its predecessor, as a still's do, is held once."""

    pixels: np.ndarray
    """uint8 `[distinct frame, height, width, 3]`."""
    frame_rows: np.ndarray
    """`[frame]`: each frame's row in `pixels`."""
    geometry: ResizeCrop

    @classmethod
    def from_frames(cls, frames: Sequence[np.ndarray], geometry: ResizeCrop) -> Self:
        is_new = mark_new_frames(frames)
        distinct = [frame for frame, new in zip(frames, is_new, strict=True) if new]
        pixels = np.stack(distinct, out=np.empty((len(distinct), *distinct[0].shape), np.uint8))
        return cls(pixels, np.cumsum(is_new) - 1, geometry)


def mark_new_frames(frames: Sequence[np.ndarray] | np.ndarray) -> list[bool]:
    """Return, for each frame, whether it differs from its predecessor. The middle row usually decides."""
    middle = len(frames[0]) // 2
    return [
        True,
        *(a[middle].tobytes() != b[middle].tobytes() or not np.array_equal(a, b) for a, b in pairwise(frames)),
    ]


@dataclass(frozen=True)
class Sound:
    """A clip's sound, as float32 mono `[sample]`.

    Args:
        rate: Samples a second.
    """

    rate: int
