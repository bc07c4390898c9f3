"""One clip on its way through a decoding worker and the encoders."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from morn.pipeline.media.inputs import Pictures, Sound
from morn.pipeline.media.source import Source

type Piece = tuple[str, int]
"""A kind of feature and a view: the unit of work for one clip."""


@dataclass(frozen=True)
class Decoding:
    """How every clip of one extraction is decoded."""

    needs: Mapping[str, Pictures | Sound]
    """What each kind of feature is made from."""
    decoder: str = "pyav"
    flip: bool = False
    picture_optional: bool = False
    """Whether a file of sound alone is a clip."""
    worker_functions: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    """For the kinds that the worker computes itself: from the decoded input to the features."""


@dataclass(frozen=True, slots=True)
class Job:
    """The pieces wanted of one clip. `seed` fixes its random views."""

    row: int
    source: Source
    pieces: tuple[Piece, ...]
    seed: int = 0
    played: bool = False
    """Whether it is a block of a recording, which is played through. With no pieces, it asks for the `extent`."""


@dataclass(frozen=True)
class Extent:
    seconds: float
    aspect: float
    """The picture's width over its height."""
    rate: float
    """Frames a second, on average."""


@dataclass(frozen=True)
class ClipData:
    """A job's result: `error`, or an array for each piece that the clip has.

    After decoding, the arrays are the encoders' inputs, or what a worker function returned. After encoding, they are
    all features.
    """

    job: Job
    arrays: dict[Piece, Any] = field(default_factory=dict)
    frame_index: dict[Piece, np.ndarray] = field(default_factory=dict)
    """For a piece made of pictures, their places in a sequential decode."""
    concealed: bool = False
    """Whether the decoder painted over damage in the pictures."""
    extent: Extent | None = None
    error: str = ""
