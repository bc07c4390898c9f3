"""The one rule for what a clip is, below a folder. docs/datasets.md states it for users."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from morn.pipeline.errors import ClipError, MornError, some
from morn.pipeline.media.recognise import Medium, is_animated, medium_of
from morn.pipeline.media.source import Source, is_litter, main_sequence
from morn.pipeline.progress import log
from morn.pipeline.textfiles import printable

_FRAMES_WORD = r"(?:raw)?[ _-]?(?:frames?|images|imgs|jpe?gs?|rgb)"


@dataclass(frozen=True, slots=True)
class Found:
    """A clip on disk: the folders above it, from the root down, and its name with and without suffix."""

    folders: tuple[str, ...]
    name: str
    stem: str
    source: Source
    is_folder: bool = False

    @property
    def relative(self) -> str:
        return "/".join((*self.folders, self.name))


@dataclass
class Survey:
    """Finds clips, and keeps the name of everything else."""

    passed_over: dict[str, str] = field(default_factory=dict)
    """Each path, and why it is no clip."""

    def find_clips(self, root: Path, frames_depth: int = 1) -> list[Found]:
        """Every clip below `root`, in name order.

        From `frames_depth` levels down, the images of a folder are the frames of one clip. Nearer the root each
        is a clip. A sound file goes with the picture of the same name, and is otherwise a clip by itself.
        """
        if not root.is_dir():
            raise MornError(f"{root} is not a folder.")
        return self._walk(str(root.absolute()), (), frames_depth, frozenset())

    def pass_over(self, path: str, reason: str) -> None:
        self.passed_over.setdefault(printable(path), reason)

    def report(self) -> None:
        by_reason: dict[str, list[str]] = {}
        for path, reason in self.passed_over.items():
            by_reason.setdefault(reason, []).append(path if path.isprintable() else ascii(path))
        for reason, paths in by_reason.items():
            log.warning("Passed over, as %s: %s.", reason, some(paths))

    def _walk(self, path: str, folders: tuple[str, ...], frames_depth: int, above: frozenset[str]) -> list[Found]:
        if (real := os.path.realpath(path)) in above:
            self.pass_over(path, "a link back up the tree")
            return []
        subfolders, media = self._sort_entries(path)
        below = [
            found
            for entry in subfolders
            for found in self._walk(entry.path, (*folders, entry.name), frames_depth, above | {real})
        ]
        videos, images = media["video"], media["image"]
        if videos or (images and is_animated(images[0].path)):  # a folder of frames is not opened file by file
            animated = {entry for entry in images if is_animated(entry.path)}
            videos, images = sorted([*videos, *animated], key=_name), [e for e in images if e not in animated]
        if videos:
            below = list(self._without_own_frames(below, len(folders), {_stem(entry) for entry in videos}))

        covered = {found.stem for found in below if len(found.folders) == len(folders)}
        if videos or sum(_stem(entry) not in covered for entry in images) <= len(below):
            for entry in images:
                self.pass_over(entry.path, "an image beside clips")
            images = []
        if images and len(folders) >= frames_depth:
            return self._frames_clip(path, folders, images, media["sound"], below)
        own = list(_pair_with_sound(folders, videos or images, media["sound"]))
        if not own and not below and not subfolders and folders:
            self.pass_over(path, "a folder with no clips")
        return own + below

    def _sort_entries(self, path: str) -> tuple[list[os.DirEntry[str]], dict[Medium, list[os.DirEntry[str]]]]:
        subfolders = []
        media: dict[Medium, list[os.DirEntry[str]]] = {"video": [], "image": [], "sound": []}
        try:
            with os.scandir(path) as scan:
                entries = sorted(scan, key=_name)
        except PermissionError:
            self.pass_over(path, "a folder that you may not read")
            entries = []
        for entry in entries:
            if is_litter(entry.name):
                self.pass_over(entry.path, "hidden or a system's own")
            elif entry.is_dir():
                subfolders.append(entry)
            elif medium := medium_of(entry.path):
                media[medium].append(entry)
            else:
                self.pass_over(entry.path, "no clip")
        return subfolders, media

    def _without_own_frames(self, below: list[Found], depth: int, videos: set[str]) -> Iterator[Found]:
        """Less the frames of `videos`, in `a/`, `a_frames/` or `frames/a/`, read as one clip or as many."""
        for found in below:
            way_down = [*found.folders[depth:], *[found.name] * found.is_folder]
            names = [re.sub(rf"(?i)(\.\w+)?([ _.-]{_FRAMES_WORD})?$", "", part) for part in way_down] + way_down
            inside = bool(way_down) and re.fullmatch(rf"(?i){_FRAMES_WORD}", way_down[0])
            named_so = videos.intersection(names if inside else names[:1] + way_down[:1])
            if named_so and (found.is_folder or (depth and medium_of(found.source.path) == "image")):
                self.pass_over(found.source.path, "the frames of a video beside them")
            else:
                yield found

    def _frames_clip(
        self,
        path: str,
        folders: tuple[str, ...],
        images: list[os.DirEntry[str]],
        sounds: list[os.DirEntry[str]],
        below: list[Found],
    ) -> list[Found]:
        try:
            frames = set(main_sequence([entry.name for entry in images]))
        except ClipError:  # reading the clip will name this fault
            frames = set(map(_name, images))
        if others := [entry.name for entry in images if entry.name not in frames]:
            self.pass_over(f"{path}{os.sep}{{{some(others, 2)}}}", "images beside a clip's frames")
        for stray in [entry.path for entry in sounds] + [found.source.path for found in below]:
            self.pass_over(stray, "inside a folder of frames")
        name = "".join(folders[-1:])  # empty for the root itself
        return [Found(folders[:-1], name, name, Source(path), is_folder=True)]


def _pair_with_sound(
    folders: tuple[str, ...], pictures: list[os.DirEntry[str]], sounds: list[os.DirEntry[str]]
) -> Iterator[Found]:
    sound_of, paired = {_stem(entry): entry.path for entry in sounds}, set(map(_stem, pictures))
    for entry in pictures + [entry for entry in sounds if _stem(entry) not in paired]:
        sound = sound_of.get(_stem(entry)) if _stem(entry) in paired else None
        yield Found(folders, entry.name, _stem(entry), Source(entry.path, sound=sound))


def _name(entry: os.DirEntry[str]) -> str:
    return entry.name


def _stem(entry: os.DirEntry[str]) -> str:
    return entry.name.rpartition(".")[0] or entry.name
