"""`--decoder decord`. Import this in worker processes only: decord can crash a process that uses CUDA."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import decord
import numpy as np

from morn.pipeline.errors import ClipError
from morn.pipeline.media.picture import Picture, display_matrix
from morn.pipeline.media.source import Source
from morn.pipeline.media.video_reader import VideoReader

MAX_MEAN_DIFFERENCE = 4  # in 8-bit levels, between the two libraries' colour conversions


def iter_decord_frames(reader: VideoReader, segment: Source, indices: Sequence[int]) -> Iterator[Picture]:
    """Yield decord's pixels for ascending `indices`, read sequentially, because its seeking is silently wrong.

    decord also pads a video to the length in its header and ignores mirroring. So the frame count and the display
    properties come from `reader`, and the first frames of the two must agree.
    """
    if not reader.index.trusted:
        list(reader.iter_frames_by_index(segment, []))  # counts the frames
    (first_frame,) = reader.iter_frames_by_time([0.0])
    first_picture = first_frame.to_picture()
    a, b, c, d = display_matrix(first_frame.frame)
    if a * d < b * c or reader.format_name in ("mpeg", "mpegts"):
        raise ClipError("decord misreads mirrored video and MPEG streams; use --decoder pyav")
    requested = set(indices)
    try:
        decord_reader = decord.VideoReader(segment.path, num_threads=1)
        for index in range(indices[-1] + 1):
            decoded = decord_reader.next()
            if index == 0 and not _is_same_picture(decoded.asnumpy(), first_picture.rgb):
                raise ClipError("decord gives the wrong picture for this file; use --decoder pyav")
            if index in requested:
                yield replace(first_picture, rgb=decoded.asnumpy())
    except (decord.DECORDError, RuntimeError, StopIteration) as error:
        raise ClipError("decord cannot read this file; use --decoder pyav") from error


def _is_same_picture(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and np.abs(actual.astype(np.int16) - expected).mean() <= MAX_MEAN_DIFFERENCE
