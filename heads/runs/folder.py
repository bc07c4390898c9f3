"""A run on disk. docs/training.md describes its files."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from morn.heads.data.split import dims_of
from morn.heads.models.base import Head
from morn.heads.results.evaluation import Evaluation
from morn.heads.runs.config import TrainConfig, head_settings
from morn.heads.runs.files import FORMAT_VERSION, read_record, read_tensors, write_record
from morn.heads.runs.migrations import upgrade_config, upgrade_settings, upgrade_weights
from morn.heads.runs.own_heads import find_head
from morn.pipeline import RUN_INFO, FeatureSet, Store
from morn.pipeline.errors import MornError
from morn.pipeline.records import Record

RUNS = Path("runs")
INFO, BEST, LAST, METRICS, TEST, CURVES = (
    RUN_INFO,
    "best.safetensors",
    "last.safetensors",
    "metrics.json",
    "test.json",
    "tensorboard",
)


class RunInfo(Record):
    format_version: int = FORMAT_VERSION
    config: TrainConfig
    head_settings: dict[str, Any]
    store: str
    root: Path | None = None
    features: FeatureSet
    """Of the store that it was trained on."""
    templates: list[str]
    data_fingerprint: str
    train_classes: list[str]
    val_classes: list[str]
    inherited_classes: list[str] = []
    """Seen by the run that this one started from, or by its encoder."""
    train_coverage: tuple[int, int]
    published_training: str | None = None
    """The benchmark whose whole published splits were all that it learned from; else empty. Format 1 has None."""
    versions: dict[str, str]

    @property
    def seen_classes(self) -> list[str]:
        return [*self.train_classes, *self.val_classes, *self.inherited_classes]

    def build_head(self) -> Head:
        return find_head(self.config.head)(head_settings(self.config.head, self.head_settings), dims_of(self.features))


class Point(Record):
    """The state of training after `episode` episodes. `loss` is the mean since the point before."""

    episode: int
    loss: float | None = None
    val_accuracy: float | None = None
    val_loss: float | None = None


class Metrics(Record):
    history: list[Point] = []
    best_episode: int = 0


def read_test(run: Path) -> Evaluation | None:
    return read_record(run / TEST, Evaluation) if (run / TEST).exists() else None


def write_test(run: Path, result: Evaluation) -> None:
    write_record(run / TEST, result, indent=None)


def newest_run() -> Path:
    found = max(RUNS.glob(f"*/{INFO}"), key=lambda info: info.stat().st_mtime_ns, default=None)
    if found is None:
        raise MornError(f"There is no run in {RUNS}/. Make one with morn-train, or name its folder.")
    return found.parent


def open_run(path: str | Path | None = None) -> Run:
    """The run at `path`, or the newest."""
    path = Path(path) if path else newest_run()
    if not (path / INFO).exists():
        raise MornError(f"{path} is not a run: it has no {INFO}.")
    info = read_record(path / INFO, RunInfo)
    upgraded = {
        "config": upgrade_config(info.config, info.format_version),
        "head_settings": upgrade_settings(info.config.head, info.head_settings, info.format_version),
    }
    return Run(path, info.model_copy(update=upgraded))


class Run:
    def __init__(self, path: Path, info: RunInfo) -> None:
        self.path, self.info = path, info

    @cached_property
    def best(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        if not (self.path / BEST).exists():
            raise MornError(f"{self.path} has no weights yet. Finish it with: morn-train --resume --out {self.path}")
        return self.read_weights(BEST)

    @property
    def temperature(self) -> float:
        """What logits are divided by to give probabilities that were calibrated on the validation classes."""
        return float(self.best[1].get("temperature", 1))

    @cached_property
    def features(self) -> FeatureSet:
        """The settings of the features that the head takes: after fine-tuning, those of its own encoder."""
        return self.info.features.tuned_by(self.path) if self.info.config.finetune else self.info.features

    def read_weights(self, file: str) -> tuple[dict[str, Tensor], dict[str, str]]:
        """`BEST` or `LAST`, and the notes beside its tensors."""
        tensors, notes = read_tensors(self.path / file)
        return upgrade_weights(self.info.config.head, tensors, notes), notes

    def load_head(self) -> Head:
        return load_weights(self.info.build_head(), self.best[0], self.path / BEST)

    def metrics(self) -> Metrics:
        return read_record(self.path / METRICS, Metrics)

    def test_result(self) -> Evaluation | None:
        return read_test(self.path)

    def evaluation_defaults(self) -> dict[str, Any]:
        config = self.info.config
        return {
            "way": config.way,
            "shot": config.shot,
            "seed": config.episode_seed,
            "modality": config.modality,
        }

    def trained_as_published(self, store: Store) -> bool:
        """Whether its training is the one that the benchmark in `store` prescribes."""
        if self.info.published_training is not None:
            return self.info.published_training == store.catalog.dataset
        used, expected = self.info.train_coverage
        published = {info.name: info.expected for info in store.catalog.classes if info.split == "train"}
        return used == expected == sum(published.values()) and set(self.info.train_classes) == published.keys()

    def episodes_trained(self) -> int:
        history = self.metrics().history if (self.path / METRICS).exists() else []
        return history[-1].episode if history else 0

    def kept_untrained(self) -> bool:
        """Whether validation preferred the weights from before the first episode to all later ones."""
        return self.episodes_trained() > 0 and self.metrics().best_episode == 0

    def needs_videos(self, store: Store) -> bool:
        """Whether this run tuned the encoder that made `store`, whose frames are then of no use to it."""
        return self.info.config.finetune and not self.info.features.only(()).differences(store.features)

    def check_features(self, store: Store, head: Head) -> None:
        """Refuse features that were made with other settings than the ones that `head` reads."""
        expected = self.info.features if self.needs_videos(store) else self.features
        differences = expected.only(head.needs).differences(store.features)
        if head.needs_text and store.catalog.templates != self.info.templates:
            differences.append("the prompt templates")
        if differences:
            message = f"{self.path} was trained on other features than {store.path} holds ({'; '.join(differences)})."
            if not expected.imported and any(difference.startswith("flow encoder") for difference in differences):
                message += f" Extract a new store with --set flow.model={expected.kinds['flow'].encoder.name}."
            raise MornError(message)


def load_weights(head: Head, tensors: Mapping[str, Tensor], origin: Path) -> Head:
    try:
        head.load_state_dict(tensors)
    except RuntimeError as error:
        raise MornError(f"The weights in {origin} are of another head, or of other settings.") from error
    return head.eval()
