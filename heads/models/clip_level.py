"""The base of heads that see one vector for each clip, and can hallucinate a missing modality."""

from copy import copy
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from morn.heads.models.base import BaseClasses, Dims, Head, HeadSettings, Modality
from morn.heads.models.episode import Embeddings, Features
from morn.heads.models.layers.basic import Standardise
from morn.heads.models.layers.hallucination import Generator
from morn.pipeline.errors import MornError

KIND_OF = {"visual": "frames", "audio": "audio"}
OTHER = {"visual": "audio", "audio": "visual"}


class ClipLevelSettings(HeadSettings):
    inputs: Literal["visual", "audio", "both"] = "visual"
    """What the classifier sees."""
    hallucinator: Literal["none", "gan", "ridge"] = "none"
    train_on: Literal["real", "hallucinated", "mixed"] = "real"
    """`hallucinated` trains on G1(audio) for the picture. `mixed` also hides the sound, or neither, by turns."""
    gan_steps: int = Field(1000, ge=0, le=1_000_000)


class ClipLevelHead(Head):
    """`embed` gives `vector`: the standardised inputs side by side, real where a clip has them."""

    Settings: ClassVar[type[HeadSettings]] = ClipLevelSettings
    sample_clips = 8192
    supports_cuda_graphs = True
    imagines = True
    """If not, the base classes' mean stands for a missing modality."""

    def __init__(self, settings: ClipLevelSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        self.seen = list(KIND_OF) if settings.inputs == "both" else [settings.inputs]
        self.hallucinates = settings.hallucinator != "none"
        self.known = list(KIND_OF) if self.hallucinates else self.seen
        self.needs = tuple(KIND_OF[name] for name in self.known)
        if "audio" in self.known and "audio" not in dims.shapes:
            raise MornError("This head needs sound. Add it to the store with morn-extract --audio.")
        if settings.train_on != "real" and not self.hallucinates:
            raise MornError(f"train_on={settings.train_on} needs a hallucinator: gan or ridge.")
        self.sizes = {"visual": dims.dim, "audio": dims.shapes.get("audio", (0,))[0]}
        self.width = sum(self.sizes[name] for name in self.seen)
        self.standardise = {name: Standardise(self.sizes[name]) for name in self.known}
        # G1 makes "visual" and G2 makes "audio".
        self.generators = {n: Generator(self.sizes[OTHER[n]], self.sizes[n]) for n in self.seen if self.hallucinates}
        self.scalers = nn.ModuleDict(self.standardise)
        self.makers = nn.ModuleDict(self.generators).requires_grad_(False)

    @classmethod
    def training_defaults(cls, settings: Any) -> dict[str, Any]:
        return {"lr": 3e-4, "without_val": "hold-out"}

    def reads(self, modality: Modality) -> tuple[str, ...]:
        if modality == "both":
            return tuple(KIND_OF[name] for name in self.seen)
        if not self.hallucinates and self.seen != [modality]:
            raise MornError(f"This head cannot do without {OTHER[modality]} input. Train --head have-net.")
        return (KIND_OF[modality],)

    def prepare(self, clips: Features) -> None:
        for name, pooled in self._pooled(clips).items():
            self.standardise[name].fit(pooled)

    def learn(self, base: BaseClasses) -> None:
        real = self.real(base.clips)
        for name, generator in self.generators.items():
            given, wanted = real[OTHER[name]], real[name]
            carries_over = generator.fit_ridge(given, wanted, base.labels)
            if self.settings.hallucinator == "gan":
                generator.fit_adversarial(given, wanted, self.settings.gan_steps)
            generator.scale_by(carries_over)

    def controls(self, modality: Modality) -> dict[str, Head]:
        if modality == "both" or modality not in self.seen or OTHER[modality] not in self.generators:
            return {}
        plain = copy(self)
        plain.imagines = False
        return {"no hallucination": plain}

    def offset(self) -> Tensor:
        """What standardising took from the vector."""
        return torch.cat([self.standardise[name].offset * self._say(name) for name in self.seen])

    def real(self, clips: Features) -> dict[str, Tensor]:
        """The standardised modalities that were passed in."""
        return {name: self.standardise[name](pooled) for name, pooled in self._pooled(clips).items()}

    def embed(self, clips: Features) -> Embeddings:
        real = self.real(clips)
        is_hidden = self._draw_hidden_modalities(next(iter(real.values())).device)
        parts = []
        for name in self.seen:
            part = real.get(name)
            may_replace = part is None or not self.training or name in is_hidden
            if name in self.generators and OTHER[name] in real and may_replace:
                made = self.generators[name](real[OTHER[name]]) * self.imagines
                part = made if part is None else torch.where(part.isnan() | is_hidden.get(name, False), made, part)
            assert part is not None
            parts.append(part * self._say(name))
        return {"vector": torch.cat(parts, -1)}

    def _say(self, name: str) -> float:
        """The factor that gives each modality an equal say."""
        return (self.width / len(self.seen) / self.sizes[name]) ** 0.5

    def _draw_hidden_modalities(self, device: torch.device) -> dict[str, Tensor | bool]:
        """Return, for the modalities that training may hide, whether this step does. The draw stays on `device`."""
        if not self.training or self.settings.train_on == "real":
            return {}
        if self.settings.train_on == "hallucinated":
            return {"visual": True}
        draw = torch.randint(len(KIND_OF) + 1, (), device=device)
        return {name: draw == number for number, name in enumerate(KIND_OF, 1)}

    def _pooled(self, clips: Features) -> dict[str, Tensor]:
        arrays = {name: clips.arrays[KIND_OF[name]] for name in self.known if KIND_OF[name] in clips.arrays}
        return {name: normalize(a, dim=-1).mean(1) if name == "visual" else a for name, a in arrays.items()}
