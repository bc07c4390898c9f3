"""Stand-ins for decoding."""

import os
import signal
import time

from morn.pipeline.extraction.local import Extractor
from morn.pipeline.media.decode import decode
from morn.pipeline.media.inputs import NativeFrames, ResizeCrop
from morn.pipeline.media.worker_pool import DecodePool


def decode_here(monkeypatch):
    """In the test's own process, where a worker would have to start many times over."""
    monkeypatch.setattr(DecodePool, "decode", lambda self, jobs, decoding, *_: (decode(job, decoding) for job in jobs))
    monkeypatch.setattr(Extractor, "warm_up", lambda self, *_: None)


def moody_decode(job, decoding):
    """Workers import this module, so it must not import torch."""
    if job.row == 5:
        time.sleep(600)
    if job.row == 9:
        os.kill(os.getpid(), signal.SIGKILL)
    return decode(job, decoding)


def wrap_frames(frames):
    """Return square frames as the workers deliver them to an encoder that resizes on its device."""
    return NativeFrames.from_frames(frames, ResizeCrop.make_identity(len(frames[0])))
