"""Taking a user's files through the encoders and a `Labeller`: as clips, as windows, or for their events."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched

from morn.heads.exports.findings import Example
from morn.heads.prediction.events import find_spans, judge_windows
from morn.heads.prediction.model import Model
from morn.heads.prediction.verdicts import Labeller, Verdicts
from morn.heads.prediction.windows import Windows
from morn.heads.results.events import Event
from morn.heads.results.predictions import Prediction
from morn.pipeline import Source, Timeline, given
from morn.pipeline.errors import ClipError
from morn.pipeline.progress import log
from morn.pipeline.textfiles import printable

CLIPS_AT_ONCE = 1024


def label_clips(labeller: Labeller, inputs: Sequence[given.Input], threshold: float | None) -> Iterator[Prediction]:
    model = labeller.model
    for batch in batched(inputs, CLIPS_AT_ONCE, strict=False):
        results = model.encode([clip.source for clip in batch])
        readable = [result for result in results if not result.error]
        found = _predictions(labeller, labeller.verdicts(model.stack(readable), threshold)) if readable else iter(())
        for clip, result in zip(batch, results, strict=True):
            prediction = Prediction("", error=result.error) if result.error else next(found)
            yield _placed(prediction, clip.path, clip.source, result.concealed)


def label_windows(
    labeller: Labeller, inputs: Sequence[given.Input], length: float, threshold: float | None
) -> Iterator[Prediction]:
    for clip in inputs:
        try:
            timeline = labeller.model.cache.recordings.timeline(clip.source)
        except ClipError as error:
            yield _placed(Prediction("", error=str(error)), clip.path, clip.source, False)
            continue
        windows = Windows.consecutive(timeline.extent.seconds, length)
        found = _predictions(labeller, judge_windows(labeller, timeline, windows, threshold))
        for prediction, start, end in zip(found, windows.starts.tolist(), windows.ends.tolist(), strict=True):
            yield _placed(prediction, clip.path, replace(clip.source, start=start, end=end), timeline.concealed)


def find_events(
    labeller: Labeller,
    inputs: Sequence[given.Input],
    seconds: Sequence[float],
    window: float | None,
    threshold: float | None,
) -> tuple[list[Event], list[Event]]:
    """The events, and the near misses."""
    found: tuple[list[Event], list[Event]] = [], []
    for clip, timeline in timelines(labeller.model, inputs):
        for events, spans in zip(found, find_spans(labeller, timeline, seconds, window, threshold), strict=True):
            events += [event_of(clip, s.start, s.end, labeller.classes[s.place], s.score) for s in spans]
    return found


def event_of(clip: given.Input, start: float, end: float, label: str | None, score: float) -> Event:
    start, end = round(start, 3), round(end, 3)
    return Event(printable(clip.path), start, end, label, round(score, 4), replace(clip.source, start=start, end=end))


def timelines(model: Model, inputs: Sequence[given.Input]) -> Iterator[tuple[given.Input, Timeline]]:
    """Of the recordings that can be read, of which there must be one."""
    failures = 0
    for clip in inputs:
        try:
            timeline = model.cache.recordings.timeline(clip.source)
        except ClipError as error:
            if (failures := failures + 1) == len(inputs):
                raise ClipError(f"No recording could be read. {printable(clip.path)}: {error}.") from error
            log.warning("Passed over: %s: %s.", printable(clip.path), error)
        else:
            yield clip, timeline


def describe_examples(labeller: Labeller, sources: Sequence[Source]) -> list[Example]:
    """Each with the class that it is taken for when it is left out, if that is another."""
    support, check = labeller.support, labeller.check
    checked = [row for place in labeller.with_clips for row in support.members[place]]
    mistaken = {checked[row]: name for row, name in check.mistaken.items()} if check else {}
    labels = [name for name, size in zip(support.classes, support.sizes, strict=True) for _ in range(size)]
    return [Example(source, labels[row], mistaken.get(row)) for row, source in enumerate(sources)]


def _predictions(labeller: Labeller, verdicts: Verdicts) -> Iterator[Prediction]:
    columns = (verdicts.probabilities, verdicts.best, verdicts.margins, verdicts.scores)
    for odds, best, margin, score in zip(*(column.tolist() for column in columns), strict=True):
        label = labeller.classes[best] if margin >= 0 else None
        yield Prediction("", label, dict(zip(labeller.classes, odds, strict=True)), score=score)


def _placed(prediction: Prediction, path: str, source: Source, concealed: bool) -> Prediction:
    where = {"path": printable(path), "start": source.start, "end": source.end, "source": source}
    return replace(prediction, concealed=concealed or None, **where)  # type: ignore[arg-type]
