"""Findings in the formats of other tools."""

import io
import json
import math
import mimetypes
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from morn.heads.exports.findings import Findings
from morn.heads.results.events import Event
from morn.pipeline import Extent
from morn.pipeline.textfiles import printable, write_table


def as_json(findings: Findings) -> str:
    return json.dumps([own.summary() for own in findings.found], indent=1)


def as_csv(findings: Findings, folder: Path) -> str:
    """A list that `--support` reads, so its paths start from its own folder."""
    rows = [
        [_from_folder(own.source.path, folder), own.label or "none", own.start, own.end, round(own.score, 4)]
        for own in findings.found
        if not getattr(own, "error", None)
    ]
    write_table(text := io.StringIO(), [["path", "label", "start", "end", "score"], *rows])
    return text.getvalue()


def as_webvtt(events: Sequence[Event]) -> str:
    import webvtt

    captions = [webvtt.Caption(event.start, event.end, webvtt.escape(_one_line(event))) for event in events]
    return webvtt.WebVTT(captions=captions).content


def as_elan(events: Sequence[Event], recording: str, folder: Path) -> str:
    from pympi import Elan

    document = Elan.Eaf(author="MORN")
    document.rename_tier("default", "events")
    kind = mimetypes.guess_file_type(recording)[0] or "video/*"
    document.add_linked_file(Path(recording).as_uri(), f"./{_from_folder(recording, folder)}", kind)
    for event in events:
        start = round(1000 * event.start)
        document.add_annotation("events", start, max(start + 1, round(1000 * event.end)), _one_line(event))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{Elan.to_string(document)}'


def as_label_studio(spans: Mapping[str, Sequence[Event]], extents: Mapping[str, Extent]) -> str:
    """A task for each recording, with predictions for a TimelineLabels tag. That counts frames from 1."""
    tasks = []
    for recording, extent in extents.items():
        results: list[dict] = []
        for event in spans[recording]:
            first = math.floor(event.start * extent.rate) + 1
            frames = {"start": first, "end": max(first, round(event.end * extent.rate))}
            value = {"ranges": [frames], "timelinelabels": [event.label]}
            names = {"from_name": "videoLabels", "to_name": "video", "type": "timelinelabels"}
            results.append({"id": f"event{len(results)}", **names, "value": value, "score": event.score})
        data = {"video": printable(recording), "fps": round(extent.rate, 3)}
        tasks.append({"data": data, "predictions": [{"model_version": "MORN", "result": results}]})
    return json.dumps(tasks, indent=1)


def _one_line(event: Event) -> str:
    """XML forbids control characters, and an empty line would end a cue."""
    return "".join(c if c >= " " else " " for c in event.label or "")


def _from_folder(path: str, folder: Path) -> str:
    """Relative where it lies below the folder, so that the two can move together."""
    return printable(Path(os.path.relpath(path, folder) if Path(path).is_relative_to(folder) else path).as_posix())
