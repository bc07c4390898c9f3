"""A store's frame encoder at work on the store's videos, with gradients, for fine-tuning."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from morn.pipeline import limits
from morn.pipeline.datasets.names import prompts
from morn.pipeline.devices import free_bytes
from morn.pipeline.encoders.loading import load_image_model
from morn.pipeline.encoders.resizing import resize_on_device
from morn.pipeline.encoders.split_model import SplitModel
from morn.pipeline.errors import MornError
from morn.pipeline.extraction.inventory import Signer, picture_seed
from morn.pipeline.extraction.local import create_decode_pool
from morn.pipeline.features.specs import EncoderId
from morn.pipeline.media.inputs import NativeFrames, NativePictures
from morn.pipeline.media.jobs import Decoding, Job
from morn.pipeline.media.source import stamp
from morn.pipeline.progress import log
from morn.pipeline.store.reader import Store

CACHE_MEMORY_SHARE = 0.3

type ViewKey = tuple[int, int]
"""A row of the store, and a view number."""


class TrunkCache:
    """The trunk's output for each view: on the device until its budget is spent, then in RAM, then not at all."""

    def __init__(self, device: torch.device, process_count: int) -> None:
        self.entries: dict[ViewKey, Tensor] = {}
        cpu = torch.device("cpu")
        self._free_bytes = {device: CACHE_MEMORY_SHARE * free_bytes(device)} if device.type == "cuda" else {}
        self._free_bytes[cpu] = CACHE_MEMORY_SHARE * free_bytes(cpu) / process_count
        self._is_full = False

    def add(self, key: ViewKey, hidden: Tensor) -> None:
        device = next((device for device, free in self._free_bytes.items() if free >= hidden.nbytes), None)
        if device is not None:
            self._free_bytes[device] -= hidden.nbytes
            self.entries[key] = hidden.to(device, copy=True)
        elif not self._is_full:
            self._is_full = True
            log.info("Memory holds %d views of the frozen trunk. Others are decoded at each use.", len(self.entries))


