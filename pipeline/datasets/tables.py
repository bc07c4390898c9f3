"""A CSV file of clips."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from morn.pipeline.datasets.listing import SPLIT_NAMES, Clip, Listing, Request
from morn.pipeline.datasets.names import first_spellings
from morn.pipeline.datasets.times import TimeColumns
from morn.pipeline.errors import ClipError, MornError
from morn.pipeline.media.source import Source, is_stills, stamp
from morn.pipeline.textfiles import Table, read_table

COLUMNS = {"path", "label", "split", "group", "audio"}
SLACK_SECONDS, SLACK_SHARE = 2.0, 0.05  # annotations are rounded, and copies of a video differ a little in length


def read_csv(request: Request) -> Listing:
    """Columns `path` and `label`, and optionally `split`, `group`, `audio` and a segment's times."""
    if request.splits:
        raise MornError("--splits does not go with --dataset csv. Give the file a 'split' column.")
    table, root = read_table(request.root, ("path", "label")), request.root.absolute().parent
    times = TimeColumns(table, COLUMNS)
    labels, groups = (first_spellings(row.get(name, "") for _, row in table.rows) for name in ("label", "group"))
    has_splits = any(row.get("split") for _, row in table.rows)
    clips, first_rows = [], dict[str, tuple[int, dict[str, str]]]()
    for line, row in table.rows:
        where, label = table.where(line), labels[row["label"]]
        path, sound = (row.get(column, "").replace("\\", "/") for column in ("path", "audio"))
        if not (path or sound):
            raise MornError(f"{where}: a row needs a path.")
        split = SPLIT_NAMES.get(row.get("split", "").casefold())
        if has_splits and label and split is None:
            raise MornError(f"{where}: the split is {row.get('split', '')!r}; use train, val or test.")
        start, end = times.span(line, row)
        name, group = Path(os.path.normpath(path or sound)).as_posix(), groups[row.get("group", "")]
        source = Source(
            os.path.normpath(root / name), start, end, os.path.normpath(root / sound) if path and sound else None
        )
        exists = os.path.lexists(source.path)
        if not exists and not label:
            raise MornError(
                f"{where}: {name!r} has no label and is no file. Remove the row if it is a note or a total."
            )
        if source.is_segment:
            if is_stills(source.path):
                raise MornError(f"{where}: {name} is made of images, which have no frame rate for a time to refer to.")
            group = group or name  # segments of one video are near copies
            name += f"#{start or 0}-{end or ''}"
        else:
            _check_repeat(table, name, first_rows.setdefault(name, (line, row)), (line, row))
        clips.append(Clip(name, label, split, source if exists else None, group, where))
    return Listing(root, clips)


def _check_repeat(
    table: Table, name: str, first: tuple[int, dict[str, str]], again: tuple[int, dict[str, str]]
) -> None:
    """Rows of one file that differ in two numbers are segments, under column names that were not understood."""
    differing = [c for c in table.columns if first[1][c] != again[1][c] and re.fullmatch(r"[\d.,:]+", again[1][c])]
    if len(differing := [column for column in differing if column not in COLUMNS]) > 1:
        raise MornError(
            f"{table.where(again[0])}: {name} is also on line {first[0]}, with another "
            f"{table.columns[differing[-1]]!r}. If the rows are segments, name their times 'start' and 'end'."
        )


def check_segments(clips: Iterable[Clip]) -> None:
    """Refuse a listed time far past its file's end: the whole list is then in another unit, or of other files."""
    lengths: dict[str, float] = {}
    for clip in clips:
        if not (source := clip.source) or not source.is_segment or is_stills(source.path) or not clip.origin:
            continue
        from morn.pipeline.media.container import duration  # PyAV is slow to import
        from morn.pipeline.media.video_reader import VideoReader

        latest = source.end or source.start or 0
        if source.path not in lengths:
            lengths[source.path] = duration(source.path) if Path(source.path).is_file() else 0
        if _is_far_past(latest, lengths[source.path]):
            try:  # headers lie, so ask the packets
                stamp(source.path)  # refuses anything but a regular file
                with VideoReader(source.path) as reader:
                    lengths[source.path] = max(lengths[source.path], reader.index.length)
            except ClipError:
                if not lengths[source.path]:
                    continue  # decoding will name its fault
        if _is_far_past(latest, lengths[source.path]):
            raise MornError(
                f"{clip.origin}: {latest:g} s is far past the end of {Path(source.path).name}, at "
                f"{lengths[source.path]:.1f} s. For milliseconds, say so in the header, as in 'end (ms)'. "
                "If the files are cut already, remove the times."
            )


def _is_far_past(time: float, length: float) -> bool:
    return time > length + max(SLACK_SECONDS, SLACK_SHARE * length)
