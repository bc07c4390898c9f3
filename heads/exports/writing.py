"""`--out`: the file's suffix picks the format."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from morn.heads.exports import formats
from morn.heads.exports.findings import Findings
from morn.pipeline import Recordings, given
from morn.pipeline.errors import ClipError, MornError
from morn.pipeline.outputs import check_free, is_noted, numbered, write_noted
from morn.pipeline.progress import log

SUFFIXES = (".ls.json", ".csv", ".json", ".html", ".vtt", ".eaf")
OF_ONE_RECORDING = (".vtt", ".eaf")


def check_destination(out: Path, inputs: Sequence[given.Input], timed: bool) -> None:
    """Before any work is done."""
    if not timed and _suffix(out) in (".ls.json", *OF_ONE_RECORDING):
        raise MornError(f"{out} would hold times. Add --events.")
    for path in _files_by_recording(out, inputs).values() if _suffix(out) in OF_ONE_RECORDING else [out]:
        check_free(path, is_noted)


def write_findings(out: Path, findings: Findings, recordings: Recordings) -> None:
    suffix, folder, extents = _suffix(out), out.absolute().parent, {}
    for clip in findings.inputs if findings.timed else ():
        with suppress(ClipError):  # which has been reported
            extents[clip.source.path] = recordings.extent(clip.source)
    if suffix in OF_ONE_RECORDING:
        spans, files = findings.labelled_spans(), _files_by_recording(out, findings.inputs)
        texts = {
            files[path]: formats.as_webvtt(spans[path])
            if suffix == ".vtt"
            else formats.as_elan(spans[path], path, folder)
            for path in extents
        }
    elif suffix == ".ls.json":
        texts = {out: formats.as_label_studio(findings.labelled_spans(), extents)}
    elif suffix == ".html":
        from morn.heads.exports.review import review_page  # Jinja is slow to import

        texts = {out: review_page(findings, extents, recordings)}
    else:
        texts = {out: formats.as_csv(findings, folder) if suffix == ".csv" else formats.as_json(findings)}
    for path, text in texts.items():
        write_noted(path, text.encode())
        log.info("Wrote %s", path)


def _suffix(out: Path) -> str:
    if suffix := next((suffix for suffix in SUFFIXES if out.name.lower().endswith(suffix)), None):
        return suffix
    raise MornError(f"{out} names no format. End it in one of {', '.join(SUFFIXES)}.")


def _files_by_recording(out: Path, inputs: Sequence[given.Input]) -> dict[str, Path]:
    """With several recordings, `events.vtt` stands for `events.NAME.vtt`."""
    recordings = list(dict.fromkeys(clip.source.path for clip in inputs))
    if len(recordings) == 1:
        return {recordings[0]: out}
    files, taken = {}, set()
    for recording in recordings:
        stems = numbered(out.with_name(f"{out.stem}.{Path(recording).stem}"))
        taken.add((stem := next(own for own in stems if own.name.casefold() not in taken)).name.casefold())
        files[recording] = stem.with_name(stem.name + out.suffix)
    return files
