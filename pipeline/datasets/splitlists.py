"""Lists that give each clip its split: the formats of TRX, CMN, CLIP-FSAR and mmaction2."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from morn.pipeline.datasets.files import Found
from morn.pipeline.datasets.listing import SPLITS, Clip
from morn.pipeline.datasets.names import match_key
from morn.pipeline.errors import MornError, some
from morn.pipeline.media.source import IMAGE, SOUND, VIDEO, Source, frame_files, is_litter, suffix
from morn.pipeline.progress import log
from morn.pipeline.textfiles import read_lines

_LAST_NUMBER = re.compile(r'(.*?)"?[\s,;|]+"?(\d+)(?:\.0)?"?')
_MEDIA = VIDEO | IMAGE | SOUND


@dataclass(frozen=True, slots=True)
class Entry:
    split: str
    label: str
    name: str
    folder: str = ""
    """The one that the list puts it in."""
    numbers: tuple[int, ...] = ()
    """What follows it in mmaction2's lists: `label`, `frames label` or `offset frames label`."""
    has_suffix: bool = False
    origin: str = ""


def read_split_lists(folder: Path, on_disk: Collection[str] = ()) -> list[Entry]:
    """The entries of the files in `folder` that are named for train, val and test. See `read_split_list`."""
    if not folder.is_dir():
        raise MornError(f"--splits {folder} is not a folder.")
    files = sorted(file for file in folder.iterdir() if file.is_file() and not is_litter(file.name))
    lists = []
    for split in SPLITS:
        matches = [file for file in files if file.name.lower().startswith(split)]
        matches = matches or [file for file in files if _split_in(file.name) == split]
        if len(matches) > 1:
            raise MornError(f"{folder} has several {split} lists ({some(f.name for f in matches)}). Keep one.")
        lists += [read_split_list(match, split, on_disk) for match in matches]
    if not any(lists):
        raise MornError(f"{folder} has no list. Expected train.txt, val.txt or test.txt, of class/clip lines.")
    entries = [entry for own in lists for entry in own]
    if all(map(_folders_are_classes, lists)):
        return entries
    if unnumbered := next((entry for entry in entries if not entry.numbers), None):
        raise MornError(f"{unnumbered.origin}: expected class/clip, or a class number after {unnumbered.name!r}.")
    log.warning("The lists' classes are their numbers, not their folders. --class-names gives them words.")
    return [replace(entry, label=str(entry.numbers[-1])) for entry in entries]


def read_split_list(path: Path, split: str, on_disk: Collection[str] = ()) -> list[Entry]:
    """Lines that end in `class/clip`, or in a clip and some numbers. Lines above the first of them are a title.

    The names of the clips `on_disk` tell a number that ends a name from one that follows it.
    """
    known, lines = {name.casefold() for name in on_disk}, read_lines(path)
    parsed = {number: _parse(line, known) for number, line in lines}
    usual_numbers = Counter(len(found[1]) for found in parsed.values() if found).most_common(1) or [(0, 0)]
    entries = []
    for number, line in lines:
        parts, numbers, has_suffix = parsed[number] or (*_take_numbers(line, usual_numbers[0][0]), False)
        folder, name = "".join(parts[-2:-1]), "".join(parts[-1:])
        entries.append(Entry(split, folder, name, folder, numbers, has_suffix, f"{path}, line {number}"))
    sizes = Counter(entry.folder for entry in entries)
    is_entry = [
        bool(parsed[n] or (e.folder and (sizes[e.folder] > 1 or not known)))
        for (n, _), e in zip(lines, entries, strict=True)
    ]
    entries = entries[is_entry.index(True) if any(is_entry) else 0 :]
    if wrong := next((entry for entry in entries if not entry.folder and not entry.numbers), None):
        raise MornError(f"{wrong.origin}: expected class/clip, found {wrong.name!r}.")
    return entries


def _split_in(file_name: str) -> str | None:
    """As in `ucf101_val_split_1_rawframes.txt`."""
    found = re.search(r"(?<![a-z])(train|val|test)(ing|id|idation|list)?(?![a-z])", file_name.lower())
    return found[1] if found else None


