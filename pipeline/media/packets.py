"""What one pass over a video's packets tells, without decoding any."""

from dataclasses import dataclass
from functools import cached_property

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from morn.pipeline import limits
from morn.pipeline.errors import ClipError
from morn.pipeline.media.container import may_restart_its_clock

KEEP_BYTES = 32 * 2**20
# Codecs in which each packet shows one frame. VP8, for one, also has packets that show none.
_FRAME_PER_PACKET = {"h264", "hevc", "vp9", "av1", "mpeg4", "mjpeg", "prores", "dnxhd", "rawvideo", "ffv1"}
_MOST_GAP = 10  # seconds; FFmpeg takes a longer one, in a format that allows it, for a new clock
_NOT_CODED_BYTES = 8  # an MPEG-4 packet this small is a placeholder


class NoPicture(ClipError):
    """The file is sound without a picture."""


@dataclass(frozen=True)
class PacketIndex:
    """The video packets in file order."""

    pts: np.ndarray
    keyframe: np.ndarray
    shown: np.ndarray
    tick: float
    """Seconds in one unit of `pts`."""
    shown_at: np.ndarray
    """Each packet's time on a player's clock, in seconds."""
    length: float
    """Where that clock stands when the last frame ends."""
    trusted: bool
    """Whether sorting the shown packets by `pts` gives the frames of a sequential decode."""

    @cached_property
    def order(self) -> np.ndarray:
        """For each frame, its packet."""
        packets = np.flatnonzero(self.shown)
        return packets[np.argsort(self.pts[packets], kind="stable")]

    @cached_property
    def times(self) -> np.ndarray:
        """Each frame's time on a player's clock."""
        return np.sort(self.shown_at[self.shown])

    @cached_property
    def keyframe_packets(self) -> np.ndarray:
        return np.flatnonzero(self.keyframe)

    def entry_point(self, packet: int) -> int:
        """The keyframe from which `packet` decodes. Frames shown before their keyframe need the one before."""
        for keyframe in self.keyframe_packets[: self.keyframe_packets.searchsorted(packet, side="right")][::-1]:
            if self.pts[keyframe] <= self.pts[packet]:
                return int(keyframe)
        return 0


def best_video(container: InputContainer, strict: bool = False) -> av.VideoStream:
    """The stream that FFmpeg ranks best, set up to decode in one thread. If `strict`, damage is an error."""
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or Disposition.attached_pic in stream.disposition:
        if container.streams.audio:
            raise NoPicture("it holds sound but no video")
        raise ClipError("it holds no video")
    if (codec := stream.codec_context) is None:
        raise ClipError("its codec is not supported")
    if codec.width * codec.height > limits.PIXELS:
        raise ClipError(f"{codec.width} x {codec.height} is past the limit of {limits.PIXELS:,} pixels")
    codec.thread_count = 1
    codec.options["max_pixels"] = str(limits.PIXELS)
    if strict:
        codec.options["err_detect"] = "explode"
    return stream


def scan(container: InputContainer, stream: av.VideoStream) -> tuple[PacketIndex, list[av.Packet]]:
    """Index the packets, and keep them if they are few. Refuses a file that ends before it should."""
    rows, kept, total = [], [], 0
    last: dict[int, av.Packet] = {}
    for packet in container.demux():
        if not (size := packet.size):
            continue
        last[packet.stream_index] = packet
        if packet.stream_index == stream.index:
            pts, dts = packet.pts, packet.dts
            stamps = (pts or 0, (pts or 0) if dts is None else dts, packet.duration or 0)
            rows.append((*stamps, size, packet.is_keyframe, packet.is_discard, pts is None))
            total += size
            if total <= KEEP_BYTES:
                kept.append(packet)
    table = np.array(rows, dtype=np.int64).reshape(-1, 7)
    pts_of, dts_of, lengths, sizes = table[:, :4].T
    keyframe, discarded, unstamped = table[:, 4:].T.astype(bool)
    codec = stream.codec_context.codec.canonical_name
    shown = ~discarded & (sizes > 1)
    if not shown.any():
        raise ClipError("its video stream has no frames")
    tick = float(stream.time_base or 1)
    shifts = np.zeros(len(table))
    if unstamped.any():
        pts_of, lengths = np.arange(len(table)), np.ones_like(lengths)
        tick = 1 / float(stream.guessed_rate or 25)
        shown_at = pts_of * tick
    else:
        if may_restart_its_clock(container):
            shifts = _clock_shifts(dts_of, tick)
        if not shifts.any():
            _check_whole(container, stream, float((pts_of + lengths).max()) * tick, len(table), last)
        # The clock starts with the earliest stream, which may be the sound.
        shown_at = (pts_of + shifts) * tick
        first = shown_at[shown].min()
        shown_at -= first if container.start_time is None else min(first, container.start_time / av.time_base)
    # AVI has no presentation times, so the order of reordered frames is known only to the decoder.
    reordered = stream.codec_context.has_b_frames and (container.format.name == "avi" or codec == "mpeg4")
    trusted = (
        codec in _FRAME_PER_PACKET
        and not reordered
        and not unstamped.any()
        and not shifts.any()
        and len(np.unique(pts_of)) == len(table)
        and keyframe[0]
        and pts_of[0] <= pts_of[shown].min()
        and not (codec == "mpeg4" and sizes.min() <= _NOT_CODED_BYTES)
    )
    index = PacketIndex(
        pts_of, keyframe, shown, tick, shown_at, _end_of(shown_at[shown], lengths[shown] * tick), bool(trusted)
    )
    return index, kept if total <= KEEP_BYTES else []


def _clock_shifts(dts: np.ndarray, tick: float) -> np.ndarray:
    """For each packet, the ticks to add so that time runs on where the file's clock jumps, as in a player."""
    steps = np.diff(dts)
    jumps = (steps < 0) | (steps * tick > _MOST_GAP)
    usual_step = np.median(steps[~jumps]) if not jumps.all() else 0
    return np.concatenate([[0], np.where(jumps, usual_step - steps, 0).cumsum()])


def _end_of(times: np.ndarray, durations: np.ndarray) -> float:
    """A last frame that states no duration lasts as long as the others."""
    usual = np.median(np.diff(np.sort(times))) if len(times) > 1 else 0.04
    return float(times.max() + (durations[times.argmax()] or usual))


def _check_whole(
    container: InputContainer, stream: av.VideoStream, end: float, packets: int, last: dict[int, av.Packet]
) -> None:
    """A file cut short decodes without error, so compare where it ends with where its header says."""
    tick = float(stream.time_base or 1)
    frame = (end - (stream.start_time or 0) * tick) / packets
    if container.format.name == "avi":  # FFmpeg scales an AVI's duration to the size of the file
        promised = stream.frames * tick if stream.frames < 2**30 else 0
    elif "mov" in container.format.name and packets == stream.frames:
        promised = 0
    elif stream.duration:
        promised = (stream.duration + (stream.start_time or 0)) * tick
    else:  # the length of the longest stream
        promised = (container.duration or 0) / av.time_base
        end = max(end, *(float(((p.pts or 0) + (p.duration or 0)) * p.time_base) for p in last.values()))
    if promised - end > max(0.03 * promised, 2.5 * frame):
        raise ClipError(f"the file is cut off: it ends at {end:.1f} s of {promised:.1f} s")
    if last[stream.index].is_corrupt:
        raise ClipError("the file is cut off in the middle of a frame")
