"""The one training loop: steps, validation, early stopping and checkpoints."""

import math
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from morn.heads.data.features import FeatureSource
from morn.heads.data.sampler import VALIDATION, Shape, sample_episodes
from morn.heads.evaluation.logits import logits_of
from morn.heads.runs import folder
from morn.heads.runs.files import write_record, write_tensors
from morn.heads.runs.folder import Metrics, Point, Run, RunInfo
from morn.heads.training.curves import write_curves
from morn.heads.training.trainer import Trainer
from morn.pipeline import TUNED_WEIGHTS
from morn.pipeline.errors import MornError
from morn.pipeline.progress import log, progress_bar
from morn.pipeline.records import Record

CHECKPOINT_SECONDS = 20
TEMPERATURES = np.geomspace(1 / 32, 32, 41)


class Progress(Record):
    """What `last.safetensors` notes beside its tensors."""

    step: int = 0
    """The batches begun."""
    episodes: int | None = None
    """The episodes trained. Format 1 has None, and trained whole batches."""
    losses: list[float] = []
    """Of the steps since the last point."""
    metrics: Metrics = Metrics()


class TrainingLoop:
    def __init__(self, path: Path, info: RunInfo, trainer: Trainer, validation: FeatureSource | None) -> None:
        self.path, self.info, self.trainer, self.validation = path, info, trainer, validation
        self.config = config = info.config
        self.interval = math.ceil((config.val_every or 1) / trainer.batch) * trainer.batch
        if validation:
            seed, disjoint = (VALIDATION, config.episode_seed), validation.split.keeps_sources_apart
            shape = Shape(min(config.way, len(validation.split.classes)), config.shot)
            self.sampled = sample_episodes(validation.split, shape, config.val_episodes, seed, disjoint)

    def run(self) -> None:
        """Continue from the last checkpoint, or start. The untrained head is the first candidate."""
        on_first = self.trainer.distributed.on_first
        if (self.path / folder.LAST).exists():
            tensors, notes = Run(self.path, self.info).read_weights(folder.LAST)
            try:
                self.trainer.restore(tensors)
                progress = Progress.model_validate_json(notes["progress"])
            except (KeyError, RuntimeError, ValueError) as error:
                raise MornError(f"{self.path / folder.LAST} does not belong to this run.") from error
        else:
            progress = on_first(lambda: self._checkpoint(Progress(), judge=True))
        batch, total = self.trainer.batch, self.config.episodes or 0
        done = progress.step * batch if progress.episodes is None else progress.episodes
        saved, losses = time.monotonic(), []
        with progress_bar("Training", total, "episode", done) as bar:
            while done < total:
                if self._has_stalled(progress.metrics):
                    log.info("Stopping early: validation was best at episode %d.", progress.metrics.best_episode)
                    break
                start, done = done, min(total, done - done % batch + batch)
                losses.append(self.trainer.step(start, done))
                bar.update(done - start)
                judge = done % self.interval == 0 or done == total
                if judge or on_first(partial(_is_due, saved)):
                    reached = Progress(
                        step=math.ceil(done / batch),
                        episodes=done,
                        losses=progress.losses + self._finite(losses, done),
                        metrics=progress.metrics,
                    )
                    progress = on_first(partial(self._checkpoint, reached, judge))
                    saved, losses = time.monotonic(), []

    def _finite(self, losses: list[torch.Tensor], episode: int) -> list[float]:
        values = torch.stack(losses).tolist()
        if not all(map(math.isfinite, values)):
            raise MornError(
                f"The loss diverged before episode {episode}. {self.path} keeps the best weights so far. "
                "Train a new run with a lower rate: --set lr=..."
            )
        return values

    def _has_stalled(self, metrics: Metrics) -> bool:
        return 0 < self.config.patience <= sum(point.episode > metrics.best_episode for point in metrics.history)

    def _checkpoint(self, progress: Progress, judge: bool) -> Progress:
        if judge:
            progress = progress.model_copy(update={"losses": [], "metrics": self._judge(progress)})
            write_record(self.path / folder.METRICS, progress.metrics)
            write_curves(self.path, progress.metrics.history)
        write_tensors(self.path / folder.LAST, self.trainer.state(), progress=progress.model_dump_json())
        return progress

    def _judge(self, progress: Progress) -> Metrics:
        """Add a point, and keep the weights if they are the best. Without validation the newest are."""
        history, episode = progress.metrics.history, progress.episodes or 0
        accuracy, val_loss, temperature = self._validate() if self.validation else (None, None, 1.0)
        loss = float(np.mean(progress.losses)) if progress.losses else None
        point = Point(episode=episode, loss=loss, val_accuracy=accuracy, val_loss=val_loss)
        if accuracy is not None:
            log.info("Episode %d: validation accuracy %.2f%%.", episode, accuracy)
        if self.validation and any(_merit(earlier) >= _merit(point) for earlier in history):
            return Metrics(history=[*history, point], best_episode=progress.metrics.best_episode)
        (self.path / folder.TEST).unlink(missing_ok=True)  # it is of the weights that are replaced now
        if self.config.finetune:
            write_tensors(
                self.path / TUNED_WEIGHTS,
                self.trainer.tuned,
                base=self.info.features.encoder.model_dump_json(),
            )
        write_tensors(
            self.path / folder.BEST, self.trainer.head.state_dict(), temperature=str(temperature), episode=str(episode)
        )
        return Metrics(history=[*history, point], best_episode=episode)

    def _validate(self) -> tuple[float, float, float]:
        """Accuracy, and the lowest cross-entropy over temperatures with its temperature."""
        assert self.validation
        (scored,) = logits_of([self.trainer.head], self.validation, self.sampled)
        logits, labels = scored.logits.flatten(0, 1), torch.from_numpy(self.sampled.labels).flatten()
        # A little smoothing keeps a perfect score from asking for infinite confidence.
        smoothing = 1 / len(self.validation.split)
        losses = [cross_entropy(logits / t, labels, label_smoothing=smoothing).item() for t in TEMPERATURES]
        return (
            float(100 * scored.correct(self.sampled).mean()),
            min(losses),
            float(TEMPERATURES[np.argmin(losses)]),
        )


def _is_due(saved: float) -> bool:
    return time.monotonic() - saved > CHECKPOINT_SECONDS


def _merit(point: Point) -> tuple[float, float]:
    return point.val_accuracy or 0, -(point.val_loss or 0)
