"""An image model as an engine takes it, kept in the user's cache. From there it loads without open_clip."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from morn.pipeline.encoders.engines import resnet, vit
from morn.pipeline.errors import MornError
from morn.pipeline.features.encoder import Precision
from morn.pipeline.features.specs import EncoderId
from morn.pipeline.media.inputs import Framing
from morn.pipeline.media.source import stamp
from morn.pipeline.outputs import replacing
from morn.pipeline.records import Record
from morn.pipeline.usercache import user_cache

if TYPE_CHECKING:
    from morn.pipeline.encoders.vision import ImageModel

ENGINES = {"resnet": resnet, "vit": vit}
type Engine = resnet.Engine | vit.Engine


class Card(Record):
    """All that is known of an image model, less its weights."""

    identity: EncoderId
    framing: Framing
    mean: list[float]
    deviation: list[float]
    has_patches: bool
    has_text: bool
    stamps: dict[str, str]
    """Of the files that it was loaded from."""
    engine: Literal["resnet", "vit"] | None = None
    settings: dict[str, Any] = {}


@dataclass(frozen=True)
class Prepared:
    card: Card
    weights: dict[str, Tensor]

    def engine(self, precision: Precision, device: torch.device) -> Engine:
        assert self.card.engine
        return ENGINES[self.card.engine].Engine(self.card.settings, self.weights, precision, device)


@torch.no_grad()
def prepare(model: ImageModel) -> Prepared:
    """Libraries have many variants of each model, so an engine is used only if it gives the library's own output."""
    card = Card(
        identity=model.identity,
        framing=model.framing,
        mean=model.mean.tolist(),
        deviation=model.std.tolist(),
        has_patches=model.tower.has_patches,
        has_text=model.language is not None,
        stamps={str(file): stamp(str(file))[0] for file in model.files},
    )
    tower: Any = model.tower
    name = "resnet" if hasattr(getattr(tower, "visual", None), "attnpool") else "vit"
    image = torch.randn(1, card.framing.size, card.framing.size, 3, generator=torch.Generator().manual_seed(0))
    with suppress(AttributeError, KeyError, RuntimeError, StopIteration, TypeError):
        settings, weights = ENGINES[name].export(getattr(tower, "visual", None) or tower.trunk)
        prepared = Prepared(card.model_copy(update={"engine": name, "settings": settings}), weights)
        ours, theirs = (
            run(image.permute(0, 3, 1, 2), card.has_patches)
            for run in (prepared.engine("float32", image.device), tower)
        )
        if all(map(_agree, ours, theirs, strict=True)):
            return prepared
    return Prepared(card, {})


def _agree(ours: Tensor | None, theirs: Tensor | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return ours.shape == theirs.shape and bool((ours - theirs).norm() < 2e-4 * theirs.norm())


def recall(name: str) -> Prepared | None:
    """None where it is not kept, or its files have changed."""
    with suppress(OSError, SafetensorError, ValueError, KeyError, MornError), safe_open(_file(name), "pt") as file:
        card = Card.model_validate_json(file.metadata()["card"])
        if all(stamp(path)[0] == mark for path, mark in card.stamps.items()):
            return Prepared(card, {key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    return None


def keep(name: str, prepared: Prepared) -> None:
    weights = {key: tensor.contiguous() for key, tensor in prepared.weights.items()}
    with suppress(MornError), replacing(_file(name)) as place:  # a full disk only costs time
        save_file(weights, place, {"card": prepared.card.model_dump_json()})


def _file(name: str) -> Path:
    key = hashlib.sha256(f"{name} {version('morn')}".encode(errors="backslashreplace")).hexdigest()[:32]
    return user_cache() / "encoders" / f"{key}.safetensors"
