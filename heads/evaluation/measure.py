"""From a head and a split to an `Evaluation`."""

import hashlib
from collections import Counter
from collections.abc import Collection

import numpy as np

from morn.heads.data.features import FeatureSource
from morn.heads.data.sampler import TEST, SampledEpisodes, Shape, check_fit, most_queries, sample_episodes
from morn.heads.data.split import Split
from morn.heads.evaluation.logits import logits_of
from morn.heads.models import BASELINES, head_class
from morn.heads.models.base import Dims, Head, Modality
from morn.heads.results.evaluation import ClassResult, Details, Evaluation, WorstClip
from morn.heads.results.intervals import Tally, calibration_error, ci95_episodes
from morn.pipeline import FeatureSet, match_key
from morn.pipeline.progress import log

WORST_CLIPS = 12


def baselines_for(dims: Dims) -> dict[str, Head]:
    kinds = {name: head_class(name) for name in BASELINES}
    return {name: kind(kind.Settings(), dims) for name, kind in kinds.items() if dims.aligned or not kind.needs_text}


def measure(
    name: str,
    head: Head,
    source: FeatureSource,
    shape: Shape,
    episodes: int,
    seed: int,
    *,
    modality: Modality = "both",
    seen: Collection[str] = (),
    temperature: float = 1.0,
    pride: bool = False,
    kept_untrained: bool = False,
    published_training: bool = True,
) -> Evaluation:
    """`published_training` says that the head and its encoder learned from the whole published split, or from none."""
    split, catalog = source.split, source.split.store.catalog
    disjoint = split.keeps_sources_apart
    check_fit(split, shape, disjoint)
    source.hold()
    sampled = sample_episodes(split, shape, episodes, (TEST, seed), disjoint)
    baselines = head.controls(modality) | (baselines_for(head.dims) if "frames" in source.kinds else {})
    scored, *others = logits_of([head, *baselines.values()], source, sampled, pride)
    correct = scored.correct(sampled)
    units = sampled.query if split.groups is None else split.groups[sampled.query]
    tally = Tally.of(correct, units)
    tallies = {key: Tally.of(other.correct(sampled), units) for key, other in zip(baselines, others, strict=True)}

    truth = sampled.query_classes.ravel()
    guess = np.take_along_axis(sampled.classes, scored.logits.argmax(-1).numpy(), 1).ravel()
    drawn, places = np.unique(truth, return_inverse=True)
    by_class = Tally.of(correct, truth)
    has_pride = scored.fused.sums is not None
    unknown = None, [None] * len(split.classes)
    (fused, fused_by_class), (visual, visual_by_class), (centred, _) = (
        meter.result() if has_pride else unknown for meter in (scored.fused, scored.visual, scored.centred)
    )
    confusion = Counter(zip(places.tolist(), np.searchsorted(drawn, guess).tolist(), strict=True))
    known = set(map(match_key, seen))
    return Evaluation(
        head=name,
        accuracy=tally.accuracy,
        ci95=ci95_episodes(correct),
        ci95_clips=tally.ci95(),
        source_disjoint=None
        if split.groups is None
        else tally.accuracy
        if disjoint
        else _apart(head, source, shape, episodes, seed),
        coverage=100 * len(split) / split.expected,
        clips_used=len(split),
        clips_expected=split.expected,
        comparable=published_training and split.name == "test" and split.is_published,
        concealed=int(split.store.concealed[split.rows].sum()),
        episodes=episodes,
        way=shape.way,
        shot=shape.shot,
        split=split.name,
        dataset=catalog.dataset,
        modality=modality,
        features=describe_features(split.store.features, head.reads(modality)),
        seen_classes=[label for label in split.classes if match_key(label) in known],
        baselines={key: other.accuracy for key, other in tallies.items()},
        gains={key: tally.paired_difference(other) for key, other in tallies.items()},
        calibration_error=calibration_error((scored.logits / temperature).softmax(-1).amax(-1).numpy(), correct),
        pride=fused,
        pride_visual=visual,
        pride_centred=centred,
        kept_untrained=kept_untrained,
        per_class={
            split.classes[c]: ClassResult(
                accuracy=100 * hits / count, pride=fused_by_class[c], pride_visual=visual_by_class[c]
            )
            for c, hits, count in zip(drawn.tolist(), by_class.hits, by_class.counts, strict=True)
        },
        details=Details(
            episodes=_fingerprint(split, sampled),
            hits=tally.hits.tolist(),
            counts=tally.counts.tolist(),
            worst=_worst_clips(split, sampled.query.ravel(), truth, guess),
            confusion=[(*pair, count) for pair, count in sorted(confusion.items())],
            prototype_map=[(x, y, int(np.searchsorted(drawn, c))) for x, y, c in scored.centred.map()]
            if has_pride
            else [],
        ),
    )


def describe_features(features: FeatureSet, kinds: Collection[str]) -> dict[str, str]:
    """Each of `kinds`, with its encoder's name."""
    return {kind: spec.encoder.name for kind, spec in features.only(kinds).kinds.items() if kind in kinds}


def _worst_clips(split: Split, clips: np.ndarray, truth: np.ndarray, guess: np.ndarray) -> list[WorstClip]:
    """The clips with the largest share of mistakes. One that was a query only a few times counts for less."""
    queries, mistakes = np.bincount(clips), np.bincount(clips, truth != guess)
    worst = np.argsort(-mistakes / (queries + 2), kind="stable")[:WORST_CLIPS]
    return [
        WorstClip(
            id=split.store.catalog.clips.id[split.rows[clip]],
            label=split.classes[truth[clips == clip][0]],
            taken_for=split.classes[np.bincount(guess[(clips == clip) & (truth != guess)]).argmax()],
            mistakes=int(mistakes[clip]),
            queries=int(queries[clip]),
        )
        for clip in worst[mistakes[worst] > 0]
    ]


def _fingerprint(split: Split, sampled: SampledEpisodes) -> str:
    names = repr([split.store.catalog.clips.id[row] for row in split.rows.tolist()]).encode()
    groups = b"" if split.groups is None else split.groups.tobytes()
    return hashlib.sha256(names + groups + sampled.support.tobytes() + sampled.query.tobytes()).hexdigest()[:24]


def _apart(head: Head, source: FeatureSource, shape: Shape, episodes: int, seed: int) -> float | None:
    if (most_queries(source.split, shape.shot, disjoint=True) < shape.query).any():
        log.warning("Some class has too few sources for a source-disjoint figure.")
        return None
    sampled = sample_episodes(source.split, shape, episodes, (TEST, seed), disjoint=True)
    return float(100 * logits_of([head], source, sampled)[0].correct(sampled).mean())
