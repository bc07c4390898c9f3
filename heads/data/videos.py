"""Features that an encoder computes from the videos as they are asked for, for fine-tuning."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from morn.heads.data.features import FeatureSource
from morn.heads.data.split import Split
from morn.heads.models.episode import Features, Prompts
from morn.pipeline import FRAME_KINDS, TunableEncoder


class VideoSource(FeatureSource):
    """The frame encoder's kinds come from the videos if it is tuned, or if the store lacks them. Others are stored."""

    def __init__(
        self,
        split: Split,
        kinds: Sequence[str],
        device: torch.device,
        encoder: TunableEncoder,
        tuned_vision: bool,
        tuned_text: bool,
    ) -> None:
        self.from_videos = [
            k for k in kinds if k in FRAME_KINDS and (tuned_vision or k not in split.store.features.kinds)
        ]
        super().__init__(split, [kind for kind in kinds if kind not in self.from_videos], device)
        self.kinds, self.encoder, self.tuned_text = tuple(kinds), encoder, tuned_text
        if self.from_videos:
            encoder.check_videos(split.rows.tolist())
            specs = split.store.features.only(self.from_videos).kinds
            self.clip_bytes += 2 * sum(math.prod(specs[kind].shape) for kind in self.from_videos)

    def take(self, clips: np.ndarray, rng: np.random.Generator | None = None) -> Features:
        """With `rng`, a random view of each clip. Without, what `morn-extract` would store."""
        if not self.from_videos:
            return super().take(clips, rng)
        encoded = self.encoder.encode_clips(
            self.split.rows[clips].tolist(), self._draw_views(clips, rng), self.from_videos
        )
        features = Features(super().take(clips).arrays | encoded)
        return features.map(lambda array: array.half().float()) if rng is None else features

    def prefetch(self, clips: np.ndarray, rng: np.random.Generator) -> None:
        if self.from_videos:
            self.encoder.prefetch(self.split.rows[clips].tolist(), self._draw_views(clips, rng))

    def prompts(self, classes: np.ndarray) -> tuple[Prompts | None, np.ndarray]:
        if not self.tuned_text:
            return super().prompts(classes)
        distinct, places = np.unique(classes, return_inverse=True)
        text = self.encoder.encode_classes(self.split.class_rows[distinct].tolist())
        return Prompts.of(text if torch.is_grad_enabled() else text.half().float()), places.reshape(classes.shape)

    def _draw_views(self, clips: np.ndarray, rng: np.random.Generator | None) -> list[int]:
        if rng is None:
            return [0] * len(clips)
        stop = self.encoder.cached_views + 1 if self.encoder.cached_views else 2**31
        return rng.integers(1, stop, size=len(clips)).tolist()
