"""Features of clips and prompts that belong to no store, kept by content in the user's cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from morn.pipeline.datasets.names import plain_words, prompts
from morn.pipeline.errors import ClipError
from morn.pipeline.extraction import kept
from morn.pipeline.extraction.inventory import Signer
from morn.pipeline.extraction.local import Extractor
from morn.pipeline.extraction.recordings import Recordings
from morn.pipeline.features.choice import FeatureChoice
from morn.pipeline.media.jobs import ClipData, Job
from morn.pipeline.media.source import Source, stamp
from morn.pipeline.progress import progress_bar

_ABSENT = np.zeros(0, np.float16)  # what is kept for a kind that a clip does not have


@dataclass(frozen=True)
class ClipFeatures:
    """The test view of one clip: `error`, or a float16 array for each kind that the clip has."""

    source: Source
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    error: str = ""
    signature: str = ""
    """A hash of its content."""
    concealed: bool = False
    """Whether the decoder painted over damage in it."""


class FeatureCache:
    """Encodes single clips. Each kind is kept apart, so asking for one more computes only that one."""

    def __init__(self, choice: FeatureChoice, device: str | None = None, workers: int | None = None) -> None:
        self._extractor = Extractor(choice, device, workers)
        self._extractor.warm_up()
        self.device, self.features = self._extractor.suite.device, self._extractor.suite.describe()
        self.recordings = Recordings(self._extractor, self.features)
        self._made_with = {
            k: f"{spec.model_dump_json()} {self.features.decoder}" for k, spec in self.features.kinds.items()
        }

    def close(self) -> None:
        self._extractor.__exit__()

    def encode(self, sources: Sequence[Source]) -> list[ClipFeatures]:
        signer = Signer(kept.kept_digest)
        found = {  # time ranges in the order of their times, so that a video is played through once
            source: (self._cut_from_recording if source.is_segment else self._look_up)(source, signer)
            for source in sorted(set(sources), key=lambda source: (source.path, source.start or 0))
        }
        clips = [replace(found[source], arrays=dict(found[source].arrays)) for source in sources]
        jobs = [
            Job(row, clip.source, lacking)
            for row, clip in enumerate(clips)
            if not clip.error
            and not clip.source.is_segment
            and (lacking := tuple((k, 0) for k in self.features.kinds if k not in clip.arrays))
        ]
        for encoded in self._run(jobs):
            clip = clips[encoded.job.row]
            if encoded.error:
                clips[encoded.job.row] = ClipFeatures(clip.source, error=encoded.error)
                continue
            if encoded.concealed:  # such a clip is rare, and is not kept, so that it is reported each time
                clips[encoded.job.row] = replace(clip, concealed=True)
            for kind, view in encoded.job.pieces:
                clip.arrays[kind] = encoded.arrays.get((kind, view), _ABSENT)
                if not encoded.concealed:
                    kept.write(self.clip_file(kind, clip.signature), {"features": clip.arrays[kind]})
        for clip in clips:
            for kind in [kind for kind, array in clip.arrays.items() if not array.size]:
                del clip.arrays[kind]
        return clips

    def encode_classes(self, names: Sequence[str], templates: Sequence[str]) -> np.ndarray:
        """`[class, template, dim]`."""
        texts = prompts([plain_words(name) for name in names], templates)
        file = kept.place_of("text", repr(self.features.text_encoder), repr(texts))
        if (found := kept.read(file)) is None:
            kept.write(file, found := {"features": self._extractor.suite.encode_prompts(texts)})
        return found["features"].reshape(len(names), len(templates), -1)

    def _run(self, jobs: Sequence[Job]) -> Iterator[ClipData]:
        with progress_bar("Encoding", len(jobs), "clip") as bar:
            for result in self._extractor.run(jobs, self.features) if jobs else ():
                yield result
                bar.update()

    def _look_up(self, source: Source, signer: Signer) -> ClipFeatures:
        try:
            stamp(source.path)  # refuses what is no regular file
            signature = signer(source)
        except ClipError as error:
            return ClipFeatures(source, error=str(error))
        files = {kind: kept.read(self.clip_file(kind, signature)) for kind in self.features.kinds}
        found = {kind: arrays["features"] for kind, arrays in files.items() if arrays}
        if not self.features.has_sound:  # a missing picture is then a fault, which decoding names
            found = {kind: array for kind, array in found.items() if array.size}
        return ClipFeatures(source, found, "", signature)

    def _cut_from_recording(self, source: Source, signer: Signer) -> ClipFeatures:
        """Only the blocks that it touches are encoded, if they have not been."""
        try:
            timeline = self.recordings.timeline(source, signer)
        except ClipError as error:
            return ClipFeatures(source, error=str(error))
        start, end = source.within(timeline.extent.seconds)
        spans = timeline.spans(np.array([start]), np.array([end]), self.features.kinds)
        arrays = {kind: own[0].astype(np.float16) for kind, own in spans.items() if not np.isnan(own).any()}
        return ClipFeatures(source, arrays, "", signer(source), timeline.concealed)

    def clip_file(self, kind: str, signature: str) -> Path:
        return kept.place_of(kind, self._made_with[kind], signature)
