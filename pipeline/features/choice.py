"""The features that a user asks for, before any model is loaded."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from morn.pipeline.errors import MornError, look_up
from morn.pipeline.features.kinds import FRAME_KINDS, MOTION, find_kind
from morn.pipeline.features.names import EncoderName
from morn.pipeline.records import Record, without_none

Decoder = Literal["pyav", "decord"]
type Kinds = Iterable[str] | Mapping[str, Mapping[str, Any]]
"""Names of kinds, or each name with some of its settings."""


class FeatureChoice(Record):
    kinds: dict[str, dict[str, Any]]
    """Every setting of each kind's encoder."""
    decoder: Decoder = "pyav"
    text_encoder: str | None = None
    """A model in place of the frame encoder's own text side."""

    @classmethod
    def from_options(
        cls,
        kinds: Kinds = (),
        *,
        encoder: str | None = None,
        frames: int | None = None,
        motion: str = "none",
        precision: str = "auto",
        decoder: str = "pyav",
        text_encoder: str | None = None,
        audio_encoder: str | None = None,
        stored: FeatureChoice | None = None,
    ) -> Self:
        """From the commands' options. The kinds in `stored` stay, with the settings that are not given again.

        The frame encoder is the exception: it is always the one that the options name, or the default.
        """
        asked = with_settings(look_up("motion", motion, MOTION)) | with_settings(kinds)
        if clash := next((name for name in FRAME_KINDS if asked.get(name)), None):
            raise MornError(f"The settings of {clash} are --encoder and --frames.")
        if audio_encoder:
            asked["audio"] = asked.get("audio", {}) | {"model": audio_encoder}
        chosen = dict(stored.kinds) if stored else {}
        model = str(EncoderName.parse(str(encoder))) if encoder else None
        frame_settings = without_none({"model": model, "frames": frames})
        exact = {} if precision == "auto" else {"precision": precision}
        for name in dict.fromkeys(["frames", *chosen, *asked]):
            if name in FRAME_KINDS:
                kept = {"precision": chosen.get("frames", {}).get("precision", "auto")}
                chosen[name] = _complete(name, frame_settings | kept | exact)
            elif name in asked:
                chosen[name] = _complete(
                    name,
                    chosen.get(name, {}) | (exact if name == "vjepa2" and precision != "int8" else {}) | asked[name],
                )
        return cls.checked({"kinds": chosen, "decoder": decoder, "text_encoder": text_encoder})


def with_settings(kinds: Kinds) -> dict[str, dict[str, Any]]:
    names = [kinds] if isinstance(kinds, str) else kinds
    return {name: dict(kinds[name]) if isinstance(kinds, Mapping) else {} for name in names}


def _complete(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return find_kind(kind).settings.checked(settings).model_dump(mode="json")
