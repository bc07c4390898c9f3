"""Fit the priors of `instant` on the development sets, and check them on a set that they were not fitted on."""

import json
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.development import GENERATED, SETS, SHOTS, development
from benchmarks.timing import Rows
from morn.heads.data.features import FeatureSource
from morn.heads.data.sampler import TRAINING, Shape, sample_episodes
from morn.heads.data.split import select_split
from morn.heads.models.layers.situations import CueScores, Prior, Table, combine
from morn.heads.runs.config import untrained_head
from morn.pipeline import open_store

EPISODES, STEPS, RATE = 600, 300, 0.08
BATCH = {1: 20, 5: 3}  # episodes of each task in a step, times its set's share
SHARE = {"gestures": 2, "weizmann": 1, "jhmdb16": 4, "ucf20": 2, "demo": 1}  # roughly by their numbers of clips
PULL = 1e-4  # towards the start
FRAME_CUES = {"appearance": 2, "motion": 4, "order": 1.5, "lookalike": 3, "text": 60, "text-motion": 100}
FLOW_CUES = FRAME_CUES | dict.fromkeys(("direction", "path", "gait"), 3)
DEVIATIONS = {
    "frames": FRAME_CUES,
    "flow": FLOW_CUES,
    "vjepa2": FLOW_CUES | dict.fromkeys(("dynamics", "actor", "variety"), 3),
}
# Where the fit starts. Only these matches may speak for a situation, and one that starts without text never reads it.
SCENE = {"appearance": 3, "motion": 9, "gait": 3, "actor": 3, "variety": 2}
MATCHES = {"direction": 4, "path": 4, "gait": 0, "dynamics": 4, "motion": 0}
START = {
    "names": {"needs": ["text"], "log_odds": 0, "weight": SCENE | {"text": 60, "text-motion": 160}, "by_match": {}},
    "scene": {"needs": [], "log_odds": 0, "weight": SCENE, "by_match": {}},
    "path": {
        "needs": ["direction", "dynamics"],
        "log_odds": -4,
        "weight": {"direction": 8, "path": 6, "dynamics": 12},
        "by_match": MATCHES,
    },
    "both": {
        "needs": ["direction", "dynamics"],
        "log_odds": -6,
        "weight": SCENE | {"text": 60, "text-motion": 60, "direction": 8, "path": 6, "dynamics": 4},
        "by_match": MATCHES,
    },
    "actor": {
        "needs": ["gait"],
        "log_odds": -8,
        "weight": {"motion": 4, "gait": 12},
        "by_match": MATCHES | {"gait": 10},
    },
}


@cache
def task(work: Path, name: str, features: str, numbered: bool, shot: int, seed: int) -> tuple[CueScores, Tensor]:
    """The cues' scores on some episodes of one set, and the queries' labels."""
    store = open_store(development(work, name, features, numbered))
    head = untrained_head("instant", {}, store)
    source = FeatureSource(select_split(store, "test", head.needs, shot + 1), head.needs, torch.device("cpu"))
    sampled = sample_episodes(source.split, Shape(5, shot), EPISODES, (TRAINING, seed), disjoint=True)
    clips, support, query = sampled.clips()
    episode = head.precompute(source.episode(sampled, head.embed(source.take(clips)), support, query))
    parts = [head.score_cues(episode.part(slice(first, first + 100))) for first in range(0, EPISODES, 100)]
    return joined(parts, [slice(None)] * len(parts)), torch.from_numpy(sampled.labels)


def joined(parts: list[CueScores], rows: list) -> CueScores:
    names = ("support", "query", "standing_out")
    return replace(
        parts[0], **{n: torch.cat([getattr(p, n)[r] for p, r in zip(parts, rows, strict=True)]) for n in names}
    )


