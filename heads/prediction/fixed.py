"""`evaluate_fixed`: score a user's own split, with the same classes on both sides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from morn.heads.evaluation.measure import baselines_for, describe_features
from morn.heads.prediction.classifier import FewShotClassifier, open_classifier
from morn.heads.prediction.embedded import QUERIES_AT_ONCE, EmbeddedSupport
from morn.heads.prediction.event_scoring import score_events
from morn.heads.prediction.support import is_background
from morn.heads.results.evaluation import FIXED, ClassResult, Evaluation
from morn.heads.results.events import EventEvaluation
from morn.heads.results.intervals import Tally, calibration_error, ci95_count
from morn.heads.runs.own_heads import HeadChoice, short_name
from morn.pipeline import Source, given, match_key
from morn.pipeline.errors import MornError, some
from morn.pipeline.progress import log
from morn.pipeline.textfiles import printable


def evaluate_fixed(
    support: given.Examples,
    test: given.Examples,
    run: str | Path | None = None,
    *,
    head: HeadChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    encoder: str | None = None,
    frames: int | None = None,
    motion: str | None = None,
    precision: str | None = None,
    window: float | None = None,
    workers: int | None = None,
    device: str | None = None,
    seed: int = 0,
) -> Evaluation | EventEvaluation:
    """Fit a `FewShotClassifier` on some clips, and score it on others of the same classes.

    Args:
        support: The examples: a folder of class folders, a CSV file, a mapping from each class to its paths, or a
            saved classifier.
        test: The clips to score, in one of the first three forms. A copy of an example is left out. Where a CSV
            file's rows have times, they are all the events of their recordings, and those are scored.
        run: A trained run, which brings its own head and encoders.
        head: A head that needs no training. Default: `instant`.
        settings: That head's settings.
        encoder: The frame encoder. Default: as for `FewShotClassifier`.
        frames: Frames sampled from each clip. Default: 8.
        motion: `flow`, `vjepa2` or `none`. Default: as for `FewShotClassifier`.
        precision: The encoders' arithmetic. Default: `auto`.
        window: For events: the windows' length, in seconds. Default: about the examples' own.
        workers: Decoding processes. Default: to suit the device.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. Default: CUDA, else MPS, else the CPU.
        seed: Accepted like every command's. Nothing here is random.
    """
    asked = given.by_class(test)
    options: dict[str, Any] = {
        "head": head,
        "settings": settings,
        "encoder": encoder,
        "frames": frames,
        "motion": motion,
    }
    with open_classifier(
        support, run=run, precision=precision, workers=workers, device=device, **options
    ) as classifier:
        classes = classifier.classes
        known = {match_key(name): name for name in classes} | {name: name for name in classes}
        label_of = {name: known.get(name, known.get(match_key(name))) for name in asked}
        if unknown := [name for name, label in label_of.items() if label is None and not is_background(name)]:
            raise MornError(f"These test classes have no support clips: {some(map(printable, unknown))}.")
        listed = [(source, label_of[name]) for name in asked for source in asked[name]]
        if any(source.is_segment for source, _ in listed):
            return score_events(classifier, listed, window)
        if window is not None:
            raise MornError("--window goes with a --test file whose rows have a start and an end.")
        return _score_clips(classifier, listed)


def _score_clips(classifier: FewShotClassifier, listed: list[tuple[Source, str | None]]) -> Evaluation:
    """Accuracy is that of the most probable class. Clips labelled `none` count only for `refused`."""
    model, support, results, labels = classifier.model, classifier.support, [], []
    examples = {frames.tobytes() for frames in support.features.frames.numpy() if np.isfinite(frames).all()}
    signatures = {clip.signature for clip in model.encode(classifier.examples)}
    for result, (source, label) in zip(model.encode([source for source, _ in listed]), listed, strict=True):
        is_example = (
            result.signature in signatures if signatures else model.stack([result]).frames.numpy().tobytes() in examples
        )
        if fault := result.error or ("it is also a support clip" if is_example else ""):
            log.warning("Left out of the test: %s: %s.", source.path, fault)
        else:
            results.append(result)
            labels.append(-1 if label is None else classifier.classes.index(label))
    if not (of_classes := np.array(labels) >= 0).any():
        raise MornError("No test clip is left to score.")
    features = model.stack(results)
    verdicts = classifier.labeller.verdicts(features, None)
    keeps_label = verdicts.margins.numpy() >= 0
    odds, truth = verdicts.probabilities.numpy()[of_classes], np.array(labels)[of_classes]
    correct, clips = odds.argmax(1) == truth, np.arange(len(truth))
    tally, others, support = Tally.of(correct, clips), {}, support.select(support.named)
    if all(support.sizes) and all(own.frames.isfinite().all() for own in (support.features, features)):
        batches = features.split(QUERIES_AT_ONCE)
        for name, baseline in baselines_for(model.head.dims).items():
            embedded = EmbeddedSupport(baseline, support, model.cache.device)
            guesses = np.concatenate([embedded.logits(batch).argmax(1) for batch in batches])
            others[name] = Tally.of(guesses[of_classes] == truth, clips)
    return Evaluation(
        head=short_name(model.spec.head),
        accuracy=tally.accuracy,
        ci95=ci95_count(int(correct.sum()), len(correct)),
        ci95_clips=ci95_count(int(correct.sum()), len(correct)),
        coverage=100 * len(results) / len(listed),
        clips_used=len(results),
        clips_expected=len(listed),
        concealed=sum(result.concealed for result in results),
        features=describe_features(model.spec.features, model.head.needs),
        episodes=1,
        way=len(classifier.classes),
        shot=min(support.sizes),
        kept=100 * keeps_label[of_classes].mean(),
        refused=None if of_classes.all() else 100 - 100 * keeps_label[~of_classes].mean(),
        split=FIXED,
        dataset="folder",
        baselines={name: other.accuracy for name, other in others.items()},
        gains={name: tally.paired_difference(other) for name, other in others.items()},
        calibration_error=calibration_error(odds.max(1), correct),
        per_class={
            classifier.classes[c]: ClassResult(accuracy=100 * correct[truth == c].mean()) for c in np.unique(truth)
        },
    )