def _parse(line: str, known: set[str]) -> tuple[list[str], tuple[int, ...], bool] | None:
    """A line's path, its numbers and whether it had a suffix, if that or a clip on disk shows where the path ends."""
    for count in range(len(re.findall(r"\d+", line)) + 1):
        parts, numbers = _take_numbers(line, count)
        if not parts or len(numbers) < count:
            break
        name, stem = parts[-1], parts[-1].rpartition(".")[0]
        if suffix(name) in _MEDIA or (
            suffix(name)[1:].isalnum() and name.casefold() not in known and stem.casefold() in known
        ):
            return [*parts[:-1], stem], numbers, True
        if name.casefold() in known and (len(parts) > 1 or numbers):
            return parts, numbers, False
    return None


def _take_numbers(line: str, count: int) -> tuple[list[str], tuple[int, ...]]:
    numbers: list[int] = []
    while len(numbers) < count and (found := _LAST_NUMBER.fullmatch(line)):
        line, numbers = found[1], [int(found[2]), *numbers]
    return [part.strip() for part in re.split(r"[\\/]+", line.strip('"')) if part.strip()], tuple(numbers)


def _folders_are_classes(entries: list[Entry]) -> bool:
    """Whether each folder has one class number of its own, or the list has no numbers."""
    pairs = {(match_key(entry.folder), entry.numbers[-1]) for entry in entries if entry.numbers}
    one_to_one = len(pairs) == len(dict(pairs)) == len({number for _, number in pairs})
    return one_to_one and all(entry.folder for entry in entries)


def match_entries(
    entries: list[Entry], found: Iterable[Found], key: Callable[[str], str] | None = None
) -> list[tuple[Entry, Found | None]]:
    """Pair each entry with its file.

    With a `key`, names identify clips by themselves. Without one they may repeat from folder to folder, so a
    file in another listed folder is no match.
    """
    name_key = key or str.casefold
    by_name: dict[str, list[Found]] = defaultdict(list)
    for file in found:
        by_name[name_key(file.stem)].append(file)
    folder_keys = {folder: match_key(folder) for folder in {entry.folder for entry in entries}}
    listed = set(folder_keys.values())
    pairs = []
    for entry in entries:
        files = by_name.get(name_key(entry.name), [])
        if key is None:
            own = [f for f in files if folder_keys[entry.folder] in map(match_key, f.folders)]
            files = own or [f for f in files if listed.isdisjoint(map(match_key, f.folders))]
            files = [f for f in files if f.stem == entry.name] or files
            files = [f for f in files if f.is_folder == (len(entry.numbers) > 1)] or files
            if len(files) > 1:
                raise MornError(f"{entry.origin}: {entry.name} could be {some(f.relative for f in files)}.")
        pairs.append((entry, best_copy(files) if files else None))
    return pairs


def listed_source(entry: Entry, file: Found | None) -> Source | None:
    """The entry's file, or the frames of it that a rawframes list names."""
    if file is None or len(entry.numbers) < 2:
        return file.source if file else None
    if not file.is_folder and not entry.has_suffix and len(entry.numbers) == 2:  # the video in place of its frames
        return file.source
    at_hand = len(frame_files(file.source.path)) if file.is_folder else None
    offset, frames = (0, *entry.numbers)[-3:-1]
    if at_hand is None or len(entry.numbers) > 3 or (offset and abs(offset - at_hand) <= 1):
        raise MornError(f"{entry.origin}: {entry.name} has several labels, and a clip can have only one.")
    if not frames or offset + frames > at_hand + 1:
        raise MornError(
            f"{entry.origin}: frames up to {offset + frames} are listed, but {file.relative} holds {at_hand}."
        )
    if offset == 0 and frames >= at_hand - 1:  # a list made for optical flow counts one frame fewer
        return file.source
    return replace(file.source, start=float(offset), end=float(offset + frames))


def best_copy(files: list[Found]) -> Found:
    """Of several copies of one benchmark clip, Kinetics' replacement wins, then a video over its frames."""
    return min(files, key=lambda file: ("replacement" not in file.folders, file.is_folder))


def class_sizes(clips: Iterable[Clip]) -> dict[str, tuple[str, int]]:
    """The split and size of each class of a benchmark that is defined by a list."""
    unique = {clip.id: clip for clip in clips}.values()
    sizes = Counter((clip.label, str(clip.split)) for clip in unique)
    return {label: (split, size) for (label, split), size in sizes.items()}
