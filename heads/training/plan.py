"""What a run will do, worked out and checked before any work."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from morn.heads.data.sampler import Shape, check_fit, most_queries
from morn.heads.data.split import Split, select_split, stored_kinds
from morn.heads.models.base import Head, HeadSettings
from morn.heads.runs.config import TrainConfig
from morn.heads.runs.folder import Run, RunInfo
from morn.pipeline import FeatureSet, Store
from morn.pipeline.errors import MornError
from morn.pipeline.progress import log

PAPER_QUERIES, PAPER_BATCH = 5, 16
SHORT_TRAINING = 100  # episodes. On a few classes these help, and twice as many begin to overfit
MAY_CHANGE_ON_RESUME = {"episodes", "test_episodes", "patience", "chunk"}


@dataclass(frozen=True)
class Splits:
    train: Split
    val: Split | None
    base: Split
    """All the training classes, with any that were held out as `val`."""


def plan_training(config: TrainConfig, head: Head, store: Store) -> tuple[TrainConfig, Splits]:
    """Check every split before any work, and fill in the settings that follow from the data."""

    def split_of(name: str, query: int | None) -> Split:
        kinds = head.needs if name == "train" else head.reads(config.modality)
        split = select_split(store, name, stored_kinds(kinds, config.finetune), config.shot + (query or 1))
        if name != "val" or can_validate(split):
            check_fit(split, Shape(config.way, config.shot, query or 1), split.keeps_sources_apart)
        return split

    def can_validate(split: Split) -> bool:
        """A partial download may lack the classes. A user's own split that is too small is a mistake."""
        return len(split.classes) >= config.way if store.catalog.benchmark else split.expected > 0

    split = base = split_of("train", config.query)
    val = split_of("val", 1) if config.val_episodes else None
    if val is not None and not can_validate(val):
        split, val = _hold_out(split, config) if config.without_val == "hold-out" else (split, None)
        if val is None and config.without_val != "train" and config.episodes is None:
            episodes = 0 if config.without_val == "skip" else SHORT_TRAINING
            config = config.model_copy(update={"episodes": episodes})
            log.info(
                "No validation classes could tell when episodes overfit, so %d run. --episodes runs more.", episodes
            )
        elif val is None:
            log.warning("%s has too few validation classes, so training runs its full length.", store.path)
    if config.test_episodes:
        split_of("test", 1)
    episodes = int(np.clip(4 * len(split), 800, 75_000))
    derived = {
        "query": min(PAPER_QUERIES, int(most_queries(split, config.shot, split.keeps_sources_apart).min())),
        "episodes": episodes,
        "batch": PAPER_BATCH if episodes >= 500 * PAPER_BATCH and not config.finetune else 4,
        "val_every": max(1, (config.episodes or episodes) // 20),
    }
    return config.model_copy(update={k: v for k, v in derived.items() if getattr(config, k) is None}), Splits(
        split, val, base
    )


def _hold_out(split: Split, config: TrainConfig) -> tuple[Split, Split | None]:
    """Up to `way` of the training classes become validation classes, if two or more can be spared."""
    spared = min(config.way, len(split.classes) - config.way)
    if spared < 2:
        return split, None
    held_out, kept = np.split(np.random.default_rng(config.episode_seed).permutation(len(split.classes)), [spared])
    log.info("There are no validation classes, so %d training classes are held out as such.", spared)
    return split.part(np.sort(kept)), split.part(np.sort(held_out))


def describe_run(
    config: TrainConfig,
    settings: HeadSettings,
    head: Head,
    features: FeatureSet,
    splits: Splits,
    root: Path | None,
    parent: Run | None,
) -> RunInfo:
    store = splits.train.store
    kinds = stored_kinds(head.needs, config.finetune)
    own = {*splits.train.classes, *(splits.val.classes if splits.val else [])}
    inherited = {
        *store.features.trained_on,
        *(parent.info.seen_classes if parent else []),
    }
    whole = [splits.base, *([splits.val] if splits.val and splits.train is splits.base else [])]
    as_published = all(split.is_published for split in whole) and not inherited - own
    if config.init and parent:
        as_published = as_published and parent.trained_as_published(store)
    return RunInfo(
        config=config,
        head_settings=json.loads(settings.model_dump_json()),
        store=str(store.path.resolve()),
        root=root,
        features=features,
        templates=store.catalog.templates,
        data_fingerprint="-".join(split.fingerprint(kinds) for split in (splits.train, splits.val) if split),
        train_classes=splits.train.classes,
        val_classes=splits.val.classes if splits.val else [],
        inherited_classes=sorted(inherited - own),
        train_coverage=(len(splits.base), splits.base.expected),
        published_training=store.catalog.dataset if as_published else "",
        versions={name: version(name) for name in ("morn", "torch", "numpy", "open_clip_torch", "av", "zarr")},
    )


def check_unchanged(earlier: Run, info: RunInfo) -> None:
    was, now = (i.config.model_dump() | i.head_settings for i in (earlier.info, info))
    if changed := [
        f"{key} was {was.get(key)}" for key in now.keys() - MAY_CHANGE_ON_RESUME if was.get(key) != now[key]
    ]:
        raise MornError(f"--resume cannot change settings ({', '.join(sorted(changed))}). Train a new run instead.")
    if (info.config.episodes or 0) < (trained := earlier.episodes_trained()):
        raise MornError(f"{earlier.path} has trained {trained} episodes already, so --episodes cannot be lower.")
    if earlier.info.data_fingerprint != info.data_fingerprint:
        raise MornError(
            f"The training or validation data has changed since {earlier.path} began. Train a new run instead."
        )
