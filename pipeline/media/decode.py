"""The worker's stage: decode one clip once, and prepare the input of each requested kind and view."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import av
import numpy as np

from morn.pipeline.errors import ClipError
from morn.pipeline.media.inputs import GrayPictures, NativeFrames, NativePictures, Pictures, ResizeCrop
from morn.pipeline.media.jobs import ClipData, Decoding, Job, Piece
from morn.pipeline.media.levels import Levels
from morn.pipeline.media.packets import NoPicture
from morn.pipeline.media.picture import Picture, RawFrame
from morn.pipeline.media.sound import read_sound
from morn.pipeline.media.source import is_stills, stamp
from morn.pipeline.media.video_reader import DecodeRetryError, VideoReader
from morn.pipeline.media.views import View

LEVEL_PROBE_COUNT = 8
MAX_ATTEMPTS = 5  # `VideoReader` may drop three assumptions, and correct the frame count
MAX_NATIVE_BYTES = 8 * 2**20  # for one view. Larger frames cost more to copy than to resize in the worker.

type Sampling = tuple[Pictures, int]
"""An encoder's input and a view number. Kinds with the same sampling share its frames."""

_open_readers: dict[tuple[str, str], VideoReader] = {}
"""At most one, by path and file fingerprint: the segments of a recording arrive one after another."""


@dataclass(frozen=True)
class _FrameAccess:
    """The valid positions in one clip, and the frames at ascending positions: indices, or times in milliseconds."""

    get_range: Callable[[], range]
    iter_frames: Callable[[Sequence[int]], Iterator[RawFrame | Picture]]


class _ViewBuilder:
    """Collects the frames of one sampling as they are decoded, so that large frames are not held at full size."""

    def __init__(self, need: Pictures, view: View, frame_range: range) -> None:
        self.need = need
        self.view = view
        self.positions = view.indices(frame_range)
        self.frames: dict[int, np.ndarray | Picture] = {}

    def add_frame(self, position: int, frame: RawFrame | Picture) -> None:
        if isinstance(self.need, GrayPictures):
            self.frames[position] = self.view.crop_gray(frame, self.need.framing)
            return
        picture = frame.to_picture()
        is_small = picture.rgb.nbytes * self.need.frames <= MAX_NATIVE_BYTES
        if isinstance(self.need, NativePictures) and is_small and not picture.is_hdr:
            self.frames[position] = picture
        else:
            self.frames[position] = self.view.crop(picture, self.need.framing)

    def build_input(self) -> np.ndarray | NativeFrames:
        framing = self.need.framing
        frames = [self.frames[position] for position in self.positions.tolist()]
        pictures = [frame for frame in frames if isinstance(frame, Picture)]
        if len(pictures) == len(frames) and len({(p.rgb.shape, p.pixel_aspect) for p in pictures}) == 1:
            return NativeFrames.from_frames([p.rgb for p in pictures], self.view.plan_crop(pictures[0], framing))
        crops = [self.view.crop(frame, framing) if isinstance(frame, Picture) else frame for frame in frames]
        if isinstance(self.need, NativePictures):
            return NativeFrames.from_frames(crops, ResizeCrop.make_identity(framing.size))
        return np.stack(crops)


def decode(job: Job, decoding: Decoding) -> ClipData:
    """Return the input or the features of each of `job.pieces`, or the clip's fault in `error`."""
    clip = ClipData(job)
    samplings: dict[Piece, Sampling] = {}
    try:
        if job.played and not job.pieces:
            return replace(clip, extent=_retry_decoding(_get_recording_reader(job.source.path).read_extent))
        for kind, view in job.pieces:
            need = decoding.needs[kind]
            if isinstance(need, Pictures):
                samplings[kind, view] = need, view
            elif (samples := read_sound(job.source, need.rate)) is not None:
                clip.arrays[kind, view] = samples
        if samplings:
            builders, is_damaged = _read_views(job, set(samplings.values()), decoding)
            clip = replace(clip, concealed=is_damaged)
            inputs = {sampling: builder.build_input() for sampling, builder in builders.items()}
            for piece, sampling in samplings.items():
                clip.arrays[piece] = inputs[sampling]
                clip.frame_index[piece] = builders[sampling].positions
    except NoPicture as error:
        if job.played or not decoding.picture_optional:
            return ClipData(job, error=str(error))
        if len(samplings) < len(job.pieces) and not clip.arrays:
            return ClipData(job, error="it holds no video, and its sound is silent")
    except av.FFmpegError as error:
        return ClipData(job, error=f"the data is damaged ({error.strerror})")
    except (ClipError, OSError) as error:
        return ClipData(job, error=str(error))
    for kind, view in clip.arrays:
        if kind in decoding.worker_functions:
            clip.arrays[kind, view] = decoding.worker_functions[kind](clip.arrays[kind, view])
    return clip


