"""The video reader: frames by index or by time, with the pixels that a sequential decode gives."""

from bisect import bisect_left
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Self

import av
import numpy as np

from morn.pipeline.errors import ClipError
from morn.pipeline.media import packets
from morn.pipeline.media.container import open_container
from morn.pipeline.media.jobs import Extent
from morn.pipeline.media.picture import RawFrame
from morn.pipeline.media.source import Source, is_stills

TIME_TOLERANCE_SECONDS = 1e-6
MIN_SEEK_PACKETS = 100  # A shorter gap is cheaper to demux and discard than to seek over.


class DecodeRetryError(Exception):
    """The stream contradicted an assumption of the reader, which has dropped it. Repeat the request."""


@dataclass(frozen=True, slots=True)
class _TimedFrame:
    time: float
    frame: av.VideoFrame


class VideoReader:
    """Decodes the best video stream of a file, and keeps its position between requests in ascending order.

    The reader starts with three assumptions, and raises `DecodeRetryError` when it has to drop one:

    - The packet index maps frames to packets, if `PacketIndex.trusted`. Only the packets that the requested frames
      depend on are then decoded. Otherwise frames are counted, or matched by their timestamps.
    - The stream is undamaged, so the decoder may raise on any error. Otherwise it conceals errors, as a player does.
    - The container seeks accurately. Otherwise packets are demuxed and discarded.
    """

    def __init__(self, path: str) -> None:
        if is_stills(path):
            raise ClipError("it is not a video file, so it has no timeline")
        self.path = path
        self._is_strict = True
        self._can_seek = True
        self._resources = ExitStack()
        with ExitStack() as cleanup:
            cleanup.push(self._resources)
            self._open_stream()
            self.index, self._buffered_packets = packets.scan(self._container, self._stream)
            cleanup.pop_all()
        self._is_index_exact = self.index.trusted
        self._frame_times = self.index.times
        self._damage_times: list[float] = []
        self._decoded_frames: Generator[_TimedFrame] | None = None
        self._current: _TimedFrame | None = None
        self._lookahead: _TimedFrame | None = None
        self._requested_time = 0.0
        self._plan_packets([])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._decoded_frames = None
        self._buffered_packets = []
        self._resources.close()

    def read_extent(self) -> Extent:
        """Return the duration, the display aspect ratio and the mean frame rate. May raise `DecodeRetryError`."""
        (frame,) = self.iter_frames_by_time([self._requested_time])
        picture = frame.to_picture()
        height, width, _ = picture.rgb.shape
        seconds = round(self.index.length, 6)
        return Extent(seconds, width * picture.pixel_aspect / height, len(self.index.times) / seconds)

    def get_frame_range(self, segment: Source) -> range:
        """Return the indices of the frames in `segment`, or of the one on screen if none starts within it."""
        start = segment.start or 0
        if start >= self.index.length:
            raise ClipError(f"the segment starts at {start:g} s, but the video ends at {self.index.length:.2f} s")
        bounds = np.array([start, segment.end or np.inf]) - TIME_TOLERANCE_SECONDS
        first, stop = np.searchsorted(self._frame_times, bounds).tolist()
        return range(first, stop) if stop > first else range(max(first, 1) - 1, max(first, 1))

    def is_damaged(self, segment: Source) -> bool:
        """Return whether decoding has met an error between the keyframe before `segment` and its end."""
        if not self._damage_times:
            return False
        keyframe_times = self.index.shown_at[self.index.keyframe]
        start = keyframe_times[keyframe_times <= (segment.start or 0)].max(initial=-np.inf)
        return any(start <= time < (segment.end or np.inf) for time in self._damage_times)

    def iter_frames_by_index(self, segment: Source, indices: Sequence[int]) -> Iterator[RawFrame]:
        """Yield the frames at ascending `indices`, which lie in `get_frame_range(segment)`.

        The iterator must be exhausted: it may raise `DecodeRetryError` after its last frame.
        """
        if self._is_index_exact:
            return self.iter_frames_by_time(self.index.times[list(indices)].tolist())
        return self._iter_counted_frames(segment, indices)

    def iter_frames_by_time(self, times: Sequence[float]) -> Iterator[RawFrame]:
        """Yield the frame on screen at each of the ascending `times`. May raise `DecodeRetryError`."""
        indices = (np.searchsorted(self.index.times, times, side="right") - 1).clip(min=0)
        if self._is_index_exact:
            times = self.index.times[indices].tolist()
        if self._decoded_frames is None or times[0] < self._requested_time:
            self._rewind()
        self._plan_packets(self.index.order[indices].tolist() if self.index.trusted else [])
        for time in times:
            self._requested_time = time
            yield RawFrame(self._advance_to(time), self._stream.sample_aspect_ratio)
        self._plan_packets([])

    def _advance_to(self, time: float) -> av.VideoFrame:
        """Return the last frame that starts at or before `time`, or the first frame."""
        assert self._decoded_frames is not None
        while not (self._is_index_exact and self._current and self._current.time == time):
            self._lookahead = self._lookahead or next(self._decoded_frames, None)
            if self._lookahead is None or (self._current and self._lookahead.time > time):
                break
            self._current = self._lookahead
            self._lookahead = None
        if self._is_index_exact and (self._current is None or self._current.time != time):
            raise self._distrust_index()
        if self._current is None:
            raise ClipError("no frame could be decoded")
        return self._current.frame

    def _iter_counted_frames(self, segment: Source, indices: Sequence[int]) -> Iterator[RawFrame]:
        """Decode from the first packet to the end of `segment`, and correct the frame times on the way."""
        assumed_range = self.get_frame_range(segment)
        requested = set(indices)
        decoded_times: list[float] = []
        later_times = self.index.times[:0]
        self._plan_packets([])
        for timed in self._rewind():
            if len(decoded_times) in requested:
                yield RawFrame(timed.frame, self._stream.sample_aspect_ratio)
            decoded_times.append(timed.time)
            if timed.time >= (segment.end or np.inf) - TIME_TOLERANCE_SECONDS:
                later_times = self.index.times[self.index.times > timed.time]
                break
        self._decoded_frames = None
        if not decoded_times:
            raise ClipError("no frame could be decoded")
        self._frame_times = np.concatenate([np.sort(decoded_times), later_times])
        if self.get_frame_range(segment) != assumed_range:
            raise DecodeRetryError

    def _plan_packets(self, requested_packets: list[int]) -> None:
        """Record the packets of the requested frames, and the keyframe from which each and all later ones decode."""
        self._requested_packets = sorted(set(requested_packets))
        entry_points = [self.index.entry_point(packet) for packet in self._requested_packets]
        self._entry_points = np.minimum.accumulate(entry_points[::-1])[::-1].tolist()
        # A later request may need the frames after this one's last, so only earlier frames may be skipped.
        self._skip_before_pts = self.index.pts[requested_packets].max() if requested_packets else -np.inf

    def _rewind(self) -> Generator[_TimedFrame]:
        """Start again with a new decoder. The first pass over a small file uses the packets of the scan."""
        if not self._buffered_packets:
            self._resources.close()
            self._open_stream()
        self._decoded_frames = self._decode_packets(self._buffered_packets)
        self._buffered_packets = []
        self._current = None
        self._lookahead = None
        return self._decoded_frames

    def _open_stream(self) -> None:
        self._container = self._resources.enter_context(open_container(self.path))
        self._stream = packets.best_video(self._container, strict=self._is_strict)
        self.format_name = self._container.format.name

    def _decode_packets(self, buffered_packets: list[av.Packet]) -> Generator[_TimedFrame]:
        """Yield frames in display order, jumping over the packets that no requested frame depends on.

        The first packet is always decoded: it names the encoder, whose quirks the decoder then follows.
        """
        codec = self._stream.codec_context
        can_skip_frames = codec.name == "h264"  # Higher HEVC layers may refer to "unreferenced" frames.
        remaining = iter(buffered_packets) if buffered_packets else self._demux_packets()
        time = -np.inf
        number = 0
        entry_point = 0
        while True:
            position = bisect_left(self._requested_packets, number)
            next_entry_point = self._entry_points[position] if position < len(self._entry_points) else 0
            gap = next_entry_point - number
            must_jump = number > 0 and gap >= (1 if self._is_index_exact else MIN_SEEK_PACKETS)
            packet = None if must_jump else next(remaining, None)
            if packet is not None:
                packet.pts = number  # The decoder copies it to the frame, whatever the container's timestamps are.
            if can_skip_frames:
                codec.skip_frame = "NONREF" if packet is not None and self._is_skippable(number) else "DEFAULT"
            for frame in self._decode_packet(packet, number, has_jumped=entry_point > 0):
                frame_packet = frame.pts
                frame_time = time if frame_packet is None else float(self.index.shown_at[frame_packet])
                is_false_keyframe = 0 < entry_point == frame_packet and frame.pict_type != av.video.frame.PictureType.I
                if self._is_index_exact and (
                    frame_time <= time or frame.is_corrupt or frame.interlaced_frame or is_false_keyframe
                ):
                    raise self._distrust_index()
                if frame.is_corrupt:
                    self._damage_times.append(frame_time)
                time = frame_time
                yield _TimedFrame(time, frame)
            if must_jump:
                codec.flush_buffers()
                if buffered_packets or gap < MIN_SEEK_PACKETS or not self._can_seek:
                    next(islice(remaining, gap - 1, gap), None)
                else:
                    remaining = self._demux_packets(next_entry_point)
                number = entry_point = next_entry_point
            elif packet is None:
                return
            else:
                number += 1

    def _is_skippable(self, number: int) -> bool:
        is_earlier = self._is_index_exact and self.index.pts[number] < self._skip_before_pts
        return bool(is_earlier) and number not in self._requested_packets

    def _decode_packet(self, packet: av.Packet | None, number: int, has_jumped: bool) -> list[av.VideoFrame]:
        """Decode packet `number`, or drain the decoder if `packet` is None."""
        try:
            return self._stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, av.InvalidDataError) and not self.index.keyframe[: number + 1].any():
                return []  # A recording may start between keyframes.
            if self._is_index_exact:  # The skipped packets may be the cause.
                raise self._distrust_index() from None
            if not (self._is_strict and has_jumped):  # After a jump into an open GOP, references are missing.
                self._damage_times.append(float(self.index.shown_at[min(number, len(self.index.pts) - 1)]))
            if self._is_strict:
                self._is_strict = False
                raise self._distrust_index() from None
            if isinstance(error, av.InvalidDataError):
                return []
            raise

    def _demux_packets(self, first: int = 0) -> Iterator[av.Packet]:
        """Yield the indexed packets from number `first`. With 0, the container must be newly opened."""
        first_pts = self.index.pts[first]
        if first:  # Some containers seek by decoding time and land late, so aim a second early.
            self._container.seek(int(first_pts - 1 / self.index.tick), stream=self._stream)
        demuxed = (packet for packet in self._container.demux(self._stream) if packet.size)
        if first:
            packet = next((p for p in demuxed if p.pts == first_pts or (p.dts or 0) > first_pts), None)
            if packet is None or packet.pts != first_pts:
                self._can_seek = False
                self._decoded_frames = None
                raise DecodeRetryError
            yield packet
        yield from islice(demuxed, len(self.index.pts) - first - bool(first))  # The file may have grown.

    def _distrust_index(self) -> DecodeRetryError:
        self._is_index_exact = False
        self._decoded_frames = None
        return DecodeRetryError()
