"""What a file holds: by its suffix where that is well known, else by what FFmpeg makes of it."""

from pathlib import Path
from typing import Literal

from morn.pipeline.errors import ClipError
from morn.pipeline.media.source import IMAGE, SOUND, VIDEO, suffix

type Medium = Literal["video", "image", "sound"]

# Data that often lies beside clips by the thousand, and cameras' thumbnails and small copies of their own videos.
_NO_CLIP = frozenset(".csv .json .lrf .lrv .md .npy .npz .pkl .pt .srt .thm .txt .vtt .xml .yaml .zip".split())  # noqa: SIM905
_MAY_MOVE = frozenset([".avif", ".png", ".tif", ".tiff", ".webp"])


def medium_of(path: str) -> Medium | None:
    """A damaged file with a video's suffix is a video, so that it counts as a failure."""
    own = suffix(path)
    if own in VIDEO:
        return "video"
    if own in IMAGE:
        return "image"
    if own in SOUND:
        return "sound"
    return "video" if own not in _NO_CLIP and Path(path).is_file() and _holds_video(path) else None


def is_animated(path: str) -> bool:
    """Whether an image file is a stack or an animation, and so a clip by itself."""
    if suffix(path) not in _MAY_MOVE:
        return False
    from morn.pipeline.media.stills import pages_of

    try:
        return len(pages_of(path)) > 1
    except ClipError:
        return False


def _holds_video(path: str) -> bool:
    from morn.pipeline.media.container import open_container  # PyAV is slow to import
    from morn.pipeline.media.packets import best_video

    try:
        with open_container(path) as container:
            packets = (packet for packet in container.demux(best_video(container)) if packet.size)
            return all(next(packets, None) for _ in range(2))  # one picture is no video
    except ClipError, OSError:
        return False