class TunableEncoder:
    """Encodes views of a store's clips.

    Args:
        encoder: The frame encoder to load.
        store: It names the videos.
        root: Where the videos are now, if they have moved.
        device: Where to compute.
        chunk: Frames that go through the model at once.
        processes: How many training processes share this machine.
        workers: Decoding processes, for all of those together.

    Attributes:
        cached_views: How many training views of each clip are cached, as is the test view. 0 caches nothing.
    """

    def __init__(
        self,
        encoder: EncoderId,
        store: Store,
        root: Path | None,
        device: torch.device,
        chunk: int,
        processes: int = 1,
        workers: int | None = None,
    ) -> None:
        if store.features.imported:
            raise MornError("These features were imported, so there is no encoder to tune and no video to read.")
        self.store = store
        self.root = root
        self.device = device
        self.model = load_image_model(encoder.name).to(device)
        if self.model.identity.weights != encoder.weights:
            raise MornError(f"{encoder.name} no longer has the weights that made this store.")
        self.cached_views = 0
        self._split_model = SplitModel(self.model, chunk)
        self._cache = TrunkCache(device, processes)
        needs = {"frames": NativePictures(store.features.frames, self.model.framing)}
        self._decoding = Decoding(needs, store.features.decoder, store.manifest.flip)
        self._decode_pool = create_decode_pool(device, workers, pool_count=processes)
        self._prefetcher = ThreadPoolExecutor(1)
        self._prefetched: tuple[list[ViewKey], Future[list[NativeFrames]]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._decode_pool.__exit__()
        self._prefetcher.shutdown(cancel_futures=True)
        self._cache.entries.clear()

    def unfreeze(self, last_blocks: int | Literal["all"], text: bool, cached_views: int) -> None:
        """Choose the parameters to train. With `last_blocks` at "all" there is no trunk, and nothing is cached."""
        if text and not self.store.features.aligned:
            raise MornError("tune_text applies to a CLIP model's own text encoder, and this store has another.")
        if last_blocks == "all":
            self.model.tower.requires_grad_()
        elif last_blocks:
            blocks, head_parameters = self.model.tower.stages()
            limits.check_range("unfreeze", last_blocks, 0, len(blocks))
            for parameter in [*nn.ModuleList(blocks[-last_blocks:]).parameters(), *head_parameters]:
                parameter.requires_grad_()
            self._split_model = SplitModel(self.model, self._split_model.chunk_size, len(blocks) - last_blocks)
            self.cached_views = cached_views
        if text and self.model.language:
            self.model.language.requires_grad_()

    def check_videos(self, rows: Sequence[int]) -> None:
        clips = self.store.catalog.clips
        signer = Signer()
        for row in rows:
            source = self.store.source(row, self.root)
            if not Path(source.path).exists():
                raise MornError(f"{source.path} does not exist. If the videos have moved, pass --root.")
            if not clips.stamp[row].startswith(stamp(source.path)[0]) and signer(source) != clips.signature[row]:
                raise MornError(f"{source.path} has changed since it was extracted. Run: {self.store.command()}")

    def encode_clips(self, rows: Sequence[int], views: Sequence[int], kinds: Collection[str]) -> dict[str, Tensor]:
        """Return `[clip, frame, ...]` of each kind, for one view of each of the store's `rows`."""
        if "patches" in kinds and not self.model.tower.has_patches:
            raise MornError(f"{self.model.identity.name} makes no patches. Choose another encoder.")
        keys = list(zip(rows, views, strict=True))
        computed = self._compute_missing_views(keys)
        hidden = [computed[key] if key in computed else self._cache.entries[key].to(self.device) for key in keys]
        features = self._split_model.run_tail(torch.cat(hidden), kinds)
        return {kind: tensor.unflatten(0, (len(keys), -1)) for kind, tensor in features.items()}

    def prefetch(self, rows: Sequence[int], views: Sequence[int]) -> None:
        """Decode those of these views that are not cached while the caller works, for a later `encode_clips`."""
        missing = self._find_missing_views(list(zip(rows, views, strict=True)))
        self._prefetched = missing, self._prefetcher.submit(self._decode_views, missing)

    def encode_classes(self, classes: Sequence[int]) -> Tensor:
        """Return `[class, template, dim]` for some of the store's classes."""
        catalog = self.store.catalog
        assert self.model.language, "`unfreeze` checks that there is one"
        texts = (prompts([catalog.classes[row].words], catalog.templates) for row in classes)
        return torch.stack([checkpoint(self.model.language, text, use_reentrant=False) for text in texts])

    def _find_missing_views(self, keys: list[ViewKey]) -> list[ViewKey]:
        return [key for key in dict.fromkeys(keys) if key not in self._cache.entries]

    def _compute_missing_views(self, keys: list[ViewKey]) -> dict[ViewKey, Tensor]:
        missing = self._find_missing_views(keys)
        if not missing:
            return {}
        is_prefetched = self._prefetched is not None and self._prefetched[0] == missing
        decoded = self._prefetched[1].result() if self._prefetched and is_prefetched else self._decode_views(missing)
        pixels, frame_rows = resize_on_device(decoded, self.model.framing, self.device)
        hidden = self._split_model.run_trunk(pixels)
        # Copying `frame_rows` waits for the device, so the upload of `decoded` has ended when that is released.
        computed = dict(zip(missing, hidden[frame_rows.to(self.device)], strict=True))
        if self.cached_views:
            for key, view_hidden in computed.items():
                self._cache.add(key, view_hidden)
        return computed

    def _decode_views(self, keys: list[ViewKey]) -> list[NativeFrames]:
        signatures = self.store.catalog.clips.signature
        jobs = [
            Job(row, self.store.source(row, self.root), (("frames", view),), picture_seed(signatures[row]))
            for row, view in keys
        ]
        decoded: list[NativeFrames] = []
        for clip in self._decode_pool.decode(jobs, self._decoding):
            if clip.error:
                raise MornError(f"Could not read {clip.job.source.path}: {clip.error}.")
            decoded += clip.arrays.values()
        return decoded
