"""`train`: from a store and settings to a finished run folder."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout

from morn.heads.data.features import FeatureSource
from morn.heads.data.split import Split
from morn.heads.evaluation.run import evaluate
from morn.heads.models.base import Head, is_trainable
from morn.heads.results.evaluation import Evaluation
from morn.heads.runs import folder
from morn.heads.runs.config import TrainConfig, build_head, gather_settings, resolve, setting_names
from morn.heads.runs.files import write_record
from morn.heads.runs.folder import Run, RunInfo, open_run
from morn.heads.runs.own_heads import HeadChoice, is_own, name_head, short_name
from morn.heads.training.base_classes import show_base_classes
from morn.heads.training.distributed import Distributed
from morn.heads.training.loop import TrainingLoop
from morn.heads.training.plan import Splits, check_unchanged, describe_run, plan_training
from morn.heads.training.trainer import Trainer
from morn.pipeline import Store, limits, open_store
from morn.pipeline.errors import MornError
from morn.pipeline.outputs import lock_at, numbered
from morn.pipeline.records import without_none


@dataclass(frozen=True)
class Training:
    """What `train` made.

    Attributes:
        run: The run's folder.
        test: Its test result, or None where `test_episodes` is 0.
    """

    run: Path
    test: Evaluation | None


def train(
    features: str | Path | Store | None = None,
    *,
    head: HeadChoice | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    way: int | None = None,
    shot: int | None = None,
    query: int | None = None,
    episodes: int | None = None,
    batch: int | None = None,
    optimizer: str | None = None,
    lr: float | None = None,
    scalar_lr: float | None = None,
    pride_loss: bool | None = None,
    val_episodes: int | None = None,
    val_every: int | None = None,
    without_val: str | None = None,
    patience: int | None = None,
    test_episodes: int | None = None,
    modality: str | None = None,
    seed: int | None = None,
    episode_seed: int | None = None,
    init: str | Path | None = None,
    finetune: bool | None = None,
    unfreeze: int | str | None = None,
    cached_views: int | None = None,
    tune_text: bool | None = None,
    encoder_lr: float | None = None,
    chunk: int | None = None,
    root: str | Path | None = None,
    workers: int | None = None,
    device: str | None = None,
    **head_settings: Any,
) -> Training:
    """Train a head, keep the weights that do best on the validation classes, and test them.

    Keywords override `settings`, which overrides `config`, which overrides `preset`. A setting that none of
    them gives has the default stated here.

    Args:
        features: The store to train on. With `resume`, the run's own by default.
        head: Its name, `FILE.py:CLASS`, or a subclass of `Head`. Default: `morn-plus`.
        preset: A row of the paper, such as `trx-m`.
        config: A TOML file of settings.
        settings: Any settings by name, as `--set` gives them.
        out: The run's folder. Default: `runs/STORE-HEAD`.
        resume: Continue the run in `out`, or the newest.
        way: Classes in an episode. Default: 5.
        shot: Support clips for each class. Default: 5.
        query: Training queries for each class. Default: 5, or as many as the smallest class allows.
        episodes: Training episodes. Default: 4 for each training clip, from 800 to 75,000.
        batch: Episodes in a step. Default: 4, or 16 from 2,000 training clips unless fine-tuning.
        optimizer: `adam` (the default) or `sgd`.
        lr: The learning rate. Default: 3e-5, or 3e-4 for the clip-level heads.
        scalar_lr: Adam's rate for gains and gates. Default: 1e-2.
        pride_loss: Add the PRIDE loss. Default: no.
        val_episodes: Episodes in each validation; 0 skips it. Default: 1,000.
        val_every: Training episodes between validations. Default: a twentieth of `episodes`.
        without_val: What to do where the store has no validation classes: `train` for the full length; `hold-out`
            some training classes or, if none can be spared, train for 100 episodes; or `skip` the episodes. A given
            `episodes` always holds. Default: `skip` for `morn-plus`, `hold-out` for the clip-level heads, else `train`.
        patience: Stop after this many validations with no new best; 0 never stops. Default: 5.
        test_episodes: Episodes in the final test; 0 skips it. Default: 10,000.
        modality: What validation and test clips have: `both` (the default), `visual` or `audio`.
        seed: Decides the starting weights and the training episodes. Default: 0.
        episode_seed: Decides the validation and test episodes. Default: 0.
        init: A run whose weights to start from.
        finetune: Train the encoder too, from the videos. Default: no.
        unfreeze: How many of the encoder's last blocks to tune. Default: `all`. With 0, frames come from the store.
        cached_views: With a number for `unfreeze`: the training views of each clip for which the frozen blocks' output
            is cached. With 0, every episode decodes fresh views. Default: 4.
        tune_text: Also tune CLIP's text encoder. Default: no.
        encoder_lr: The encoder's learning rate. Default: 1e-6, which is not tuned on any benchmark.
        chunk: Frames encoded at once, if an episode's activations do not fit in memory. Default: 8. Raise it on a GPU.
        root: Where the videos are now, for fine-tuning.
        workers: Decoding processes, for fine-tuning. Default: to suit the device.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. Default: CUDA, else MPS, else the CPU.
        **head_settings: The chosen head's own settings, such as `mpe="attention"`. Write `lambda` as `lambda_`.
    """
    limits.check_range("workers", 1 if workers is None else workers, 1, limits.WORKERS)
    init = init and str(init)
    arguments = locals()
    keywords = without_none({name: arguments[name] for name in TrainConfig.model_fields})
    values = gather_settings(preset, config, {**(settings or {}), **head_settings, **keywords})
    earlier = _run_to_resume(out) if resume else None
    if "head" in values:
        same = earlier and is_own(earlier.info.config.head)
        values["head"] = name_head(values["head"], earlier.info.config.head if earlier and same else None)
    if earlier:
        values = earlier.info.config.model_dump() | earlier.info.head_settings | values
        features, root, out = features or earlier.info.store, root or earlier.info.root, earlier.path
    if features is None:
        raise MornError("Name the store to train on: --features cache/NAME.zarr")
    asked, own_settings = resolve(values)
    store = features if isinstance(features, Store) else open_store(features)
    start = open_run(asked.init) if asked.init and not (earlier and (earlier.path / folder.LAST).exists()) else None
    if start and "principal_axes" in setting_names(values) & start.info.head_settings.keys():
        # The weights to start from fit only the projection that they were trained with.
        asked, own_settings = resolve({"principal_axes": start.info.head_settings["principal_axes"]} | values)
    parent = start or earlier
    # A head may read whatever it is offered, so kinds that the store gained since are kept from it.
    kinds = store.features.only(k for k in store.features.kinds if not parent or k in parent.info.features.kinds)
    with ExitStack() as stack:
        distributed = stack.enter_context(Distributed(device))
        stack.enter_context(torch.random.fork_rng([]))
        torch.manual_seed(asked.seed)
        model = build_head(asked.head, own_settings, store, kinds)
        if not is_trainable(model) and not asked.finetune:
            raise MornError(
                f"The head {asked.head} needs no training. Run: morn-eval --head {asked.head} --features {store.path}"
            )
        asked, splits = plan_training(asked, model, store)
        info = describe_run(asked, own_settings, model, kinds, splits, Path(root).resolve() if root else None, parent)
        if earlier:
            check_unchanged(earlier, info)
        trainer, validation = _assemble(stack, info, model, splits, distributed, start, earlier, workers)
        path = distributed.on_first(lambda: _claim(stack, out, info, fresh=earlier is None))
        TrainingLoop(path, info, trainer, validation).run()
        del trainer, validation
        return Training(path, distributed.on_first(lambda: _test(path, info, store, str(distributed.device))))


def _run_to_resume(out: str | Path | None) -> Run | None:
    """A run that was killed before it wrote anything simply starts."""
    if out and not (Path(out) / folder.INFO).exists():
        return None
    run = open_run(out)
    if not (run.path / folder.LAST).exists() and (run.path / folder.BEST).exists():
        untrained = run.best[1].get("episode") == "0" and not run.episodes_trained()
        if not untrained:
            raise MornError(
                f"{run.path} has no {folder.LAST} to resume from. Its best weights are kept. "
                f"To go on from those, train a new run with: --set init={run.path}"
            )
    return run


def _assemble(
    stack: ExitStack,
    info: RunInfo,
    head: Head,
    splits: Splits,
    distributed: Distributed,
    start: Run | None,
    earlier: Run | None,
    workers: int | None,
) -> tuple[Trainer, FeatureSource | None]:
    config, store, device = info.config, splits.train.store, distributed.device
    encoder = None
    if config.finetune:
        from morn.heads.data.videos import VideoSource  # open_clip takes seconds to import
        from morn.pipeline import TunableEncoder

        encoder = TunableEncoder(
            info.features.encoder, store, info.root, device, config.chunk, distributed.size, workers
        )
        stack.enter_context(encoder).unfreeze(config.unfreeze, config.tune_text, config.cached_views)

    def source_of(split: Split, kinds: tuple[str, ...]) -> FeatureSource:
        source = (
            FeatureSource(split, kinds, device)
            if encoder is None
            else VideoSource(split, kinds, device, encoder, config.unfreeze != 0, config.tune_text)
        )
        source.hold(source.views if split is splits.train else 1)
        return source

    validation = source_of(splits.val, head.reads(config.modality)) if splits.val else None
    source = source_of(splits.train, head.needs)
    head.to(device)
    if start:
        if start.needs_videos(store):
            raise MornError(f"{start.path} tuned its encoder. To start from it, extract with --encoder {start.path}.")
        start.check_features(store, head)
        folder.load_weights(head, start.best[0], start.path / folder.BEST)
    elif not (earlier and (earlier.path / folder.LAST).exists()):
        stored = set(head.needs) <= store.features.kinds.keys()
        own = splits.base is splits.train and (encoder is None or not stored)
        base = (
            source
            if own
            else FeatureSource(splits.base, head.needs, device)
            if stored
            else source_of(splits.base, head.needs)
        )
        show_base_classes(head, base, config.seed)
    return Trainer(config, head, source, distributed, encoder.model if encoder else None), validation


def _claim(stack: ExitStack, out: str | Path | None, info: RunInfo, fresh: bool) -> Path:
    """Lock the run's folder and describe the run in it. No other run is ever overwritten."""
    stem = f"{Path(info.store).stem}-{short_name(info.config.head)}"
    candidates = [Path(out)] if out else numbered(folder.RUNS / stem)
    for path in candidates:
        try:
            if fresh and _is_taken(path):
                continue
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_at(path / ".lock"))
            if fresh and _is_taken(path):  # another process has come and gone
                continue
        except Timeout:
            continue
        except OSError as error:
            raise MornError(f"Could not create the run {path}: {error.strerror}. Choose another --out.") from error
        write_record(path / folder.INFO, info)
        return path
    raise MornError(f"{out} already exists or is in use. Continue a run with --resume, or choose another --out.")


def _is_taken(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(not file.name.startswith(".") for file in path.iterdir()))


def _test(path: Path, info: RunInfo, store: Store, device: str) -> Evaluation | None:
    if not info.config.test_episodes:
        return None
    result = evaluate(path, features=store, episodes=info.config.test_episodes, pride=True, device=device)
    folder.write_test(path, result)
    return result
