"""A head together with the encoders that feed it, for clips that are in no store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from morn.heads.data.split import dims_of
from morn.heads.models.base import Head
from morn.heads.models.episode import Features
from morn.heads.prediction.other_things import OTHER_THINGS, TEMPLATES_USED
from morn.heads.runs.config import head_settings, untrained_head
from morn.heads.runs.folder import load_weights, open_run
from morn.heads.runs.own_heads import find_head
from morn.pipeline import TEMPLATES, ClipFeatures, FeatureCache, FeatureChoice, FeatureSet, Source, Timeline
from morn.pipeline.errors import MornError
from morn.pipeline.progress import log
from morn.pipeline.records import Record

DEFAULT_ENCODER = "ViT-B-32"  # docs/encoders.md has the measurements


class ModelSpec(Record):
    head: str
    settings: dict[str, Any]
    features: FeatureSet
    templates: Sequence[str] = TEMPLATES
    temperature: float = 1.0


class Model:
    def __init__(self, spec: ModelSpec, head: Head, cache: FeatureCache) -> None:
        self.spec, self.head, self.cache = spec, head, cache

    @classmethod
    def untrained(
        cls, head: str, settings: Mapping[str, Any], choice: FeatureChoice, device: str | None, workers: int | None
    ) -> Self:
        head_settings(head, settings)  # a wrong name is refused before the encoder loads
        cache = _cache_for(choice, device, workers)
        spec = ModelSpec(head=head, settings=dict(settings), features=cache.features.only(choice.kinds))
        return cls(spec, untrained_head(head, settings, dims_of(spec.features)), cache)

    @classmethod
    def of_run(cls, path: str | Path, device: str | None, workers: int | None) -> Self:
        run = open_run(path)
        spec = ModelSpec(
            head=run.info.config.head,
            settings=run.info.head_settings,
            features=run.features,
            templates=run.info.templates,
            temperature=run.temperature,
        )
        return cls.restore(spec, run.best[0], run.path, device, workers)

    @classmethod
    def restore(
        cls, spec: ModelSpec, weights: Mapping[str, torch.Tensor], origin: Path, device: str | None, workers: int | None
    ) -> Self:
        if spec.features.imported:
            raise MornError(f"{origin} was trained on imported features, so MORN has no encoder to read clips for it.")
        head = find_head(spec.head)(head_settings(spec.head, spec.settings), dims_of(spec.features))
        features = spec.features.only(head.needs)
        cache = _cache_for(features.choice, device, workers)
        if differences := features.differences(cache.features):
            raise MornError(f"{origin} needs other encoders than these names load now ({'; '.join(differences)}).")
        return cls(spec, load_weights(head, weights, origin), cache)

    def encode(self, sources: Sequence[Source]) -> list[ClipFeatures]:
        """Results in order. A clip that lacks what the head cannot do without has an `error`."""
        return [self._checked(clip) for clip in self.cache.encode(sources)]

    def spans(self, timeline: Timeline, starts: np.ndarray, ends: np.ndarray) -> Features:
        arrays = timeline.spans(starts, ends, self.spec.features.only(self.head.needs).kinds)
        return Features({kind: torch.from_numpy(array) for kind, array in arrays.items()})

    def stack(self, clips: Sequence[ClipFeatures]) -> Features:
        """Frames are always there, for the heads that stand beside this one."""
        arrays = {}
        for kind, spec in self.spec.features.only(self.head.needs).kinds.items():
            array = np.full((len(clips), *spec.shape), np.nan, np.float16)
            for row, clip in enumerate(clips):
                array[row] = clip.arrays.get(kind, np.nan)
            arrays[kind] = torch.from_numpy(array)
        return Features(arrays)

    def text(self, classes: Sequence[str]) -> torch.Tensor | None:
        """`[class, template, dim]`."""
        return (
            torch.from_numpy(self.cache.encode_classes(classes, self.spec.templates)) if self.head.dims.text else None
        )

    def other_things(self) -> torch.Tensor:
        return torch.from_numpy(self.cache.encode_classes(OTHER_THINGS, self.spec.templates[:TEMPLATES_USED]))

    def _checked(self, clip: ClipFeatures) -> ClipFeatures:
        if clip.concealed and not clip.source.is_segment:  # its recording has said so
            log.warning("%s is damaged, and is used as a player would show it.", clip.source.path)
        if clip.error or set(self.head.needs) <= clip.arrays.keys():
            return clip
        has_picture = "frames" in clip.arrays
        try:
            self.head.reads("visual" if has_picture else "audio")
        except MornError:
            return replace(clip, error=f"it has no {'sound' if has_picture else 'picture'}, which this head needs")
        return clip


def _cache_for(choice: FeatureChoice, device: str | None, workers: int | None) -> FeatureCache:
    """Thumbnails come too, to tell which examples are cuts of one recording."""
    return FeatureCache(choice.model_copy(update={"kinds": {"thumbnails": {}} | choice.kinds}), device, workers)
