"""`report`: PRIDE and accuracy of some runs, as one HTML page that needs no other file."""

import base64
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from morn.heads.data.split import select_split
from morn.heads.evaluation.hallucination import Hallucinations, study
from morn.heads.evaluation.run import evaluate
from morn.heads.models.clip_level import ClipLevelHead
from morn.heads.reports import plots
from morn.heads.reports.findings import RunReport
from morn.heads.results.evaluation import Evaluation
from morn.heads.runs.folder import Run, open_run
from morn.pipeline import decode_previews, open_store, to_strip
from morn.pipeline.errors import MornError
from morn.pipeline.outputs import check_free, first_free, replacing
from morn.pipeline.progress import log


@dataclass(frozen=True)
class Report:
    path: Path
    runs: list[RunReport]

    def summary(self) -> dict[str, Any]:
        return {"report": str(self.path), "runs": [run.summary() for run in self.runs]}


def report(
    *runs: str | Path, out: str | Path | None = None, device: str | None = None, seed: int | None = None
) -> Report:
    """Write a page of PRIDE and accuracy, from the test results that the runs saved.

    Args:
        *runs: Their folders. Default: the newest. Later runs are compared with the first.
        out: The HTML page. Default: `report.html` in the last run. Only an unchanged report is replaced.
        device: Where to test a run that has no result: `cpu`, `cuda`, `cuda:1` or `mps`.
        seed: Test the runs again, on the episodes of this seed.
    """
    if out and Path(out).suffix.lower() not in (".html", ".htm"):
        raise MornError(f"A report's name ends in .html, and {out} does not.")
    if out:
        check_free(Path(out), _is_sealed)
    reports: list[RunReport] = []
    for run in [open_run(path) for path in runs] or [open_run()]:
        test = run.test_result() if seed is None else None
        if test and test.has_old_pride:
            with suppress(MornError):  # its store may be gone
                test = evaluate(run.path, episodes=test.episodes, pride=True, device=device)
        test = test or evaluate(run.path, pride=True, device=device, seed=seed)
        first = next(iter(reports), None)
        reports.append(RunReport(run.path, test, run.metrics(), first, _hallucinations(run), _pictures(run, test)))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["source"] = lambda image, kind: f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
    environment.filters["figure"] = lambda value: "-" if value is None else f"{value:.1f}"
    template = environment.from_string((files(__package__) / "page.html.jinja").read_text(encoding="utf-8"))
    page = template.render(runs=reports, plots=plots).encode()
    path = Path(out or f"{first_free(reports[-1].path / 'report', ['.html'], _is_sealed)}.html")
    with replacing(path) as place:
        place.write_bytes(page + _seal(page))
    return Report(path, reports)


def _seal(page: bytes) -> bytes:
    return f"\n<!-- MORN {hashlib.sha256(page).hexdigest()} -->\n".encode()


def _is_sealed(path: Path) -> bool:
    """Whether a file is a report, as it was written."""
    content, length = path.read_bytes(), len(_seal(b""))
    return content[-length:] == _seal(content[:-length])


def _pictures(run: Run, test: Evaluation) -> dict[str, bytes]:
    """Some frames, side by side, of each of the worst clips whose store and video are still at hand."""
    try:
        store = open_store(run.info.store)
    except MornError:
        return {}
    row_of = {} if store.features.imported else {name: row for row, name in enumerate(store.catalog.clips.id)}
    names = [clip.id for clip in test.details.worst if clip.id in row_of]
    decoded = decode_previews([store.source(row_of[name], run.info.root) for name in names])
    found = {name: frames for name, frames in zip(names, decoded, strict=True) if frames is not None}
    return {name: to_strip([np.hstack(list(frames[1::2]))]) for name, frames in found.items()}


def _hallucinations(run: Run) -> Hallucinations | None:
    if run.info.head_settings.get("hallucinator", "none") == "none":
        return None
    head = run.load_head()
    try:
        store = open_store(run.info.store)
        run.check_features(store, head)
        split = select_split(store, "test", head.needs, 2, run.info.seen_classes)
    except MornError as error:
        log.warning("No plots of hallucinated features for %s: %s", run.path, error)
        return None
    return study(head, split, run.info.config.shot) if isinstance(head, ClipLevelHead) and len(split) else None
