"""Which frames and which crop make each view of a clip."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from morn.pipeline import limits
from morn.pipeline.errors import ClipError
from morn.pipeline.media.inputs import Framing, ResizeCrop
from morn.pipeline.media.picture import Picture, RawFrame, to_sdr

MAX_ZOOM = 1.3


@dataclass(frozen=True)
class View:
    """`moments` places one frame within each equal segment; `x` and `y` place the crop. All are in [0, 1)."""

    moments: np.ndarray
    zoom: float = 1.0
    x: float = 0.5
    y: float = 0.5
    mirrored: bool = False

    @classmethod
    def numbered(cls, number: int, frames: int, seed: int, flip: bool) -> View:
        """View 0 is the test view. The others are random, and depend only on their number and `seed`."""
        if number == 0:
            return cls(np.full(frames, 0.5))
        rng = np.random.default_rng([seed, number])
        zoom, x, y, coin = rng.random(4)
        return cls(rng.random(frames), 1 + zoom * (MAX_ZOOM - 1), x, y, bool(flip and coin < 0.5))

    def indices(self, span: range) -> np.ndarray:
        frames = len(self.moments)
        return span.start + ((np.arange(frames) + self.moments) * len(span) / frames).astype(np.int64)

    def plan_crop(self, picture: Picture, framing: Framing) -> ResizeCrop:
        """Return the geometry that fits `picture` to `framing`: for the test view, open_clip's own."""
        display_height = picture.rgb.shape[0]
        display_width = picture.rgb.shape[1] * picture.pixel_aspect
        short_side = min(display_height, display_width)
        if max(display_height, display_width) > limits.ASPECT * short_side:
            raise ClipError(f"the picture is more than {limits.ASPECT} times as long as it is wide")
        side = round(framing.size * self.zoom)
        if framing.squash:
            return self._position_crop(side, side, framing)
        height = max(framing.size, int(side * display_height / short_side))
        width = max(framing.size, int(side * display_width / short_side))
        return self._position_crop(height, width, framing)

    def crop(self, picture: Picture, framing: Framing) -> np.ndarray:
        """Return uint8 RGB `[size, size, 3]`."""
        geometry = self.plan_crop(picture, framing)
        resized = _resize(np.ascontiguousarray(picture.rgb), geometry.height, geometry.width, framing.filter)
        return to_sdr(_apply_crop(resized, geometry), picture)

    def crop_gray(self, frame: RawFrame | Picture, framing: Framing) -> np.ndarray:
        """Return uint8 luma `[size, size]` of the whole picture, squashed to a square."""
        side = round(framing.size * self.zoom)
        return _apply_crop(frame.to_gray(side), self._position_crop(side, side, framing))

    def _position_crop(self, height: int, width: int, framing: Framing) -> ResizeCrop:
        top = round((height - framing.size) * self.y)
        left = round((width - framing.size) * self.x)
        return ResizeCrop(height, width, top, left, framing.size, self.mirrored)


def _apply_crop(resized: np.ndarray, geometry: ResizeCrop) -> np.ndarray:
    cropped = resized[geometry.rows, geometry.columns]
    return cropped[:, ::-1] if geometry.mirrored else cropped


def _resize(rgb: np.ndarray, height: int, width: int, filter: str) -> np.ndarray:
    """Image models were trained on Pillow's pictures. FFmpeg's scaler, or OpenCV's, would change their features."""
    if filter == "area":
        return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling[filter.upper()]))
