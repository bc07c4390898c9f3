"""One training and its test. Its folder is named for what it computes, so shared rows run once."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from morn.heads.evaluation.run import evaluate
from morn.heads.models.base import is_trainable
from morn.heads.results.evaluation import Evaluation
from morn.heads.runs import folder
from morn.heads.runs.config import build_head, resolve, setting_names
from morn.heads.runs.own_heads import name_head, short_name
from morn.heads.training.run import train
from morn.pipeline import Store
from morn.pipeline.cluster import connected, gpus_to_use
from morn.pipeline.errors import MornError
from morn.pipeline.records import without_none


@dataclass(frozen=True)
class Trial:
    path: Path
    store: Path = field(compare=False)
    settings: dict[str, Any] = field(compare=False)
    """Resolved, for the trainer and the head together."""

    @classmethod
    def plan(cls, out: Path, store: Store, settings: Mapping[str, Any]) -> Trial:
        """A setting that this row's head does not have is meant for other rows."""
        config, head = resolve({key: settings[key] for key in settings.keys() & setting_names(settings)})
        if not config.test_episodes:
            raise MornError("A table needs test episodes. Give --test-episodes a number above 0.")
        resolved = config.model_dump() | json.loads(head.model_dump_json())
        key = hashlib.sha256(json.dumps([store.fingerprint, resolved], sort_keys=True).encode()).hexdigest()[:10]
        return cls(
            out.absolute() / "runs" / f"{store.path.stem}-{short_name(config.head)}-{key}",
            store.path.absolute(),
            resolved,
        )

    def result(self) -> Evaluation | None:
        return folder.read_test(self.path)

    def run(self, device: str | None) -> str:
        """Finish the trial. Returns why it cannot be, or nothing."""
        try:
            config, settings = resolve(self.settings | {"head": name_head(self.settings["head"])})
            store = Store(self.store)
            if config.finetune or is_trainable(build_head(config.head, settings, store)):
                train(store, out=self.path, resume=True, device=device, settings=without_none(self.settings))
                return ""
            shape: dict[str, Any] = {
                "way": config.way,
                "shot": config.shot,
                "episodes": config.test_episodes,
                "seed": config.episode_seed,
                "modality": config.modality,
            }
            result = evaluate(
                head=config.head,
                features=store,
                settings=settings.model_dump(),
                pride=True,
                device=device,
                **shape,
            )
            folder.write_test(self.path, result)
        except MornError as error:
            return str(error)
        return ""


def run_trials(trials: Sequence[Trial], device: str | None, address: str | None) -> Iterator[str]:
    """Each trial's fault, in order. On Ray, every node must see the stores and the output at the same paths."""
    if not address or not trials:
        yield from (trial.run(device) for trial in trials)
        return
    with connected(address) as ray:
        gpus = min(1, gpus_to_use(ray, device))
        task = ray.remote(num_cpus=1, num_gpus=gpus)(Trial.run)
        yield from map(ray.get, [task.remote(trial, "cuda" if gpus else "cpu") for trial in trials])
