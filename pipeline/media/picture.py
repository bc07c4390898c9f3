"""A decoded frame as a player shows it."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import SupportsFloat

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

PQ, HLG = 16, 18  # transfer characteristics, as ITU-T H.273 numbers them
_BT2020_PRIMARIES = 9
_LUMA_2020 = np.array([0.2627, 0.6780, 0.0593], dtype=np.float32)
_BT2020_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], dtype=np.float32
)
_WHITE_NITS, _KNEE = 203, 0.5  # diffuse white (ITU-R BT.2408), and where highlights begin to roll off


@dataclass(frozen=True)
class Picture:
    """Upright RGB `[height, width, 3]`. Resizing applies `pixel_aspect`, and `to_sdr` follows it.

    It is uint8, unless its numbers have no declared range: see `levels.py`.
    """

    rgb: np.ndarray
    pixel_aspect: float = 1.0
    transfer: int = 0
    wide_gamut: bool = False

    @property
    def has_declared_range(self) -> bool:
        return self.rgb.dtype == np.uint8

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    def to_picture(self) -> Picture:
        return self

    def to_gray(self, side: int) -> np.ndarray:
        """Return uint8 luma `[side, side]`."""
        gray = cv2.cvtColor(np.ascontiguousarray(self.rgb), cv2.COLOR_RGB2GRAY)
        return cv2.resize(gray, (side, side), interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class RawFrame:
    """A frame as the decoder gave it. It is converted on demand, by its own colour matrix, range and display matrix."""

    frame: av.VideoFrame
    pixel_aspect: SupportsFloat | None

    @property
    def has_declared_range(self) -> bool:
        return self._output_format == "rgb24"

    def to_picture(self) -> Picture:
        return self._picture

    def to_gray(self, side: int) -> np.ndarray:
        """Return upright, full-range uint8 luma `[side, side]`, without converting the colours."""
        scaled = _get_reformatter(f"gray {side}").reformat(
            self.frame, side, side, "gray", dst_color_range="JPEG", interpolation="AREA", threads=1
        )
        return _orient_pixels(scaled.to_ndarray(), display_matrix(self.frame))

    @cached_property
    def _output_format(self) -> str:
        pixel_format = self.frame.format
        depth = pixel_format.components[0].bits
        if depth > 8 and len(pixel_format.components) == 1:
            return "gray16le" if depth <= 16 else "grayf32le"
        return "rgb48le" if depth == 16 and pixel_format.is_rgb and self.frame.color_trc not in (PQ, HLG) else "rgb24"

    @cached_property
    def _picture(self) -> Picture:
        frame = self.frame
        pixels = _get_reformatter("rgb").reformat(frame, format=self._output_format, threads=1).to_ndarray()
        if pixels.ndim == 2:
            pixels = pixels[..., None].repeat(3, axis=-1)
        matrix = display_matrix(frame)
        aspect = float(self.pixel_aspect or 1)
        if _swaps_axes(matrix):
            aspect = 1 / aspect
        wide_gamut = frame.color_primaries == _BT2020_PRIMARIES
        return Picture(_orient_pixels(pixels, matrix), aspect, frame.color_trc, wide_gamut)


@cache
def _get_reformatter(purpose: str) -> VideoReformatter:
    """Return one for each `purpose`: setting it up for another output costs ten conversions of a small frame."""
    return VideoReformatter()


def display_matrix(frame: av.VideoFrame) -> list[int]:
    """`[a, b, c, d]`: a stored pixel (x, y) is shown at (a x + c y, b x + d y), up to scale."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return [1, 0, 0, 1] if matrix is None else np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()


def _swaps_axes(matrix: list[int]) -> bool:
    return abs(matrix[1]) > abs(matrix[0])


def _orient_pixels(pixels: np.ndarray, matrix: list[int]) -> np.ndarray:
    """Rotate and mirror `[height, width, ...]` by a display matrix."""
    a, b, c, d = matrix
    x_scale, y_scale = (c, b) if _swaps_axes(matrix) else (a, d)
    if _swaps_axes(matrix):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]


def to_sdr(rgb: np.ndarray, picture: Picture) -> np.ndarray:
    """Map HLG or PQ code values (ITU-R BT.2100) to standard range. Other pictures pass unchanged.

    FFmpeg's own conversion burns out highlights, and takes a second to set up for each clip.
    """
    if not picture.is_hdr:
        return rgb
    code = np.linspace(0, 1, 256, dtype=np.float32)
    if picture.transfer == PQ:
        root = code ** (1 / 78.84375)
        nits = (10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** 6.277395)[rgb]
    else:
        scene = np.where(code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene[rgb] * (scene[rgb] @ _LUMA_2020)[..., None] ** 0.2
    light = np.maximum(nits @ _BT2020_TO_709.T if picture.wide_gamut else nits, 0) / _WHITE_NITS
    peak = np.maximum(light.max(axis=-1, keepdims=True), _KNEE)
    light *= (1 - (1 - _KNEE) ** 2 / (peak - 2 * _KNEE + 1)) / peak
    return np.round(255 * light ** (1 / 2.4)).astype(np.uint8)
