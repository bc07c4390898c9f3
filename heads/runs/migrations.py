"""Reading the runs and saved classifiers of earlier formats.

In format 1, MORN's matcher had no name of its own and `instant` had one prior. Up to format 2, the TRX family had no
principal axes, and fine-tuning cached no views.
"""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from morn.heads.runs.config import TrainConfig

_FORMAT_1_SETTINGS: dict[str, dict[str, Any]] = {
    "instant": {"prior": "format-1"},
    "morn-plus": {"prior": "format-1", "learned_cues": False},
}
_TRX_SETTING_NAMES = {"recipe", "tuples", "dropout", "width"}  # A user's subclass has these too.
_WRAPPERS = ("morn", "morn-strm", "morn-plus")
_MATCHER_PART = re.compile(r"^((?:optimizer\.)?head\.|)(?=(standardise|sizes|log_scale|patches|mixer|auxiliary)\b)")


def upgrade_weights(head: str, tensors: Mapping[str, Tensor], notes: Mapping[str, str]) -> dict[str, Tensor]:
    """A head's weights, or a checkpoint, under today's names. A file of format 1 notes no format."""
    if "format_version" in notes or head not in _WRAPPERS:
        return dict(tensors)
    return {_MATCHER_PART.sub(r"\1matcher.", name): tensor for name, tensor in tensors.items()}


def upgrade_settings(head: str, settings: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Return the settings under which a head of `format_version` computes what it did."""
    upgraded = dict(settings)
    if format_version < 2:
        upgraded |= _FORMAT_1_SETTINGS.get(head, {})
    if format_version < 3 and upgraded.keys() >= _TRX_SETTING_NAMES:
        upgraded["principal_axes"] = False
    return upgraded


def upgrade_config(config: TrainConfig, format_version: int) -> TrainConfig:
    """Return the training settings under which a run of `format_version` continues as it began."""
    return config.model_copy(update={"cached_views": 0}) if format_version < 3 else config
