"""The kinds of feature. A new one is an `Encoder` and a line in `KINDS`, or an entry point."""

import re
from dataclasses import dataclass
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Literal

from pydantic import Field

from morn.pipeline import limits
from morn.pipeline.errors import MornError, look_up
from morn.pipeline.features.encoder import Encoder, EncoderSettings
from morn.pipeline.features.flow import FLOW_SHAPE, SPEEDS_SHAPE

ENTRY_POINTS = "morn.features"
PATCHES = 16
VJEPA2_TOKENS = 6
# A store's other arrays, and those of a file to import.
_RESERVED = {"catalog", "classes", "concealed", "done", "frame_index", "groups", "labels", "split", "text"}


@dataclass(frozen=True)
class FeatureKind:
    """Describes a kind of feature that every clip has.

    Args:
        name: Its array in a store, and the name by which a head asks for it.
        axes: The axes of one clip's array. A number fixes an axis's length.
        encoder: The class that computes it, or `"module:Class"` to import that only when it is needed.
            Kinds with one encoder are computed in one pass.
        settings: The class of the encoder's settings.
        modality: What it is made from. Only a visual kind has training views.
    """

    name: str
    axes: tuple[str | int, ...]
    encoder: type[Encoder] | str
    settings: type[EncoderSettings] = EncoderSettings
    modality: Literal["visual", "audio"] = "visual"

    def __post_init__(self) -> None:
        if self.name in _RESERVED or not re.fullmatch(r"[a-z][a-z0-9_-]*", self.name):
            raise MornError(f"{self.name!r} cannot name a kind of feature. Use a lower-case word of its own.")

    @property
    def encoder_class(self) -> type[Encoder]:
        return resolve_name(self.encoder) if isinstance(self.encoder, str) else self.encoder


class FrameSettings(EncoderSettings):
    model: str = "RN50"
    frames: int = Field(8, ge=1, le=limits.FRAMES)


class FlowSettings(EncoderSettings):
    model: Literal["dis-lk", "dis"] = "dis-lk"


class AudioSettings(EncoderSettings):
    model: str = "laion/clap-htsat-unfused"


class Vjepa2Settings(EncoderSettings):
    model: str = "facebook/vjepa2-vitl-fpc64-256"
    frames: int = Field(16, ge=4, le=limits.FRAMES, multiple_of=2)
    size: int = Field(128, ge=32, le=512, multiple_of=16)


_FRAME_ENCODER = "morn.pipeline.encoders.frames:FrameEncoder"
KINDS = {
    kind.name: kind
    for kind in (
        FeatureKind("frames", ("frame", "dim"), _FRAME_ENCODER, FrameSettings),
        FeatureKind("patches", ("frame", PATCHES, "dim"), _FRAME_ENCODER, FrameSettings),
        FeatureKind("audio", ("dim",), "morn.pipeline.encoders.audio:AudioEncoder", AudioSettings, "audio"),
        FeatureKind("flow", FLOW_SHAPE, "morn.pipeline.encoders.flow:FlowEncoder", FlowSettings),
        FeatureKind("speeds", SPEEDS_SHAPE, "morn.pipeline.encoders.flow:FlowEncoder", FlowSettings),
        FeatureKind(
            "vjepa2", ("step", VJEPA2_TOKENS, "dim"), "morn.pipeline.encoders.vjepa2:Vjepa2Encoder", Vjepa2Settings
        ),
        FeatureKind("thumbnails", ("frame", "row", "column"), "morn.pipeline.encoders.thumbnails:ThumbnailEncoder"),
    )
}
FRAME_KINDS = tuple(name for name, kind in KINDS.items() if kind.encoder == _FRAME_ENCODER)
"""What `--encoder` makes, and so what fine-tuning changes."""
MOTION = {"none": (), "flow": ("flow",), "vjepa2": ("flow", "vjepa2")}
"""The kinds that each value of `--motion` stands for."""


def find_kind(name: str) -> FeatureKind:
    """A built-in kind, or one that another package registers."""
    if name in KINDS:
        return KINDS[name]
    points = {point.name: point for point in entry_points(group=ENTRY_POINTS)}
    look_up("kind of feature", name, dict.fromkeys([*KINDS, *points]))
    kind = points[name].load()
    if not isinstance(kind, FeatureKind) or kind.name != name:
        raise MornError(f"The entry point {name} = {points[name].value} must be a FeatureKind named {name!r}.")
    return kind
