"""Opening a media file with FFmpeg, safely."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer

from morn.pipeline.errors import ClipError

# Every format but those that make FFmpeg open other files, devices or URLs, and those that draw text as a picture.
_REFUSED = {
    "concat",
    "dash",
    "hls",
    "image2",
    "imf",
    "lavfi",
    "rtp",
    "rtsp",
    "sap",
    "sdp",
    "vobsub",
    "webm_dash_manifest",
}
_REFUSED |= {"adf", "bin", "idf", "tty", "xbin"}
_FORMATS = ",".join(sorted(av.formats_available - _REFUSED))


@contextmanager
def open_container(path: str) -> Iterator[InputContainer]:
    """Open an absolute path. FFmpeg's errors, here or in the caller's block, become `ClipError`."""
    if Path(path).stat().st_size == 0:
        raise ClipError("the file is empty")
    options = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    try:
        container = av.open(Path(path), container_options=options)
    except av.FFmpegError as error:
        raise ClipError(f"not a media file, or its header is damaged or cut off ({error.strerror})") from error
    with container:
        try:
            yield container
        except av.FFmpegError as error:
            raise ClipError(f"the data is damaged ({error.strerror})") from error


def duration(path: str) -> float:
    """The length that the header states, in seconds, or 0."""
    try:
        with open_container(path) as container:
            return (container.duration or 0) / av.time_base
    except ClipError:
        return 0.0


def may_restart_its_clock(container: InputContainer) -> bool:
    """Whether the format allows a jump in its timestamps, as where MPEG segments were joined."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)
