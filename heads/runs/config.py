"""Presets, files and overrides, resolved into one typed record for the trainer and one for the head."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, get_origin

from pydantic import Field

from morn.heads.data.split import dims_of
from morn.heads.models.base import Dims, Head, HeadSettings, Modality, is_trainable
from morn.heads.runs.own_heads import find_head
from morn.pipeline import FRAME_KINDS, FeatureSet, Store, limits
from morn.pipeline.errors import MornError, look_up
from morn.pipeline.records import Record
from morn.pipeline.textfiles import read_text

DEFAULT_HEAD = "morn-plus"
PRESETS: dict[str, dict[str, Any]] = tomllib.loads((files(__package__) / "presets.toml").read_text())


class TrainConfig(Record):
    """A setting that is None is worked out from the training split. docs/training.md describes each."""

    head: str = DEFAULT_HEAD
    way: int = Field(5, ge=2, le=limits.WAY)
    shot: int = Field(5, ge=1, le=limits.SHOT)
    query: int | None = Field(None, ge=1, le=limits.SHOT)
    episodes: int | None = Field(None, ge=0, le=limits.EPISODES)
    batch: int | None = Field(None, ge=1, le=1024)
    optimizer: Literal["adam", "sgd"] = "adam"
    lr: float = Field(3e-5, gt=0)
    scalar_lr: float = Field(1e-2, ge=0)
    pride_loss: bool = False
    val_episodes: int = Field(1000, ge=0, le=limits.EPISODES)
    val_every: int | None = Field(None, ge=1)
    without_val: Literal["train", "hold-out", "skip"] = "train"
    patience: int = Field(5, ge=0)
    test_episodes: int = Field(10_000, ge=0, le=limits.EPISODES)
    modality: Modality = "both"
    seed: int = Field(0, ge=0)
    episode_seed: int = Field(0, ge=0)
    init: str | None = None
    finetune: bool = False
    unfreeze: int | Literal["all"] = "all"
    cached_views: int = Field(4, ge=0, le=limits.VIEWS)
    tune_text: bool = False
    encoder_lr: float = Field(1e-6, gt=0)
    chunk: int = Field(8, ge=1)


def gather_settings(preset: str | None, file: str | Path | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """One flat table: the preset, then the file, then the overrides. `lambda_` stands for `lambda`."""
    table = dict(look_up("preset", preset, PRESETS)) if preset else {}
    if file:
        try:
            table |= tomllib.loads(read_text(Path(file)))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise MornError(f"{file} is not valid TOML: {error}.") from error
    return {key.replace("-", "_").lower().removesuffix("_"): value for key, value in (table | dict(overrides)).items()}


def head_settings(head: str, values: Mapping[str, Any]) -> HeadSettings:
    """The head's settings. Where a list is wanted, one value or `"2,3"` will do."""
    fields = _fields(find_head(head).Settings)
    listed = dict(values)
    for key, value in values.items():
        if get_origin(look_up(f"setting for the head {head}", key, fields).annotation) is tuple:
            listed[key] = value.split(",") if isinstance(value, str) else [value] if isinstance(value, int) else value
    return find_head(head).Settings.checked(listed)


def resolve(values: Mapping[str, Any]) -> tuple[TrainConfig, HeadSettings]:
    """Send each key to the trainer or to the head. A key that neither knows is refused."""
    kind = _head_of(values)
    for key in values:
        look_up("setting", key, dict.fromkeys(sorted(setting_names(values))))
    own = {key: value for key, value in values.items() if key in TrainConfig.model_fields}
    settings = head_settings(own.get("head", DEFAULT_HEAD), {k: v for k, v in values.items() if k not in own})
    config = TrainConfig.checked(kind.training_defaults(settings) | own)
    if not config.finetune and (config.tune_text or config.unfreeze != "all"):
        raise MornError("The settings unfreeze and tune_text go with --finetune.")
    if config.finetune and config.unfreeze == 0 and not config.tune_text:
        raise MornError("With unfreeze=0 and no tune_text, --finetune has nothing to tune.")
    for episodes in (config.val_episodes, config.test_episodes):
        limits.check_scores(episodes, config.way, config.shot)
    return config, settings


def setting_names(values: Mapping[str, Any]) -> set[str]:
    """The keys that `resolve` accepts for the head that `values` name."""
    return {*_fields(TrainConfig), *_fields(_head_of(values).Settings)}


def build_head(name: str, settings: HeadSettings, store: Store, features: FeatureSet | None = None) -> Head:
    """A head for `features`, by default those of `store`, which must have the kinds that the head's class declares."""
    kind = find_head(name)
    store.check_kinds(need for need in kind.needs if need not in FRAME_KINDS)
    return kind(settings, dims_of(features or store.features))


def untrained_head(name: str, values: Mapping[str, Any], features: Store | Dims) -> Head:
    settings = head_settings(name, values)
    head = build_head(name, settings, features) if isinstance(features, Store) else find_head(name)(settings, features)
    if is_trainable(head):
        store = features.path if isinstance(features, Store) else "STORE"
        raise MornError(f"The head {name} must be trained first: morn-train --head {name} --features {store}")
    return head


def _head_of(values: Mapping[str, Any]) -> type[Head]:
    return find_head(str(values.get("head", DEFAULT_HEAD)))


def _fields(record: type[Record]) -> dict[str, Any]:
    return {field.alias or name: field for name, field in record.model_fields.items()}
