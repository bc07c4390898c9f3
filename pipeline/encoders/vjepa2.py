"""The kind `vjepa2`: a video model's tokens, pooled for each step in time."""

import json
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from morn.pipeline.devices import in_batches
from morn.pipeline.encoders.hub import fetch
from morn.pipeline.encoders.precision import choose_precision, rounder
from morn.pipeline.encoders.resizing import resize_on_device
from morn.pipeline.encoders.video_transformer import VideoTransformer
from morn.pipeline.errors import MornError, gist
from morn.pipeline.features.encoder import Encoder
from morn.pipeline.features.kinds import VJEPA2_TOKENS, Vjepa2Settings
from morn.pipeline.media.inputs import Framing, NativeFrames, NativePictures
from morn.pipeline.media.source import digest

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
SALIENCE = 8


class Vjepa2Encoder(Encoder):
    def __init__(self, settings: Vjepa2Settings, device: torch.device) -> None:
        super().__init__(settings, device)
        self.precision = choose_precision(settings.precision, device)
        try:
            config_file, weights_file = (_file(settings.model, name) for name in ("config.json", "model.safetensors"))
            config = json.loads(config_file.read_bytes())
            self.model = VideoTransformer(load_file(weights_file), config, rounder(self.precision, device)).to(device)
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise MornError(
                f"Could not load V-JEPA 2 from {settings.model} ({gist(error)}). --motion flow needs no weights."
            ) from error
        self.framing = Framing(size=settings.size, squash=True)
        self.needs = NativePictures(settings.frames, self.framing)
        self.shapes = {"vjepa2": (settings.frames // self.model.tubelet, VJEPA2_TOKENS, config["hidden_size"])}
        self.weights = digest(weights_file)

    def encode(self, clips: Sequence[NativeFrames], kinds: Collection[str]) -> dict[str, Tensor]:
        frames, rows = resize_on_device(clips, self.framing, self.device)
        pixels = frames[rows] / 255
        video = (pixels - pixels.new_tensor(MEAN)) / pixels.new_tensor(DEVIATION)
        return {"vjepa2": torch.cat(in_batches(lambda part: pool(self.model(part)), video, 1 if video.is_cpu else 32))}


def pool(tokens: Tensor) -> Tensor:
    """`[clip, step, row, column, dim]` to `[clip, step, 6, dim]`. A mean over all tokens would lose the motion.

    The six are the means of the picture's four quarters, the deviation over the picture, and what stands out from
    it: the tokens' departures from their mean, weighted by a high power of their size. That is mostly the actor.
    """
    quarters = adaptive_avg_pool2d(tokens.flatten(0, 1).permute(0, 3, 1, 2), 2).flatten(2).mT
    flat = tokens.flatten(0, 1).flatten(1, 2)  # [clip * step, token, dim]
    departures = flat - flat.mean(1, keepdim=True)
    salience = (SALIENCE * departures.norm(dim=-1, keepdim=True).clamp_min(1e-6).log()).softmax(1)
    pooled = [quarters, flat.std(1, keepdim=True), (salience * departures).sum(1, keepdim=True)]
    return torch.cat(pooled, 1).unflatten(0, tokens.shape[:2])


def _file(model: str, name: str) -> Path:
    return Path(model, name) if Path(model).is_dir() else fetch(model, name, partial(hf_hub_download, model, name))
