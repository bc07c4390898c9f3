"""The kind `thumbnails`: tiny grey pictures, by which cuts of one recording are recognised."""

from typing import TYPE_CHECKING

import numpy as np

from morn.pipeline.features.encoder import Encoder, EncoderSettings
from morn.pipeline.media.inputs import Framing, Pictures

if TYPE_CHECKING:  # The decoding workers import this module, and do without torch.
    import torch

FRAMES, SIDE = 8, 12


class ThumbnailEncoder(Encoder):
    def __init__(self, settings: EncoderSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.needs = Pictures(FRAMES, Framing(size=SIDE, squash=True, filter="area"))
        self.shapes = {"thumbnails": (FRAMES, SIDE, SIDE)}
        self.worker_functions = {"thumbnails": compute_thumbnails}


def compute_thumbnails(frames: np.ndarray) -> np.ndarray:
    return frames.mean(-1) / 255
