"""Showing pictures whose numbers have no declared range: 12 bits kept in 16, thermal counts, or floats."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_OUTLIERS = 0.1  # percent at each end, such as a sensor's dead pixels
_LEAST_USED = 0.5


@dataclass(frozen=True)
class Levels:
    """The values shown as black and as white. One pair serves a whole clip, so that changes in brightness stay."""

    black: float
    white: float

    @classmethod
    def of(cls, pictures: Iterable[np.ndarray]) -> Levels:
        """The usual range that the pictures fill at least half of, or else their own."""
        values = np.concatenate([picture[:: -(-len(picture) // 256)].ravel() for picture in pictures])
        values = values[np.isfinite(values)]
        low, high = np.percentile(values, [_OUTLIERS, 100 - _OUTLIERS]).tolist() if values.size else (0.0, 0.0)
        white = next((white for white in _USUAL_WHITES if high <= white), high)
        return cls(0, white) if low == high or (low >= 0 and high - low >= _LEAST_USED * white) else cls(low, high)

    def to_8_bits(self, picture: np.ndarray) -> np.ndarray:
        scaled = (picture.astype(np.float32) - self.black) * (255 / (self.white - self.black))
        return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
