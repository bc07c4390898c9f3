"""Scoring a classifier's events against a list of the true ones."""

from collections.abc import Sequence
from dataclasses import replace

from morn.heads.prediction.classifier import FewShotClassifier
from morn.heads.results.events import Event, EventEvaluation, EventScores
from morn.pipeline import Source, given
from morn.pipeline.errors import ClipError
from morn.pipeline.progress import log


def score_events(
    classifier: FewShotClassifier, rows: Sequence[tuple[Source, str | None]], window: float | None
) -> EventEvaluation:
    """A row with no label only names a recording. What an example was cut from counts on neither side."""
    seconds = {}
    for path in dict.fromkeys(source.path for source, _ in rows):
        try:
            seconds[path] = classifier.model.cache.recordings.extent(Source(path)).seconds
        except ClipError as error:
            raise ClipError(f"{path}: {error}.") from error

    def event_at(source: Source, label: str | None) -> Event:
        return Event(source.path, *source.within(seconds[source.path]), label, 1)

    shown = [event_at(source, None) for source in classifier.examples if source.path in seconds]

    def is_new(event: Event) -> bool:
        shared = (min(own.end, event.end) - max(own.start, event.start) for own in shown if own.path == event.path)
        return 2 * sum(max(0, own) for own in shared) < event.end - event.start

    listed = [event_at(source, label) for source, label in rows if label]
    if left_out := sum(not is_new(event) for event in listed):
        log.warning("Left out of the test, because they are examples too: %d events.", left_out)
    found = classifier.events([given.Input(path, Source(path)) for path in seconds], window)
    found, listed = ([e for e in own if is_new(e)] for own in ([replace(e, path=e.source.path) for e in found], listed))
    return EventEvaluation(
        events=EventScores.of(found, listed),
        per_class={
            label: EventScores.of(*([event for event in own if event.label == label] for own in (found, listed)))
            for label in classifier.classes
        },
        recordings=len(seconds),
        seconds=sum(seconds.values()),
    )
