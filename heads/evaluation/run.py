"""`evaluate`: test a run, or a head that needs no training."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from pydantic import Field

from morn.heads.data.features import FeatureSource
from morn.heads.data.sampler import Shape
from morn.heads.data.split import Split, select_split, stored_kinds
from morn.heads.evaluation.measure import measure
from morn.heads.models.base import Modality
from morn.heads.results.evaluation import Evaluation
from morn.heads.runs.config import untrained_head
from morn.heads.runs.folder import Run, open_run
from morn.heads.runs.own_heads import HeadChoice, is_own, name_head, short_name
from morn.pipeline import Store, limits, open_store
from morn.pipeline.devices import choose_device
from morn.pipeline.errors import MornError
from morn.pipeline.records import Record, without_none


class Protocol(Record):
    way: int = Field(5, ge=2, le=limits.WAY)
    shot: int = Field(5, ge=1, le=limits.SHOT)
    episodes: int = Field(ge=1, le=limits.EPISODES)
    seed: int = Field(0, ge=0)
    modality: Modality = "both"


def evaluate(
    run: str | Path | None = None,
    *,
    head: HeadChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    features: str | Path | Store | None = None,
    split: str = "test",
    way: int | None = None,
    shot: int | None = None,
    episodes: int = 10_000,
    seed: int | None = None,
    modality: str | None = None,
    pride: bool = False,
    root: str | Path | None = None,
    device: str | None = None,
) -> Evaluation:
    """Test a run, or a head that needs no training, beside three baselines on the same episodes.

    Args:
        run: The run's folder. Default: the newest in `runs/`.
        head: In place of a run: `text`, `proto`, `proto-text`, `instant`, `FILE.py:CLASS` or a subclass of `Head`.
            With a run of a head of your own: where that head is now.
        settings: That head's settings.
        features: The store. Default: the run's own.
        split: `train`, `val`, `test` or `all`.
        way: Classes in an episode. Default: the run's, or 5.
        shot: Support clips for each class. Default: the run's, or 5.
        episodes: How many episodes to sample.
        seed: Decides the episodes. Default: the run's `episode_seed`, or 0.
        modality: What the clips have: `both`, `visual` or `audio`. Default: the run's, or `both`.
        pride: Also measure PRIDE.
        root: Where the videos are now, if a tuned encoder must read them.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. Default: CUDA, else MPS, else the CPU.
    """
    if head and run and is_own(recorded := open_run(run).info.config.head):  # its file is named, or has moved
        name_head(head, recorded)
        head = None
    if head and (run or features is None):
        raise MornError("Give either a run, or --head NAME together with --features STORE.")
    head = head and name_head(head)
    if settings and not head:
        raise MornError("A run keeps the settings that it was trained with. --set goes with --head.")
    trained = None if head else open_run(run)
    given = without_none({"way": way, "shot": shot, "episodes": episodes, "seed": seed, "modality": modality})
    asked = Protocol.checked((trained.evaluation_defaults() if trained else {}) | given)
    limits.check_scores(asked.episodes, asked.way, asked.shot)
    place = choose_device(device)
    store = features if isinstance(features, Store) else open_store(features or (trained.info.store if trained else ""))
    model = trained.load_head() if trained else untrained_head(str(head), settings or {}, store)
    if trained:
        trained.check_features(store, model)
    from_videos = trained is not None and trained.needs_videos(store)
    seen = [*(trained.info.seen_classes if trained else []), *store.features.trained_on]
    kinds = model.reads(asked.modality)
    clips = select_split(
        store, split, stored_kinds(kinds, from_videos), asked.shot + 1, seen if split == "test" else ()
    )
    if any(kind not in model.dims.from_sound for kind in kinds):  # the baselines read frames
        kinds = tuple(dict.fromkeys((*kinds, "frames")))
    with ExitStack() as stack:
        if trained and from_videos:
            source = _video_source(stack, trained, clips, kinds, root, place)
        else:
            source = FeatureSource(clips, kinds, place)
        return measure(
            short_name(trained.info.config.head if trained else str(head)),
            model.to(place).eval(),
            source,
            Shape(asked.way, asked.shot),
            asked.episodes,
            asked.seed,
            modality=asked.modality,
            seen=seen,
            temperature=trained.temperature if trained else 1.0,
            pride=pride,
            kept_untrained=trained is not None and trained.kept_untrained(),
            published_training=trained.trained_as_published(store) if trained else not store.features.trained_on,
        )


def _video_source(
    stack: ExitStack, run: Run, split: Split, kinds: tuple[str, ...], root: str | Path | None, device: torch.device
) -> FeatureSource:
    """A fine-tuned run, on the store it started from: its own encoder reads the videos again."""
    from morn.heads.data.videos import VideoSource  # open_clip takes seconds to import
    from morn.pipeline import TunableEncoder

    config, root = run.info.config, Path(root) if root else run.info.root
    encoder = stack.enter_context(TunableEncoder(run.features.encoder, split.store, root, device, run.features.frames))
    return VideoSource(split, kinds, device, encoder, config.unfreeze != 0, config.tune_text)
