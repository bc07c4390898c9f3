"""Encoding long videos once. Their blocks are kept by content, a minute to a file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from morn.pipeline import limits
from morn.pipeline.errors import ClipError
from morn.pipeline.extraction import kept
from morn.pipeline.extraction.inventory import Signer
from morn.pipeline.extraction.local import Extractor
from morn.pipeline.extraction.timeline import BLOCK_SECONDS, Timeline, blocks_of
from morn.pipeline.features.flow import SPEEDS_SHAPE
from morn.pipeline.features.specs import FeatureSet
from morn.pipeline.media import previews
from morn.pipeline.media.jobs import ClipData, Decoding, Extent, Job
from morn.pipeline.media.source import Source
from morn.pipeline.progress import log, progress_bar

BLOCKS_IN_A_FILE = 30
MAX_BLOCKS_PER_GROUP = 8  # A worker decodes consecutive blocks without returning to a keyframe.
type Block = dict[str, np.ndarray]
"""An array for each kind, the bytes of its `preview`, and whether it is `concealed`."""


class Recordings:
    """Its methods raise `ClipError` for a video that cannot be read."""

    def __init__(self, extractor: Extractor, features: FeatureSet) -> None:
        self.extractor, self.features = extractor, features
        self.shapes = {kind: spec.shape for kind, spec in features.kinds.items()}
        if self.shapes.pop("flow", None):
            self.shapes["speeds"] = SPEEDS_SHAPE
        specs = {kind: spec.model_dump_json() for kind, spec in features.kinds.items()}
        self.made_with = f"{sorted(specs.items())} {self.shapes} {BLOCK_SECONDS} {previews.PREVIEW}"

    def extent(self, source: Source, signer: Signer | None = None) -> Extent:
        source = Source(source.path)
        file = kept.place_of("extent", "", (signer or Signer(kept.kept_digest))(source))
        if (found := kept.read(file)) is None:
            (probed,) = self.extractor.pool.decode([Job(0, source, (), played=True)], Decoding({}))
            if probed.extent is None:
                raise ClipError(probed.error)
            kept.write(file, found := {"extent": np.array(astuple(probed.extent))})
        return Extent(*found["extent"].tolist())

    def timeline(self, source: Source, signer: Signer | None = None) -> Timeline:
        """Of the blocks that `source` touches: all of a whole video."""
        signer = signer or Signer(kept.kept_digest)
        extent, whole = self.extent(source, signer), replace(source, start=None, end=None)
        if (source.start or 0) >= extent.seconds:
            raise ClipError(f"the segment starts at {source.start:g} s, but the video ends at {extent.seconds:.2f} s")
        wanted = blocks_of(*source.within(extent.seconds))
        limits.check_range(
            f"The length of {source.path}, in hours,", round(len(wanted) * BLOCK_SECONDS / 3600, 2), 0, limits.HOURS
        )
        signature, blocks = signer(whole), dict[int, Block]()
        for part in dict.fromkeys(number // BLOCKS_IN_A_FILE for number in wanted):
            blocks |= _unpack(kept.read(self._file(signature, part)) or {})
        encoded = self._encode(whole, [number for number in wanted if number not in blocks])
        for part, own in groupby(encoded, lambda found: found[0] // BLOCKS_IN_A_FILE):
            blocks |= dict(own)
            numbers = range(part * BLOCKS_IN_A_FILE, (part + 1) * BLOCKS_IN_A_FILE)
            kept.write(self._file(signature, part), _pack({n: blocks[n] for n in numbers if n in blocks}))
        concealed = any(blocks[number]["concealed"] for number in wanted)
        if concealed:
            log.warning("%s is damaged, and is used as a player would show it.", source.path)
        arrays = {kind: np.stack([blocks[number][kind] for number in wanted]) for kind in self.shapes}
        return Timeline(extent, arrays, [blocks[n]["preview"].tobytes() for n in wanted], wanted.start, concealed)

    def _encode(self, source: Source, numbers: Sequence[int]) -> Iterator[tuple[int, Block]]:
        if not numbers:
            return
        pieces = (previews.PIECE, *((kind, 0) for kind in self.shapes))
        spans = (
            (number, replace(source, start=number * BLOCK_SECONDS, end=(number + 1) * BLOCK_SECONDS))
            for number in numbers
        )
        decoding = self.extractor.suite.plan_decoding(self.shapes, self.features, False)
        decoding = replace(
            decoding,
            needs={**decoding.needs, previews.PIECE[0]: previews.PREVIEW},
            worker_functions={**decoding.worker_functions, previews.PIECE[0]: previews.encode_strip},
        )
        strips: dict[int, np.ndarray] = {}

        def without_previews(clip: ClipData) -> ClipData:
            if previews.PIECE in clip.arrays:
                strips[clip.job.row] = clip.arrays.pop(previews.PIECE)
            return clip

        pool = self.extractor.pool
        group_size = min(MAX_BLOCKS_PER_GROUP, -(-len(numbers) // pool.max_workers))
        decoded = pool.decode((Job(n, span, pieces, played=True) for n, span in spans), decoding, group_size)
        with progress_bar(f"Encoding {Path(source.path).name!a}", len(numbers), "block") as bar:
            for clip in self.extractor.suite.encode_clips(map(without_previews, decoded), decoding):
                if clip.error:
                    raise ClipError(f"at {clip.job.source.start:g} s, {clip.error}")
                block = {
                    kind: clip.arrays.get((kind, 0), np.full(shape, np.nan, np.float16))
                    for kind, shape in self.shapes.items()
                }
                block["preview"] = strips.pop(clip.job.row)
                yield clip.job.row, block | {"concealed": np.array([clip.concealed])}
                bar.update()

    def _file(self, signature: str, part: int) -> Path:
        return kept.place_of("recording", self.made_with, f"{signature} {part}")


def _pack(blocks: Mapping[int, Block]) -> dict[str, np.ndarray]:
    return {f"{number} {name}": array for number, block in blocks.items() for name, array in block.items()}


def _unpack(arrays: Mapping[str, np.ndarray]) -> dict[int, Block]:
    blocks: dict[int, Block] = {}
    for key, array in arrays.items():
        number, _, name = key.partition(" ")
        blocks.setdefault(int(number), {})[name] = array
    return blocks
