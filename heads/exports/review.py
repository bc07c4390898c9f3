"""The review page: one file that needs no server and no network."""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from morn.heads.exports.findings import Finding, Findings
from morn.heads.results.predictions import Prediction
from morn.pipeline import Extent, Recordings, Source, decode_previews, limits, to_strip
from morn.pipeline.errors import ClipError
from morn.pipeline.progress import log
from morn.pipeline.textfiles import printable

MOST_NEAR_MISSES = 200
EVEN_SCORE = 0.5  # of a clear choice that lies just on the bar


def review_page(findings: Findings, extents: Mapping[str, Extent], recordings: Recordings) -> str:
    near_misses = sorted(findings.near_misses, key=lambda event: -event.score)[:MOST_NEAR_MISSES]
    moments = [(own, own.label) for own in findings.found if not getattr(own, "error", None)]
    moments += [(own, None) for own in near_misses]
    moments.sort(key=lambda moment: _certainty(*moment))
    if len(moments) > limits.REVIEWED:
        log.warning("The page holds the %d least certain moments of %d.", limits.REVIEWED, len(moments))
        del moments[limits.REVIEWED :]
    items = [
        _item(own.source, label, _nearest(own), "moment") | {"name": own.path, "score": round(own.score, 3)}
        for own, label in moments
    ]
    sources: list[Source | None] = [own.source for own, _ in moments]
    for example in findings.examples:
        items.append(_item(example.source, example.label, example.taken_for, "example"))
        sources.append(example.source if example.taken_for else None)
    names = {clip.source.path: printable(clip.path) for clip in findings.inputs}
    review = {
        "classes": list(findings.classes),
        "recordings": [
            {"path": printable(path), "name": names[path], "seconds": extent.seconds, "aspect": extent.aspect}
            for path, extent in extents.items()
        ],
        "items": items,
    }
    code = {name: (files(__package__) / f"review.{name}").read_text(encoding="utf-8") for name in ("js", "css")}
    template = (files(__package__) / "review.html.jinja").read_text(encoding="utf-8")
    return (
        Environment(autoescape=True, undefined=StrictUndefined)
        .from_string(template)
        .render(
            review=review | {"key": hashlib.sha256(json.dumps(review).encode()).hexdigest()[:24]},
            previews="\n".join(base64.b64encode(strip).decode() for strip in _previews(sources, extents, recordings)),
            script_hash=base64.b64encode(hashlib.sha256(code["js"].encode()).digest()).decode(),
            **code,
        )
    )


def _certainty(finding: Finding, label: str | None) -> float:
    return finding.score - EVEN_SCORE if label else EVEN_SCORE - finding.score


def _nearest(finding: Finding) -> str | None:
    return max(finding.scores, key=finding.scores.__getitem__) if isinstance(finding, Prediction) else finding.label


def _item(source: Source, label: str | None, other: str | None, kind: str) -> dict[str, Any]:
    """`other` is the class that a moment is nearest to, or that an example is taken for."""
    path = printable(source.path)
    return {
        "kind": kind,
        "path": path,
        "name": path,
        "start": source.start,
        "end": source.end,
        "label": label,
        "other": other,
    }


def _previews(sources: Sequence[Source | None], whole: Collection[str], recordings: Recordings) -> list[bytes]:
    """Empty where there is none. Those of time ranges come from the cache, where the recordings `whole` are in full."""
    strips, clips, ranges = [b""] * len(sources), dict[int, Source](), defaultdict[Source, dict[int, Source]](dict)
    for place, source in enumerate(sources):
        if source and source.is_segment:
            ranges[Source(source.path) if source.path in whole else source][place] = source
        elif source:
            clips[place] = source
    for part, own in ranges.items():
        with suppress(ClipError):
            timeline = recordings.timeline(part)
            for place, source in own.items():
                strips[place] = to_strip(timeline.preview(source.start or 0, source.end or timeline.extent.seconds))
    for place, frames in zip(clips, decode_previews(list(clips.values())), strict=True):
        strips[place] = b"" if frames is None else to_strip(frames)
    return strips
