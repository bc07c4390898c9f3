"""Accuracy on the development sets. docs/accuracy.md names the stores that these read."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.development import FEATURES, SETS, SHOTS, development
from benchmarks.timing import Rows
from morn.heads import Dims, Episode, Features, evaluate
from morn.heads.models import BASELINES
from morn.heads.models.scoring import score_episodes
from morn.heads.results.intervals import Tally
from morn.heads.runs.config import untrained_head
from morn.pipeline import open_store
from morn.pipeline.encoders.suite import EncoderSuite
from morn.pipeline.media.decode import decode
from morn.pipeline.media.inputs import NativeFrames
from morn.pipeline.media.jobs import Decoding, Job

TRAVELLING = ("walking", "running", "skipping", "jumping forward", "galloping sideways")
REVERSALS = 2000


def at_both_shots(values: list[Any], form: str = "{:.1f}") -> str:
    return " / ".join(map(form.format, values))


def untrained(work: Path) -> Rows:
    """`instant` with each choice of `--motion`, under true class names and under `class_01`, `class_02`, ..."""
    rows = []
    for name, numbered in product(SETS, (False, True)):
        row, errors = {"set": name, "names": "numbered" if numbered else "true"}, {}
        for features in FEATURES:
            store = development(work, name, features, numbered)
            results = [evaluate(head="instant", features=store, shot=shot) for shot in SHOTS]
            if features == "frames":
                row |= {head: at_both_shots([result.baselines[head] for result in results]) for head in BASELINES}
            row[features] = at_both_shots([result.accuracy for result in results])
            errors[f"ECE, {features}"] = at_both_shots([result.calibration_error for result in results], "{:.3f}")
        rows.append(row | errors | {"± over clips": at_both_shots([result.ci95_clips for result in results])})
    return rows


def encoders(work: Path) -> Rows:
    """`instant` on ViT-B-32's frames, which `morn-predict` uses."""
    rows = []
    for features in ("flow", "vjepa2"):
        rows.append({"ViT-B-32 with": features})
        for name in SETS:
            store = development(work, name, features, encoder="ViT-B-32")
            rows[-1][name] = at_both_shots([evaluate(head="instant", features=store, shot=s).accuracy for s in SHOTS])
    return rows


def choice(work: Path) -> Rows:
    """Accuracy against time, from the saved results of `untrained`, `encoders` and `seconds-a-clip`."""
    by_set, by_motion, timed = (
        json.loads((Path(__file__).parent / "results" / f"{name}.json").read_text())["rows"]
        for name in ("untrained", "encoders", "seconds-a-clip-cpu")
    )
    found = {("ViT-B-32", row["ViT-B-32 with"]): {name: row[name] for name in SETS} for row in by_motion}
    for motion, column in (("none", "frames"), ("flow", "flow"), ("vjepa2", "vjepa2")):
        found["RN50", motion] = {row["set"]: row[column] for row in by_set if row["names"] == "true"}
    return [row | found.get((row["encoder"], row["motion"]), {}) for row in timed]


def both_ways(name: str, action: str, kinds: tuple[str, ...], suite: EncoderSuite) -> tuple[Features, np.ndarray]:
    """An action's clips, then the same played backwards; and each clip's group."""
    store = open_store(f"cache/{name}.zarr")
    clips = store.catalog.clips
    rows = [row for row, label in enumerate(clips.label) if label == action]
    arrays = {kind: list(store.read(kind, rows)) for kind in kinds}
    arrays["frames"] += [frames[::-1] for frames in arrays["frames"]]
    for kind, row in product(kinds[1:], rows):
        decoded = decode(Job(row, store.source(row), ((kind, 0),)), Decoding({kind: suite.encoder(kind).needs}))
        decoding = suite.plan_decoding([kind], store.features, flip=False)
        frames = decoded.arrays[kind, 0]
        if isinstance(frames, NativeFrames):
            decoded.arrays[kind, 0] = replace(frames, frame_rows=frames.frame_rows[::-1])
        else:
            decoded.arrays[kind, 0] = decoding.worker_functions[kind](frames[::-1].copy())
        arrays[kind].append(next(suite.encode_clips([decoded], decoding)).arrays[kind, 0])
    features = Features({kind: torch.from_numpy(np.stack(own)).float() for kind, own in arrays.items()})
    return features, np.unique_inverse(np.array(clips.group)[rows]).inverse_indices


def tell_apart(features: Features, groups: np.ndarray, kinds: tuple[str, ...], shot: int) -> Tally:
    """Forwards against backwards, with no names. No support clip shares the query's group, as its twin would."""
    head = untrained_head("instant", {}, Dims({kind: features[kind].shape[1:] for kind in kinds}))
    rng, clips = np.random.default_rng(0), len(groups)
    query = rng.integers(clips, size=(REVERSALS, 1))
    lots = rng.random((REVERSALS, 2, clips)) + (groups == groups[query])[:, None]
    support = lots.argsort(-1)[..., :shot] + np.array([[0], [clips]])
    queries = torch.from_numpy(query + np.array([0, clips]))
    logits = score_episodes(
        head, Episode(head.embed(features), torch.from_numpy(support), queries, torch.zeros_like(queries))
    )
    return Tally.of(logits.argmax(-1).numpy() == [0, 1], groups[query].repeat(2, 1))


def order(work: Path) -> Rows:
    """Two classes that differ only in the order of their frames, at 5 shots. Gestures leave out the slow `vjepa2`."""
    suite, rows = EncoderSuite(open_store("cache/weizmann.zarr").features.choice), []
    gestures = [info.name for info in open_store("cache/gestures.zarr").catalog.classes]
    for name, actions, choices in (
        ("weizmann", TRAVELLING, list(FEATURES)),
        ("gestures", gestures, ["frames", "flow"]),
    ):
        found = {}
        for action in actions:
            features, groups = both_ways(name, action, FEATURES[choices[-1]], suite)
            found[action] = {own: tell_apart(features, groups, FEATURES[own], 5).accuracy for own in choices}
        if name == "weizmann":
            rows += [{"clips": action, **own} for action, own in found.items()]
        means = {own: float(np.mean([row[own] for row in found.values()])) for own in choices}
        rows.append({"clips": f"{name}, mean of {len(actions)}", **means})
    return rows
