"""Training on folds of novel classes, with results pooled over the folds and over seeds."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from loky import cpu_count, get_reusable_executor
from torch.nn.functional import normalize

from benchmarks.development import HELD_OUT_SETS, SETS
from benchmarks.resplitting import arrays_of, saved
from benchmarks.timing import CUDA
from morn.heads import evaluate, train
from morn.heads.models.episode import Prompts
from morn.heads.results.evaluation import Evaluation
from morn.heads.results.intervals import Tally
from morn.heads.runs.files import read_record, write_record
from morn.heads.runs.folder import Metrics, open_run
from morn.pipeline.records import Record

WAY, SEEDS, EPISODES = 5, 3, 1000


def folds(work: Path, name: str, kinds: tuple[str, ...], dim: int | None = None) -> list[Path]:
    """Of `cache/NAME.zarr`. Each fold tests on `WAY` classes of its own, and trains on all the others."""
    arrays = arrays_of(Path(f"cache/{name}.zarr"), (SETS | HELD_OUT_SETS)[name], kinds)
    if dim:
        arrays, name = arrays | _narrowed(arrays, kinds, dim), f"{name}-{dim}"
    names = np.unique(arrays["labels"])
    names = names[np.random.default_rng(0).permutation(len(names))]
    held_out = [names[first : first + WAY] for first in range(0, len(names) - WAY + 1, WAY)]
    splits = [np.where(np.isin(arrays["labels"], own), "test", "train") for own in held_out]
    return [saved(work / f"{name}-{kinds[-1]}-fold{n}.zarr", arrays | {"split": own}) for n, own in enumerate(splits)]


def _narrowed(arrays: Mapping[str, np.ndarray], kinds: tuple[str, ...], dim: int) -> dict[str, np.ndarray]:
    """On `dim` orthogonal axes: the prompts' means, and the features' principal ones. No clip's label is used."""
    features, prompts = torch.from_numpy(arrays[kinds[-1]]).flatten(0, -2), torch.from_numpy(arrays["text"]).float()
    units = normalize(features[:: 1 + len(features) // 10_000].float(), dim=-1)
    means = Prompts.of(prompts).mean
    axes = torch.linalg.eigh((units.T @ units / len(units) + means.T @ means).double()).eigenvectors[:, -dim:].float()
    return {key: (torch.from_numpy(arrays[key]).float() @ axes).numpy() for key in (*kinds, "text")}


class Outcome(Record):
    """Of one training: its tests by shot, and its curve."""

    tests: dict[int, Evaluation]
    metrics: Metrics = Metrics()


def outcome_of(store: Path, settings: Mapping[str, Any], shots: Sequence[int]) -> Outcome:
    """Worked out once, and kept beside the store. The weights are not."""
    key = hashlib.sha256(json.dumps([settings, shots], sort_keys=True).encode()).hexdigest()[:10]
    run = store.parent / "outcomes" / f"{store.stem}-{settings['head']}-{key}"
    if (file := run.with_suffix(".json")).exists():
        return read_record(file, Outcome)
    if settings["head"] == "instant":
        outcome = Outcome(tests={s: evaluate(head="instant", features=store, shot=s, episodes=EPISODES) for s in shots})
    else:
        train(store, out=run, resume=True, settings=settings, test_episodes=0)
        tests = {shot: evaluate(run, shot=shot, episodes=EPISODES, pride=True) for shot in shots}
        outcome = Outcome(tests=tests, metrics=open_run(run).metrics())
        shutil.rmtree(run)
    write_record(file, outcome, indent=None)
    return outcome


class Trainings:
    """One for each fold and seed, begun at once. Every seed is tested on the same episodes."""

    def __init__(self, stores: Sequence[Path], settings: Mapping[str, Any], shots: Sequence[int], seeds: int = SEEDS):
        pool = get_reusable_executor(max(1, cpu_count() - 2 * CUDA), timeout=600, env={"OMP_NUM_THREADS": "1"})
        self.futures: list[list[Future[Outcome]]] = [
            [pool.submit(outcome_of, store, {**settings, "seed": seed}, shots) for seed in range(seeds)]
            for store in stores
        ]

    def at(self, shot: int) -> Pooled:
        return Pooled([[future.result().tests[shot] for future in seeds] for seeds in self.futures])

    @property
    def curves(self) -> list[Metrics]:
        return [future.result().metrics for seeds in self.futures for future in seeds]


@dataclass(frozen=True)
class Pooled:
    """`results[fold][seed]`."""

    results: list[list[Evaluation]]

    @property
    def tally(self) -> Tally:
        hits = [np.mean([result.details.hits for result in seeds], 0) for seeds in self.results]
        return Tally(np.concatenate(hits), np.concatenate([seeds[0].details.counts for seeds in self.results]))

    def by_class(self, field: str) -> np.ndarray:
        folds = [[[getattr(c, field) for c in result.per_class.values()] for result in seeds] for seeds in self.results]
        return np.concatenate([np.mean(seeds, 0) for seeds in folds])

    def lead(self, other: Pooled) -> tuple[float, float]:
        return self.tally.paired_difference(other.tally)


def shown(lead: tuple[float, float]) -> str:
    return "{:+.1f} ± {:.1f}".format(*lead)
