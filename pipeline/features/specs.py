"""Features as they were computed. Stores, runs and saved classifiers all record a `FeatureSet`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from morn.pipeline.features import format1
from morn.pipeline.features.choice import Decoder, FeatureChoice
from morn.pipeline.features.encoder import Precision
from morn.pipeline.features.kinds import FRAME_KINDS, PATCHES
from morn.pipeline.features.tuned import TUNED_WEIGHTS, classes_seen
from morn.pipeline.media.inputs import Framing
from morn.pipeline.media.source import digest
from morn.pipeline.records import Record


class EncoderId(Record):
    """`name` loads the encoder again. `weights` is a hash, and says whether two are the same."""

    name: str
    weights: str
    dim: int
    trained_on: tuple[str, ...] = ()
    """The classes that fine-tuning showed it."""

    @classmethod
    def of_run(cls, run: Path, dim: int) -> Self:
        """The encoder that a run fine-tuned."""
        weights = digest(run / TUNED_WEIGHTS)
        return cls(name=str(run.resolve()), weights=weights, dim=dim, trained_on=tuple(classes_seen(run)))

    def __str__(self) -> str:
        return f"the import {self.name}" if self.name == self.weights else f"{self.name} (weights {self.weights[:8]})"


class FeatureSpec(Record):
    """Everything that decides the values of one kind of feature."""

    shape: tuple[int, ...]
    """Of one view of one clip."""
    modality: Literal["visual", "audio"] = "visual"
    encoder: EncoderId
    settings: dict[str, Any] = {}
    """The encoder's own."""
    framing: Framing | None = None
    precision: Precision = "float32"

    def differences(self, other: FeatureSpec) -> list[str]:
        """Precision is none, as a head takes features of any one. A store refuses to mix two."""
        pairs = {key: (self.settings.get(key), other.settings.get(key)) for key in self.settings | other.settings}
        if self.encoder.weights != other.encoder.weights:
            pairs = {"encoder": (self.encoder, other.encoder)} | pairs
        if all(ours == theirs for ours, theirs in pairs.values()):
            pairs = {"shape": (self.shape, other.shape), "framing": (self.framing, other.framing)}
        return [f"{key}: {ours} against {theirs}" for key, (ours, theirs) in pairs.items() if ours != theirs]


class FeatureSet(Record):
    """Features can be mixed or compared only where all of this agrees."""

    kinds: dict[str, FeatureSpec]
    decoder: Decoder = "pyav"
    text_encoder: EncoderId | None = None
    imported: bool = False
    """Whether the features were made elsewhere, so that no encoder can be loaded."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, values: Any) -> Any:
        return format1.upgrade(values) if isinstance(values, dict) and "encoder" in values else values

    @field_validator("kinds")
    @classmethod
    def _name_flow_model(cls, kinds: dict[str, FeatureSpec]) -> dict[str, FeatureSpec]:
        """Version 0.2.0 had only the flow model `dis`, and recorded no name for it."""
        upgraded = dict(kinds)
        for kind in ("flow", "speeds"):
            if kind in kinds and not kinds[kind].encoder.name:
                encoder = kinds[kind].encoder.model_copy(update={"name": "dis"})
                upgraded[kind] = kinds[kind].model_copy(update={"encoder": encoder})
        return upgraded

    @property
    def encoder(self) -> EncoderId:
        """The frame encoder."""
        return self.kinds["frames"].encoder

    @property
    def frames(self) -> int:
        return self.kinds["frames"].shape[0]

    @property
    def aligned(self) -> bool:
        """Whether prompts and frames share one space."""
        return _same(self.text_encoder, self.encoder)

    @property
    def has_sound(self) -> bool:
        return any(spec.modality == "audio" for spec in self.kinds.values())

    @property
    def trained_on(self) -> list[str]:
        """The classes that any of the encoders was fine-tuned on."""
        return sorted({name for spec in self.kinds.values() for name in spec.encoder.trained_on})

    @property
    def choice(self) -> FeatureChoice:
        """What to ask for to get these features again."""
        kinds = {
            name: spec.settings | {"model": spec.encoder.name, "precision": spec.precision}
            for name, spec in self.kinds.items()
        }
        text_encoder = self.text_encoder.name if self.text_encoder and not self.aligned else None
        return FeatureChoice(kinds=kinds, decoder=self.decoder, text_encoder=text_encoder)

    def only(self, kinds: Iterable[str]) -> Self:
        """Frames and `kinds`. Patches need not have been stored, since they follow from the frame encoder."""
        patches = self.kinds["frames"].model_copy(update={"shape": (self.frames, PATCHES, self.encoder.dim)})
        known = {"patches": patches} | self.kinds
        return self.model_copy(update={"kinds": {name: known[name] for name in ("frames", *kinds)}})

    def tuned_by(self, run: Path) -> Self:
        """The same features from the frame encoder that `run` fine-tuned."""
        tuned = EncoderId.of_run(run, self.encoder.dim)
        kinds = {
            name: spec.model_copy(update={"encoder": tuned}) if name in FRAME_KINDS else spec
            for name, spec in self.kinds.items()
        }
        return self.model_copy(update={"kinds": kinds, "text_encoder": tuned if self.aligned else self.text_encoder})

    def differences(self, other: FeatureSet) -> list[str]:
        """Each setting that differs among the kinds that both have, as `name: ours against theirs`."""
        shared = [name for name in self.kinds if name in other.kinds]
        found: dict[str, str] = {}  # kinds of one encoder differ alike, which is said once
        for name in shared:
            for text in self.kinds[name].differences(other.kinds[name]):
                found.setdefault(text, text if name in FRAME_KINDS else f"{name} {text}")
        if self.decoder != other.decoder:
            found["decoder"] = f"decoder: {self.decoder} against {other.decoder}"
        if "frames" in shared and not _same(self.text_encoder, other.text_encoder):
            found["text"] = f"text encoder: {self.text_encoder} against {other.text_encoder}"
        return list(found.values())


def _same(one: EncoderId | None, other: EncoderId | None) -> bool:
    return (one and (one.weights, one.dim)) == (other and (other.weights, other.dim))