def fit(work: Path, features: str, sets: Collection[str]) -> Prior:
    """The prior under which the queries of `sets`, named and numbered, are most probable."""
    cues = list(DEVIATIONS[features])
    start = Prior.of({"situations": START, "deviation": DEVIATIONS[features], "trust": 1}, cues)
    may_weigh = (start.mean != 0) | torch.tensor(["text" not in cue for cue in cues])
    may_match = start.by_match.any(1, keepdim=True) & torch.tensor([cue in MATCHES for cue in cues])
    # Likeness never speaks against a class, except that `lookalike` may discount a shared place or person.
    # Without flow only `order` sees direction, so it keeps its weight and its freedom.
    least = {"lookalike": -torch.inf, "order": 1.0 if features == "frames" else 0.5}
    least_weight = torch.tensor([least.get(cue, 0.0) for cue in cues])
    change = {name: torch.zeros_like(tensor, requires_grad=True) for name, tensor in vars(start).items()}

    def prior() -> Prior:
        return Prior(
            mean=start.mean + change["mean"] * start.deviation * may_weigh,
            deviation=start.deviation * change["deviation"].exp(),
            log_odds=start.log_odds + 3 * change["log_odds"],
            by_match=start.by_match + 8 * change["by_match"] * may_match,
            trust=start.trust * change["trust"].exp(),
        )

    cases = list(product(sets, (False, True)))
    rng, optimizer = np.random.default_rng(0), torch.optim.Adam(change.values(), RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        loss = (
            PULL * sum(tensor.square().sum() for tensor in change.values())
            + 20 * PULL * change["deviation"].square().sum()
        )
        for shot in SHOTS:
            tasks = [task(work, name, features, numbered, shot, 0) for name, numbered in cases]
            rows = [torch.from_numpy(rng.integers(EPISODES, size=BATCH[shot] * SHARE[name])) for name, _ in cases]
            labels = torch.cat([labels[own] for (_, labels), own in zip(tasks, rows, strict=True)])
            loss = (
                loss
                - combine(joined([scores for scores, _ in tasks], rows), prior()).gather(-1, labels[..., None]).mean()
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        with torch.no_grad():
            change["mean"].clamp_(min=(least_weight - start.mean) / start.deviation)
            change["deviation"][cues.index("order")] *= features != "frames"
            change["by_match"].clamp_(min=-start.by_match / 8)
    return Prior(**{name: tensor.detach() for name, tensor in vars(prior()).items()})


def as_toml(features: str, prior: Prior) -> str:
    cues = list(DEVIATIONS[features])

    def by_cue(values: Tensor) -> str:
        pairs = [f"{cue} = {value:.2f}" for cue, value in zip(cues, values.tolist(), strict=True) if round(value, 2)]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"

    situations: Table = {name: own for name, own in START.items() if set(own["needs"]) & set(cues) or not own["needs"]}
    text = f"\n[{features}]\ntrust = {prior.trust:.2f}\ndeviation = {by_cue(prior.deviation)}\n"
    for place, (name, own) in enumerate(situations.items()):
        text += f"\n[{features}.situations.{name}]\nneeds = {json.dumps(own['needs'])}\n"
        text += f"log_odds = {prior.log_odds[place]:.2f}\n"
        text += f"weight = {by_cue(prior.mean[place])}\nby_match = {by_cue(prior.by_match[place])}\n"
    return text


def priors(work: Path) -> Rows:
    """Write priors.toml. Frames alone are not fitted on gestures, which they cannot tell apart."""
    file, fitted = Path(str(files("morn.heads.models.layers") / "priors.toml")), ""
    for features in DEVIATIONS:
        fitted += as_toml(
            features, fit(work, features, [s for s in SETS | GENERATED if (features, s) != ("frames", "gestures")])
        )
    file.write_text(file.read_text().partition("\n[frames]")[0] + fitted)
    return []


def unseen_set(work: Path) -> Rows:
    """Each set's accuracy, with true names, under a prior that was fitted on the others."""
    rows = []
    for name in SETS:
        prior, tasks = (
            fit(work, "flow", [s for s in SETS | GENERATED if s != name]),
            [task(work, name, "flow", False, shot, 1) for shot in SHOTS],
        )
        found = [100 * (combine(scores, prior).argmax(-1) == labels).float().mean() for scores, labels in tasks]
        rows.append({"set": name, "with `flow`, fitted on the others": "{:.1f} / {:.1f}".format(*found)})
    return rows
