"""`FewShotClassifier`: label clips, and find events in recordings, from a few examples or from class names."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from morn.heads.exports.findings import Findings
from morn.heads.exports.writing import check_destination, write_findings
from morn.heads.models.episode import Features
from morn.heads.prediction import labelling
from morn.heads.prediction.embedded import Check
from morn.heads.prediction.examples import gather_support, typical_seconds
from morn.heads.prediction.model import DEFAULT_ENCODER, Model
from morn.heads.prediction.saving import is_classifier, load_classifier, save_classifier
from morn.heads.prediction.support import Support
from morn.heads.prediction.verdicts import Labeller
from morn.heads.prediction.windows import check_window
from morn.heads.results.events import Event
from morn.heads.results.predictions import Prediction
from morn.heads.runs.own_heads import HeadChoice, find_head, name_head
from morn.pipeline import FeatureChoice, Source, given, limits
from morn.pipeline.errors import ClipError, MornError
from morn.pipeline.records import without_none


class FewShotClassifier:
    """Labels clips from a few examples, from class names, or from both.

    Decoding workers live until `close`, the end of a `with` block, or the end of the process.

    Args:
        run: A trained run. It brings its own head and encoders, so only `workers` and `device` go with it.
        head: A head that needs no training. Default: `instant`.
        settings: That head's settings.
        encoder: The frame encoder: an open_clip model, `MODEL@FILE`, `timm:MODEL` or a fine-tuned run.
            Default: `ViT-B-32`.
        frames: Frames sampled from each clip. Default: 8.
        motion: `flow`; `vjepa2`, a video model, together with flow; or `none`. Default: `flow` for `instant`.
        precision: The encoders' arithmetic, as for `extract`. Default: `auto`.
        decoder: `pyav` (the default) or `decord`.
        text_encoder: A transformers text model, in place of CLIP's own.
        audio_encoder: A transformers audio model, for a head that reads sound.
        workers: Decoding processes. Default: to suit the device.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. Default: CUDA, else MPS, else the CPU.
        seed: Accepted like every command's. Nothing here is random.
    """

    def __init__(
        self,
        run: str | Path | None = None,
        *,
        head: HeadChoice | None = None,
        settings: Mapping[str, Any] | None = None,
        encoder: str | None = None,
        frames: int | None = None,
        motion: str | None = None,
        precision: str | None = None,
        decoder: str | None = None,
        text_encoder: str | None = None,
        audio_encoder: str | None = None,
        workers: int | None = None,
        device: str | None = None,
        seed: int = 0,
    ) -> None:
        if workers is not None:
            limits.check_range("workers", workers, 1, limits.WORKERS)
        options: dict[str, Any] = {"encoder": encoder, "frames": frames, "motion": motion, "decoder": decoder}
        options = without_none(
            options | {"precision": precision, "text_encoder": text_encoder, "audio_encoder": audio_encoder}
        )
        if run is None:
            head = name_head(head or "instant")
            defaults: dict[str, Any] = {"encoder": DEFAULT_ENCODER, "motion": "flow" if head == "instant" else "none"}
            choice = FeatureChoice.from_options(find_head(head).needs, **defaults | options)
            self.model = Model.untrained(head, settings or {}, choice, device, workers)
        elif fixed := sorted(without_none(options | {"head": head, "settings": settings or None})):
            raise MornError(f"A run brings its own {' and '.join(fixed)}. Leave that out, or leave out the run.")
        else:
            self.model = Model.of_run(run, device, workers)
        self._labeller: Labeller | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the decoding workers."""
        self.model.cache.close()

    @property
    def labeller(self) -> Labeller:
        if self._labeller is None:
            raise MornError("This classifier has no classes yet. Call fit first.")
        return self._labeller

    @property
    def support(self) -> Support:
        return self.labeller.support

    @property
    def classes(self) -> list[str]:
        """In the order of `predict_proba`'s columns."""
        return self.labeller.classes

    def fit(
        self,
        support: given.Examples | given.Inputs | None = None,
        labels: Iterable[Any] | None = None,
        *,
        classes: Iterable[str] = (),
    ) -> Self:
        """Learn the classes, in place of any earlier ones.

        Args:
            support: The examples: a folder of class folders, a CSV file of clips or time ranges, a mapping from each
                class to its paths, or a list of paths that goes with `labels`. The class `none` is background.
            labels: The class of each path in that list, as in scikit-learn. After a folder or a mapping, which
                label themselves, it adds classes that have only a name.
            classes: Classes that have only a name.
        """
        if support is None or isinstance(support, str | Path | Mapping):
            if labels is not None and classes:
                raise MornError("Give the classes that have only a name once, as classes=[...].")
            examples = given.by_class(support) if support else {}
            classes = classes if labels is None else labels
        else:
            examples = given.by_label(list(support), labels)
        if isinstance(classes, str):
            raise MornError('Give classes as a list of names, such as ["wave", "jump"].')
        gathered, sources = gather_support(self.model, examples, classes)
        self._use(gathered, sources, None)
        return self

    def predict(self, clips: given.Inputs, always_label: bool = False) -> list[str | None]:
        """The class of each clip, or None where it shows none of them.

        Args:
            clips: Paths of clips, or of folders that hold them.
            always_label: Give the most probable class, however unlike the examples a clip is.
        """
        return [prediction.label for prediction in _all_read(self.label(clips, always_label=always_label))]

    def predict_proba(self, clips: given.Inputs) -> np.ndarray:
        """Probabilities `[clip, class]`. An unreadable clip raises `ClipError`; `label` lists it and carries on.

        Args:
            clips: Paths of clips, or of folders that hold them.
        """
        predictions = _all_read(self.label(clips, always_label=True))
        return np.array([list(p.scores.values()) for p in predictions]).reshape(-1, len(self.classes))

    def label(
        self,
        clips: given.Inputs,
        window: float | None = None,
        threshold: float | None = None,
        *,
        always_label: bool = False,
        out: str | Path | None = None,
    ) -> list[Prediction]:
        """A label and every class's probability for each clip, or for each window of each video.

        Args:
            clips: Paths of clips, or of folders that hold them.
            window: The windows' length, in seconds.
            threshold: The least probability for a label, in place of the test of how like the examples a clip is.
            always_label: Never answer "none of these".
            out: Also write this file. Its suffix picks the format, as for `events`.
        """
        threshold, inputs = _checked(window, threshold, always_label), given.expand(clips)
        if out:
            check_destination(Path(out), inputs, timed=window is not None)
        if window is None:
            predictions = list(labelling.label_clips(self.labeller, inputs, threshold))
        else:
            predictions = list(labelling.label_windows(self.labeller, inputs, window, threshold))
        if out:
            self._write(Path(out), inputs, predictions, [], timed=window is not None)
        return predictions

    def events(
        self,
        recordings: given.Inputs,
        window: float | None = None,
        threshold: float | None = None,
        *,
        always_label: bool = False,
        out: str | Path | None = None,
    ) -> list[Event]:
        """Where each class occurs in some long videos. One that cannot be read is logged and passed over.

        Args:
            recordings: Paths of videos, or of folders that hold them.
            window: The windows' length, in seconds. Default: several, about the examples' own.
            threshold: The least probability for a label, in place of the test of how like the examples a window is.
            always_label: Take nothing for background.
            out: Also write this file: `.csv`, `.json`, `.vtt`, ELAN's `.eaf`, Label Studio's `.ls.json`, or the
                review page, `.html`.
        """
        threshold, inputs = _checked(window, threshold, always_label), given.expand(recordings)
        if out:
            check_destination(Path(out), inputs, timed=True)
        seconds = [] if window else self._typical_seconds()
        events, near_misses = labelling.find_events(self.labeller, inputs, seconds, window, threshold)
        if out:
            self._write(Path(out), inputs, events, near_misses, timed=True)
        return events

    def probabilities(self, features: Features) -> torch.Tensor:
        """`[clip, class]` from features.

        Args:
            features: Some clips' features, of the kinds that the head reads.
        """
        return self.labeller.probabilities(features)

    def leave_one_out(self) -> Check | None:
        """Accuracy on the examples themselves, or None where no class has two from different recordings."""
        return self.labeller.check

    def save(self, path: str | Path) -> None:
        """Write one file. `load` needs neither the examples nor the run, unless that tuned the encoder.

        Args:
            path: The safetensors file. Only a saved classifier is replaced.
        """
        save_classifier(Path(path), self.model, self.support, self._typical_seconds())

    @classmethod
    def load(cls, path: str | Path, device: str | None = None, workers: int | None = None) -> Self:
        """Open a saved classifier, of any released format.

        Args:
            path: The file that `save` wrote.
            device: `cpu`, `cuda`, `cuda:1` or `mps`. Default: CUDA, else MPS, else the CPU.
            workers: Decoding processes. Default: to suit the device.
        """
        classifier = cls.__new__(cls)
        classifier.model, support, seconds = load_classifier(Path(path), device, workers)
        classifier._use(support, [], seconds)
        return classifier

    def _use(self, support: Support, examples: list[Source], seconds: list[float] | None) -> None:
        self._labeller, self._seconds = Labeller(self.model, support), seconds
        self.examples = examples
        """Where the support's clips are. A saved classifier does not say."""

    def _typical_seconds(self) -> list[float]:
        support = self.support
        if self._seconds is None:
            self._seconds = typical_seconds(self.model, support, self.examples)
        return self._seconds

    def _write(
        self, out: Path, inputs: list[given.Input], found: list[Any], near_misses: list[Event], timed: bool
    ) -> None:
        examples = labelling.describe_examples(self.labeller, self.examples)
        findings = Findings(self.classes, inputs, found, near_misses, examples, timed)
        write_findings(out, findings, self.model.cache.recordings)


