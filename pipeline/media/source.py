"""Where a clip's pictures and sound are, and how to tell whether they changed."""

import hashlib
import os
import re
import stat
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from morn.pipeline.errors import ClipError, some

VIDEO = frozenset(
    [
        *(".264", ".265", ".3g2", ".3gp", ".apng", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".gif"),
        *(".h264", ".h265", ".hevc", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mod", ".mov"),
        *(".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".tod", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
    ]
)
IMAGE = frozenset(
    [
        ".avif",
        ".bmp",
        ".jfif",
        ".jp2",
        ".jpeg",
        ".jpg",
        ".pgm",
        ".png",
        ".pnm",
        ".ppm",
        ".tga",
        ".tif",
        ".tiff",
        ".webp",
    ]
)
SOUND = frozenset([".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav", ".wma"])
_LITTER = re.compile(
    r"[.].*|\$recycle\.bin|recycle[dr]|system volume information|found\.\d+|lost\+found|lost\.dir|#recycle|#snapshot"
    r"|@eadir|@recycle|@recently-snapshot|__macosx|__pycache__|network trash folder|temporary items"
    r"|thumbs\.db|desktop\.ini",
    re.IGNORECASE | re.DOTALL,
)
# Images that tools write beside a clip's frames.
_DERIVED = re.compile(r"flow|depth|disp|mask|thumb|heatmap|(?<![a-z])(?:[xyuv]|seg|gt)(?![a-z])")


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or belongs to an operating system, a file server or an archiver."""
    return bool(_LITTER.fullmatch(name))


def is_stills(path: str) -> bool:
    return suffix(path) in IMAGE or Path(path).is_dir()


def frame_files(folder: str) -> list[str]:
    """The frames in a folder of images, in natural order."""
    from natsort import natsorted  # slow to import, and rarely needed

    with os.scandir(folder) as entries:
        paths = {e.name: e.path for e in entries if suffix(e.name) in IMAGE and not is_litter(e.name)}
    return [paths[name] for name in natsorted(main_sequence(list(paths)))]


def main_sequence(names: list[str]) -> list[str]:
    """Of some images, the frames: those numbered under one name, such as `img_*` beside `flow_x_*` or `cover.jpg`."""
    by_pattern: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(names, reverse=True):  # a frame that is saved in two formats counts once
        stem = name.rpartition(".")[0].lower()
        by_pattern[re.sub(r"\d+", "*", stem)][stem] = name
    sequences = {pattern: list(own.values()) for pattern, own in by_pattern.items() if len(own) > 1}
    if 2 * sum(map(len, sequences.values())) <= sum(map(len, by_pattern.values())):
        return names  # they follow no pattern
    main = [pattern for pattern in sequences if not _DERIVED.search(pattern)] or list(sequences)
    longest = max(len(sequences[pattern]) for pattern in main)
    main = [pattern for pattern in main if 2 * len(sequences[pattern]) > longest or len(sequences[pattern]) > 3]
    if len(main) > 1:
        raise ClipError(f"it holds several sequences of images ({some(sorted(main))}); give each a folder")
    return sequences[main[0]]


@dataclass(frozen=True, slots=True)
class Source:
    """A video, image, sound file or folder of frames, by absolute path.

    `start` and `end` cut a segment, in seconds, or in frames for a folder of them.
    `sound` is a file that replaces the clip's own track.
    """

    path: str
    start: float | None = None
    end: float | None = None
    sound: str | None = None

    @property
    def is_segment(self) -> bool:
        return self.start is not None or self.end is not None

    def within(self, seconds: float) -> tuple[float, float]:
        """Its start and end, in a file of this length."""
        return self.start or 0, min(self.end or seconds, seconds)


def stamp(path: str) -> tuple[str, int]:
    """A cheap mark that changes whenever `path` might have, and its size in bytes."""
    try:
        stats = [os.stat(path)]  # noqa: PTH116 (pathlib triples the time on 70,000 files)
        if stat.S_ISDIR(stats[0].st_mode):
            stats = [Path(file).stat() for file in frame_files(path)]
    except OSError as error:
        raise ClipError(error.strerror) from error
    if not all(stat.S_ISREG(s.st_mode) for s in stats):
        raise ClipError("not a regular file")
    marks = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:12], sum(s.st_size for s in stats)


def digest(path: str | Path) -> str:
    """A hash of the content of a file or a folder of frames."""
    total = hashlib.sha256()
    try:
        for file in frame_files(str(path)) if Path(path).is_dir() else [path]:
            with Path(file).open("rb") as stream:
                hashlib.file_digest(stream, lambda: total)
    except OSError as error:
        raise ClipError(error.strerror) from error
    return total.hexdigest()[:24]


def try_digest(path: str) -> str | ClipError:
    """Return `digest(path)` or its error, so that one unreadable file does not end a parallel map."""
    try:
        return digest(path)
    except ClipError as error:
        return error
