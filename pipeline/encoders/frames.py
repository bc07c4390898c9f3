"""The kinds `frames` and `patches`: an image model, applied to each frame alone."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from morn.pipeline.devices import in_batches
from morn.pipeline.encoders import prepared
from morn.pipeline.encoders.precision import choose_precision, get_compute_dtype
from morn.pipeline.encoders.resizing import resize_on_device
from morn.pipeline.errors import MornError
from morn.pipeline.features.encoder import Encoder
from morn.pipeline.features.kinds import PATCHES, FrameSettings
from morn.pipeline.features.names import EncoderName
from morn.pipeline.matmul import FastLinear
from morn.pipeline.media.inputs import NativeFrames, NativePictures

if TYPE_CHECKING:
    from morn.pipeline.encoders.vision import ImageModel

CPU_BATCH_FRAMES = 8  # A small batch stays in the cache.
ACCELERATOR_BATCH_FRAMES = 256
BATCH_MULTIPLE = 64  # cuDNN plans each convolution again for each batch size.


class FrameEncoder(Encoder):
    """Its library's model is loaded only for prompts, for a first use, or where no engine can stand for it."""

    def __init__(self, settings: FrameSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.name = str(EncoderName.parse(settings.model))
        if not (found := prepared.recall(self.name)):
            prepared.keep(self.name, found := prepared.prepare(self.model))
        self.card = card = found.card
        self.needs = NativePictures(settings.frames, card.framing)
        self.shapes = {"frames": (settings.frames, card.identity.dim)}
        if card.has_patches:
            self.shapes = {**self.shapes, "patches": (settings.frames, PATCHES, card.identity.dim)}
        self.weights, self.trained_on = card.identity.weights, card.identity.trained_on
        if settings.precision == "int8" and card.engine != "resnet":
            raise MornError("int8 is for CLIP's ResNets. Use --precision auto.")
        unchecked = settings.precision == "auto" and device.type == "cpu" and not card.engine
        self.precision = choose_precision(
            "float32" if unchecked else settings.precision, device, card.engine == "resnet"
        )
        self.mean, self.deviation = (  # a whole row of each, since broadcasting over three numbers is slow
            torch.tensor([own] * card.framing.size, device=device) for own in (card.mean, card.deviation)
        )
        self.tower: Any = found.engine(self.precision, device) if card.engine else self.model.tower.to(device)
        if card.engine and "model" in vars(self):
            del self.model.tower

    @cached_property
    def model(self) -> ImageModel:
        from morn.pipeline.encoders.loading import load_image_model  # open_clip takes seconds to import

        model = load_image_model(self.name)
        if (
            "card" in vars(self) and model.identity.weights != self.card.identity.weights
        ):  # the hub's cache has moved on
            prepared.keep(self.name, prepared.prepare(model))
            raise MornError(f"{self.name} has new weights since it was last used. Run the command again.")
        return model

    def encode(self, clips: Sequence[NativeFrames], kinds: Collection[str]) -> dict[str, Tensor]:
        if self.device.type == "cpu" and len(clips) > 1:  # int8 scales a batch as a whole, so clips must not share one.
            encoded = [self.encode([clip], kinds) for clip in clips]
            return {kind: torch.cat([features[kind] for features in encoded]) for kind in kinds}
        pixels, rows = resize_on_device(clips, self.card.framing, self.device)
        if pixels.is_cuda and len(pixels) > BATCH_MULTIPLE:
            pixels = torch.cat([pixels, pixels[: -len(pixels) % BATCH_MULTIPLE]])
        batch_size = CPU_BATCH_FRAMES if pixels.is_cpu else ACCELERATOR_BATCH_FRAMES
        batches = in_batches(lambda batch: self._encode(batch, kinds), pixels, batch_size)
        return {kind: torch.cat([batch[kind] for batch in batches]).cpu()[rows] for kind in kinds}

    def _encode(self, pixels: Tensor, kinds: Collection[str]) -> dict[str, Tensor]:
        images = (pixels - self.mean).div_(self.deviation).permute(0, 3, 1, 2)
        if self.card.engine:
            features, patches = self.tower(images, "patches" in kinds)
        else:
            dtype = get_compute_dtype(self.precision, self.device)
            with torch.autocast(self.device.type, dtype, dtype != torch.float32), FastLinear():
                features, patches = self.tower(images, "patches" in kinds)
        return {"frames": features, "patches": patches}
