"""Matching what is on disk with what a store holds, by content, so that moving a file costs nothing."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from morn.pipeline.datasets.listing import Clip, Listing
from morn.pipeline.errors import ClipError
from morn.pipeline.media.source import Source, digest, stamp, try_digest
from morn.pipeline.progress import progress_bar
from morn.pipeline.store.schema import ClipTable
from morn.pipeline.textfiles import printable

MAX_HASHING_PROCESSES = 8
FILES_PER_TASK = 64


@dataclass(frozen=True)
class Inventory:
    table: ClipTable
    """Every stored row in its place, then the new clips."""
    changed: list[int]
    """Rows whose pictures are no longer the ones that were encoded."""
    changed_sound: list[int]
    unchanged: int


class Signer:
    """Signs sources by their content, reading each file once."""

    def __init__(self, digest: Callable[[str], str] = digest) -> None:
        self.digest = cache(digest)

    def __call__(self, source: Source) -> str:
        """`picture` or `picture+sound`, where each part is a hash."""
        picture = self.digest(source.path)
        if source.is_segment:
            picture = hashlib.sha256(f"{picture} {source.start} {source.end}".encode()).hexdigest()[:24]
        return f"{picture}+{self.digest(source.sound)}" if source.sound else picture


def picture_seed(signature: str) -> int:
    """The seed of a clip's random views: they follow the content, not the name or the row."""
    return int(signature[:16], 16)


def take_inventory(listing: Listing, stored: ClipTable) -> Inventory:
    root = str(listing.root.absolute())
    row_of = {name: row for row, name in enumerate(stored.id)}
    present = [(clip, clip.source) for clip in listing.clips if clip.source]
    facts = _sign(present, stored, row_of)
    ids = {printable(clip.id) for clip, _ in present}
    orphans: dict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(stored.id):
        if name not in ids:
            orphans[stored.signature[row].partition("+")[0]].append(row)

    table = ClipTable(**vars(stored))
    changed, changed_sound, seen, unchanged = [], [], set(), 0
    for (clip, source), (mark, signature, fault) in zip(present, facts, strict=True):
        name, picture = printable(clip.id), signature.partition("+")[0]
        row = row_of.get(name, -1)
        if row < 0:
            row = orphans[picture].pop(0) if picture and orphans[picture] else len(table)
        if row < len(stored):
            if fault:  # unreadable for now, which is no proof that it changed
                signature = stored.signature[row]
            elif picture != stored.signature[row].partition("+")[0]:
                changed.append(row)
            else:
                unchanged += 1
                if signature != stored.signature[row]:
                    changed_sound.append(row)
        seen.add(row)
        table.put(
            row,
            id=name,
            label=printable(clip.label),
            path=_relative(source.path, root),
            group=printable(clip.group),
            start=source.start,
            end=source.end,
            sound=source.sound and _relative(source.sound, root),
            signature=signature,
            stamp=mark,
            state="failed" if fault else "",
            reason=fault,
        )
    for row in set(range(len(stored))) - seen:
        exists = Path(root, table.path[row]).exists(follow_symlinks=False)
        table.state[row] = "unlisted" if exists else "gone"
        table.reason[row] = "no longer listed" if exists else "its file is gone"
    return Inventory(table, changed, changed_sound, unchanged)


def _relative(path: str, root: str) -> str:
    inside = path.startswith(root + os.sep)
    return printable(path[len(root) + 1 :] if inside else path).replace(os.sep, "/")


def _sign(present: list[tuple[Clip, Source]], stored: ClipTable, row_of: dict[str, int]) -> list[tuple[str, str, str]]:
    """Each clip's stamp, signature and fault. Only files whose stamp is new are read."""
    facts: list[tuple[str, str, str]] = []
    unread = []
    for clip, source in present:
        try:
            mark = "+".join(stamp(path)[0] for path in (source.path, source.sound) if path)
        except ClipError as error:
            facts.append(("", "", str(error)))
            continue
        row = row_of.get(printable(clip.id))
        if row is not None and (stored.stamp[row], stored.start[row], stored.end[row]) == (
            mark,
            source.start,
            source.end,
        ):
            facts.append((mark, stored.signature[row], ""))
        else:
            unread.append(len(facts))
            facts.append((mark, "", ""))
    sources = [present[index][1] for index in unread]
    digests = _hash_files(list(dict.fromkeys(path for s in sources for path in (s.path, s.sound) if path)))

    def get_digest(path: str) -> str:
        if isinstance(result := digests[path], ClipError):
            raise result
        return result

    signer = Signer(get_digest)
    for index, source in zip(unread, sources, strict=True):
        try:
            facts[index] = (facts[index][0], signer(source), "")
        except ClipError as error:
            facts[index] = ("", "", str(error))
    return facts


def _hash_files(paths: list[str]) -> dict[str, str | ClipError]:
    """Return each file's digest, or its error. Many files are hashed in processes: threads would wait for the GIL."""
    digests = {}
    with ExitStack() as stack, progress_bar("Checking files", len(paths), "file") as bar:
        results: Iterable[str | ClipError] = map(try_digest, paths)
        if len(paths) > FILES_PER_TASK:
            from loky import ProcessPoolExecutor, cpu_count

            executor = ProcessPoolExecutor(min(MAX_HASHING_PROCESSES, cpu_count(), -(-len(paths) // FILES_PER_TASK)))
            stack.callback(executor.shutdown, kill_workers=True)
            results = executor.map(try_digest, paths, chunksize=FILES_PER_TASK)
        for path, result in zip(paths, results, strict=True):
            digests[path] = result
            bar.update()
    return digests
