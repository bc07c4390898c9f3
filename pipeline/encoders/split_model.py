"""An image model as a frozen trunk, whose output can be cached, and a tail that is fine-tuned."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from morn.pipeline.devices import free_bytes
from morn.pipeline.encoders.engines import resnet
from morn.pipeline.encoders.engines.winograd import WinogradMode
from morn.pipeline.encoders.resnet import ResNetTower
from morn.pipeline.encoders.towers import BlockTower
from morn.pipeline.encoders.vision import ImageModel
from morn.pipeline.matmul import FastLinear, in_bfloat16
from morn.pipeline.streams import in_streams

ACTIVATION_MEMORY_SHARE = 0.25
MIN_ACCELERATOR_TRUNK_FRAMES = 64  # The trunk keeps no activations, so its batches can be larger than `chunk_size`.


class SplitModel:
    """Splits `model` before block number `first_tuned_block`.

    If that is None, or the tower is no `BlockTower`, the trunk passes the pixels on and the tail is the whole model.
    `chunk_size` frames go through the model at once.
    """

    def __init__(self, model: ImageModel, chunk_size: int, first_tuned_block: int | None = None) -> None:
        self.model = model
        self.chunk_size = chunk_size
        self.device = model.mean.device
        self._tower = model.tower if isinstance(model.tower, BlockTower) and first_tuned_block is not None else None
        self._first_tuned_block = first_tuned_block or 0
        self._max_frames_with_activations: int | None = None

    @torch.no_grad()
    def run_trunk(self, pixels: Tensor) -> Tensor:
        """Return the tail's input for uint8 `[image, height, width, 3]`: float16 activations, or the pixels."""
        if self._tower is None:
            return pixels
        tower = self._tower
        engine = self._cpu_engine

        def run_chunk(chunk: Tensor) -> Tensor:
            images = self.model.normalize_pixels(chunk)
            if engine:
                return engine.run_blocks(images, self._first_tuned_block).half()
            with self._autocast(), FastLinear():
                return tower.run_blocks(tower.run_stem(images), slice(self._first_tuned_block)).half()

        if pixels.is_cpu:
            return torch.cat(list(in_streams(run_chunk, pixels.split(self.chunk_size), self.device)))
        return torch.cat([run_chunk(c) for c in pixels.split(max(self.chunk_size, MIN_ACCELERATOR_TRUNK_FRAMES))])

    def run_tail(self, hidden: Tensor, kinds: Collection[str]) -> dict[str, Tensor]:
        """Return float32 `[image, ...]` of each kind, with the gradient that one large batch would have.

        If the activations of all the images do not fit in memory, the backward pass computes each chunk again.
        """
        if not torch.is_grad_enabled():
            chunks = [self._encode_chunk(chunk, kinds) for chunk in hidden.split(self.chunk_size)]
        elif len(hidden) > self._get_max_frames(hidden, kinds):
            chunks = [
                checkpoint(self._encode_chunk, chunk, kinds, use_reentrant=False)
                for chunk in hidden.split(self.chunk_size)
            ]
        else:  # One batch is faster. Frozen layers' temporaries are not counted, so a whole model stays in chunks.
            batch_size = len(hidden) if self._tower else self.chunk_size
            chunks = [self._encode_chunk(chunk, kinds) for chunk in hidden.split(batch_size)]
        return {kind: torch.cat([chunk[kind] for chunk in chunks]).float() for kind in kinds}

    def _encode_chunk(self, hidden: Tensor, kinds: Collection[str]) -> dict[str, Tensor]:
        with self._autocast():
            if self._tower is None:
                return self.model(hidden, kinds)
            if hidden.ndim == 4:
                hidden = hidden.contiguous(memory_format=torch.channels_last)
            with FastLinear(), WinogradMode():
                hidden = self._tower.run_blocks(hidden.float(), slice(self._first_tuned_block, None))
                features, patches = self._tower.pool_features(hidden, "patches" in kinds)
        return {"frames": features} | ({} if patches is None else {"patches": patches})

    def _get_max_frames(self, hidden: Tensor, kinds: Collection[str]) -> int:
        """Return how many frames' activations fit in memory, from what autograd saves for one frame and for two."""
        if self._max_frames_with_activations is None:
            one, two = (self._measure_saved_bytes(hidden[[0] * count], kinds) for count in (1, 2))
            budget = ACTIVATION_MEMORY_SHARE * free_bytes(self.device)
            self._max_frames_with_activations = int(budget / max(two - one, 1))
        return self._max_frames_with_activations

    def _measure_saved_bytes(self, hidden: Tensor, kinds: Collection[str]) -> int:
        sizes: list[int] = []

        def record_size(tensor: Tensor) -> Tensor:
            sizes.append(0 if isinstance(tensor, nn.Parameter) else tensor.nbytes)
            return tensor.detach()

        with saved_tensors_hooks(record_size, lambda tensor: tensor):
            self._encode_chunk(hidden, kinds)
        return sum(sizes)

    @cached_property
    def _cpu_engine(self) -> resnet.Engine | None:
        """On a CPU, the fused layers run a ResNet's trunk about twice as fast."""
        if self.device.type != "cpu" or not isinstance(self._tower, ResNetTower):
            return None
        return resnet.Engine(*resnet.export(self._tower.visual), "float32", self.device)

    def _autocast(self) -> AbstractContextManager:
        return in_bfloat16(self.device, self.device.type == "cuda")