def _read_views(job: Job, samplings: set[Sampling], decoding: Decoding) -> tuple[dict[Sampling, _ViewBuilder], bool]:
    """Return the frames of each sampling, and whether the decoder concealed damage in them."""
    source = job.source
    views = {(need, view): View.numbered(view, need.frames, job.seed, decoding.flip) for need, view in samplings}
    if is_stills(source.path) and not job.played:
        from morn.pipeline.media.stills import Stills

        stills = Stills(source)
        return _collect_frames(_FrameAccess(stills.get_frame_range, stills.iter_frames), views), False

    def read_video(reader: VideoReader) -> tuple[dict[Sampling, _ViewBuilder], bool]:
        access = _select_access(reader, job, decoding.decoder)
        return _retry_decoding(partial(_collect_frames, access, views)), reader.is_damaged(source)

    if job.played or source.is_segment:
        return read_video(_get_recording_reader(source.path))
    stamp(source.path)  # refuses anything but a regular file
    with VideoReader(source.path) as reader:
        return read_video(reader)


def _select_access(reader: VideoReader, job: Job, decoder: str) -> _FrameAccess:
    source = job.source
    if job.played:  # The range may pass the end of the video, where the last frame stays on screen.
        milliseconds = range(round(1000 * (source.start or 0)), round(1000 * (source.end or reader.index.length)))
        return _FrameAccess(lambda: milliseconds, lambda times: reader.iter_frames_by_time([t / 1000 for t in times]))
    get_range = partial(reader.get_frame_range, source)
    if decoder == "decord":
        from morn.pipeline.media.decord_video import iter_decord_frames

        return _FrameAccess(get_range, partial(iter_decord_frames, reader, source))
    return _FrameAccess(get_range, partial(reader.iter_frames_by_index, source))


def _get_recording_reader(path: str) -> VideoReader:
    key = path, stamp(path)[0]
    if key not in _open_readers:
        while _open_readers:
            _open_readers.popitem()[1].close()
        _open_readers[key] = VideoReader(path)
    return _open_readers[key]


def _retry_decoding[T](read: Callable[[], T]) -> T:
    for _ in range(MAX_ATTEMPTS):
        try:
            return read()
        except DecodeRetryError:
            continue
    raise ClipError("it gives another number of frames each time it is decoded")


def _collect_frames(access: _FrameAccess, views: dict[Sampling, View]) -> dict[Sampling, _ViewBuilder]:
    frame_range = access.get_range()
    builders = {sampling: _ViewBuilder(sampling[0], view, frame_range) for sampling, view in views.items()}
    builders_at: dict[int, list[_ViewBuilder]] = defaultdict(list)
    for builder in builders.values():
        for position in set(builder.positions.tolist()):
            builders_at[position].append(builder)
    positions = sorted(builders_at)
    for frame, position in zip(_iter_8_bit_frames(access, positions), positions, strict=True):
        for builder in builders_at[position]:
            builder.add_frame(position, frame)
    return builders


def _iter_8_bit_frames(access: _FrameAccess, positions: list[int]) -> Iterator[RawFrame | Picture]:
    """Scale frames with no declared range by the levels of fixed probe frames, which do not depend on the views."""
    frames = access.iter_frames(positions)
    first = next(frames)
    if first.has_declared_range:
        yield from chain([first], frames)
        return
    for _ in frames:  # The reader may still correct the frame count.
        pass
    probes = np.unique(View.numbered(0, LEVEL_PROBE_COUNT, 0, False).indices(access.get_range())).tolist()
    levels = Levels.of(frame.to_picture().rgb for frame in access.iter_frames(probes))
    for frame in access.iter_frames(positions):
        picture = frame.to_picture()
        yield replace(picture, rgb=levels.to_8_bits(picture.rgb))
