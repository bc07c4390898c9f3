"""Decoding a clip's sound."""

import av
import numpy as np

from morn.pipeline.errors import ClipError
from morn.pipeline.media.container import may_restart_its_clock, open_container
from morn.pipeline.media.source import Source, is_stills

MOST_SECONDS = 30
_SILENCE = 1e-4  # a few steps of 16-bit audio


def read_sound(source: Source, rate: int) -> np.ndarray | None:
    """Mono samples at `rate`, from the middle of a long clip. None for no track, or a silent one."""
    path = source.sound or source.path
    if is_stills(path):
        return None
    with open_container(path) as container:
        stream = container.streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            return None
        if stream.codec_context is None:
            raise ClipError("the codec of its sound is not supported")
        start = source.start or 0.0
        end = source.end or (container.duration or np.inf) / av.time_base
        if MOST_SECONDS < end - start < np.inf:
            start = (start + end - MOST_SECONDS) / 2
        most = round(rate * min((source.end or np.inf) - start, MOST_SECONDS))
        origin = (container.start_time or 0) / av.time_base
        if start > 1 and not may_restart_its_clock(container):  # where times repeat, only counting finds the place
            container.seek(int((origin + start - 1) * av.time_base))
        resampler = av.AudioResampler("flt", "mono", rate)
        pieces, total, skip = [], 0, None
        for frame in container.decode(stream):
            if skip is None:
                skip = max(0, round((start + origin - (frame.time or 0)) * rate))
            for piece in resampler.resample(frame):
                pieces.append(piece.to_ndarray()[0, max(0, skip - total) :].copy())
                total += piece.samples
            if total >= skip + most:
                break
        pieces += [piece.to_ndarray()[0] for piece in resampler.resample(None)]
    samples = np.concatenate(pieces)[:most] if pieces else np.zeros(0)
    return samples if np.abs(samples).max(initial=0) > _SILENCE else None