def open_classifier(support: given.Examples | None, classes: Iterable[str] = (), **options: Any) -> FewShotClassifier:
    """From examples, or from the file of a saved classifier. `options` are the constructor's."""
    file = Path(support) if isinstance(support, str | Path) else None
    if not (file and file.is_file() and (file.suffix == ".safetensors" or is_classifier(file))):
        classifier = FewShotClassifier(**options)
        try:
            return classifier.fit(support, classes=classes)
        except BaseException:
            classifier.close()
            raise
    fixed = [key for key, value in (options | {"classes": list(classes)}).items() if value]
    if fixed := [key for key in fixed if key not in ("device", "workers", "seed")]:
        raise MornError(f"{support} is a saved classifier, which brings its own {fixed[0]}. Leave that option out.")
    return FewShotClassifier.load(file, options.get("device"), options.get("workers"))


def _checked(window: float | None, threshold: float | None, always_label: bool) -> float | None:
    """The threshold to use."""
    check_window(window)
    if threshold is not None:
        limits.check_range("The threshold", threshold, 0, 1)
        if always_label:
            raise MornError("Choose one of --threshold and --always-label.")
    return 0 if always_label else threshold


def _all_read(predictions: list[Prediction]) -> list[Prediction]:
    if failed := next((prediction for prediction in predictions if prediction.error), None):
        raise ClipError(f"{failed.path}: {failed.error}.")
    return predictions
