"""Labelling, events and search with default settings, on the real clips."""

import json
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.footage import Clip, clips_of, divide, join
from benchmarks.timing import Rows
from morn.heads import FewShotClassifier, search
from morn.heads.results.events import Event, EventScores
from morn.pipeline import given

TRIALS, RECORDINGS, CHOICES, CORRECTIONS, QUERIES = 12, 2, 5, 10, 20
# The support's set, its classes, the unrelated set, and any set of near misses beside the classes left out.
REJECTION = [
    ("weizmann", 5, "ucf20-all", None),
    ("weizmann", 10, "ucf20-all", None),
    ("gestures", 10, "ucf20-all", "gestures-other"),
    ("ucf20", 5, "weizmann", None),
    ("ucf20-all", 20, "weizmann", None),
]
IN_BOTH_SETS = ("jumping jack", "JumpingJack")
JOINED = [
    *product(["gestures"], ["gestures-other"], (False, True)),
    *product(["weizmann", "ucf20"], [None], (False, True)),
    ("weizmann", "ucf20", False),
    ("ucf20", "weizmann", False),
]
CLIPS_OF_A_CLASS = {"weizmann": 4, "gestures": 2, "ucf20": 3}


def rejection(work: Path, data: Path) -> Rows:
    rows = []
    with FewShotClassifier() as classifier:
        for (name, way, unrelated, near), by_names in [*product(REJECTION, [False]), (REJECTION[3], True)]:
            shares = []
            for trial in range(TRIALS):
                rng = np.random.default_rng(trial)
                examples, rest = divide(clips_of(data, name), rng)
                chosen = rng.permutation(sorted(examples))[:way].tolist()
                classifier.fit(classes=chosen) if by_names else classifier.fit({c: examples[c] for c in chosen})
                groups = (
                    [clip for clip in rest if clip.label in chosen],
                    [clip for clip in clips_of(data, unrelated) if clip.label not in IN_BOTH_SETS],
                    clips_of(data, near) if near else [clip for clip in rest if clip.label not in chosen],
                )
                labels = [classifier.predict([clip.path for clip in own]) for own in groups]
                shares.append([100 * own.count(None) / len(own) if own else np.nan for own in labels])
            lost, unlike, missed = np.mean(shares, 0).tolist()
            rows.append({
                "classes": f"{way} of {name}{', names alone' * by_names}",
                "true clips kept": 100 - lost,
                "unrelated clips refused": unlike,
                "near misses refused": "" if np.isnan(missed) else missed,
            })  # fmt: skip
    return rows


def recordings_of(
    work: Path, data: Path, name: str, background: str | None, fade: bool, seeds: range = range(RECORDINGS)
) -> Iterator[tuple[dict[str, list[Path]], Path, list[Event]]]:
    """Examples, a recording of other sources, and its events. Half of its clips are of `background`.

    With no `background`, that half is of other classes of the same set, and several choices of classes are made.
    """
    for seed in seeds:
        rng = np.random.default_rng(seed)
        examples, rest = divide(clips_of(data, name), rng)
        examples = {label: examples[label] for label in rng.permutation(sorted(examples)).tolist()}
        if background and name != "gestures":
            examples = dict(list(examples.items())[: len(examples) // 2])
        clips = [clip for label in examples for clip in _some([c for c in rest if c.label == label], name, rng)]
        if background:
            others = [clip for clip in clips_of(data, background) if clip.label not in IN_BOTH_SETS]
            clips += [Clip(others[place].path, "none", "") for place in rng.permutation(len(others))[: len(clips)]]
        while any(a.label == b.label != "none" for a, b in pairwise(clips)):
            clips = [clips[place] for place in rng.permutation(len(clips))]
        path = work / f"{name}-{background}-{seed}{'-faded' * fade}.mp4"
        if not path.with_suffix(".json").exists():
            path.with_suffix(".json").write_text(json.dumps([event.summary() for event in join(path, clips, fade)]))
        listed = [Event(**event) for event in json.loads(path.with_suffix(".json").read_text())]
        for _ in range(1 if background else CHOICES):
            chosen = rng.permutation(sorted(examples))[: len(examples) // (1 if background else 2)].tolist()
            yield {label: examples[label] for label in chosen}, path, [e for e in listed if e.label in chosen]


def _some(clips: list[Clip], name: str, rng: np.random.Generator) -> list[Clip]:
    return [clips[place] for place in rng.permutation(len(clips))[: CLIPS_OF_A_CLASS[name]]]


def corrected(examples: dict[str, list], found: list[Event], listed: list[Event]) -> dict[str, list]:
    """With the least certain events added, as someone who knows the truth would accept, relabel or reject them."""
    examples = {label: list(own) for label, own in examples.items()}
    for event in sorted(found, key=lambda event: event.score)[:CORRECTIONS]:
        shown = [
            min(event.end, own.end) - max(event.start, own.start) > (event.end - event.start) / 2 for own in listed
        ]
        label = listed[shown.index(True)].label if any(shown) else "none"
        examples.setdefault(label, []).append(given.Input(event.path, event.source))
    return examples


def events(work: Path, data: Path) -> Rows:
    rows = []
    with FewShotClassifier() as classifier:
        for name, background, fade in JOINED:
            scores = []
            for examples, path, listed in recordings_of(work, data, name, background, fade):
                first = EventScores.of(found := classifier.fit(examples).events(path), listed)
                second = EventScores.of(classifier.fit(corrected(examples, found, listed)).events(path), listed)
                scores.append([first.precision, first.recall, first.f1, second.f1])
            names = ("precision", "recall", "F1", "F1 after ten corrections")
            means = {key: f"{mean:.2f}" for key, mean in zip(names, np.mean(scores, 0), strict=True)}
            rows.append(
                {
                    "recordings": name,
                    "background": background or "its other classes",
                    "joined by": "cross-fades" if fade else "cuts",
                    **means,
                }
            )
    return rows


def searches(work: Path, data: Path) -> Rows:
    """Each file stands where its best moment does."""

    def precision(clips: list[Clip], label: str, **query: Any) -> float:
        ranked = list(dict.fromkeys(m.path for m in search([clip.path for clip in clips], top=10_000, **query)))
        place_of = {path: -place for place, path in enumerate(ranked)}
        return average_precision_score([c.label == label for c in clips], [place_of[str(c.path)] for c in clips])

    rows = []
    for name in ("gestures", "weizmann", "ucf20-all"):
        clips = clips_of(data, name)
        examples = [clips[place] for place in np.random.default_rng(0).permutation(len(clips))[:QUERIES]]
        by_example = [
            precision([c for c in clips if c.group != own.group], own.label, like=own.path) for own in examples
        ]
        rows.append(
            {"set": name.removesuffix("-all"), "by one example": f"{np.mean(by_example):.2f}", "by class name": ""}
        )
        if name == "ucf20-all":
            by_name = [precision(clips, label, text=label) for label in sorted({clip.label for clip in clips})]
            rows[-1]["by class name"] = f"{np.mean(by_name):.2f}"
    return rows
