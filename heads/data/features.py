"""Where an episode's tensors come from."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from morn.heads.data.sampler import SampledEpisodes
from morn.heads.data.split import Split
from morn.heads.models.episode import Embeddings, Episode, Features, Prompts
from morn.pipeline.devices import free_bytes

MEMORY_SHARE = 0.3
LOAD_BYTES = 2**27
PIECE_BYTES = 2**23


class FeatureSource:
    """Some kinds of feature of a split's clips, read from the store as they are asked for."""

    def __init__(self, split: Split, kinds: Sequence[str], device: torch.device) -> None:
        self.split, self.kinds, self.device = split, tuple(kinds), device
        self.views = split.store.manifest.views
        self.shapes = {kind: split.store.features.kinds[kind].shape for kind in kinds}
        self.clip_bytes = 2 * sum(int(np.prod(shape)) for shape in self.shapes.values())
        self.held: dict[str, torch.Tensor] = {}

    def hold(self, views: int = 1) -> None:
        """Keep the first `views` on the device if they fit, else in RAM. If neither, go on streaming."""
        size = len(self.split) * views * self.clip_bytes
        place = next((d for d in (self.device, torch.device("cpu")) if size < MEMORY_SHARE * free_bytes(d)), None)
        if place is None:
            return
        by_row = np.argsort(self.split.rows)
        for kind, shape in self.shapes.items():
            own_views = min(views, self.split.store.manifest.views_of(kind))
            held = torch.empty(own_views, len(self.split), *shape, dtype=torch.half, device=place)
            for view in range(len(held)):
                for clips in np.array_split(by_row, -(-size // views // LOAD_BYTES)):
                    held[view].index_copy_(
                        0, torch.from_numpy(clips).to(place), self._read(kind, clips, view).to(place)
                    )
            self.held[kind] = held

    def take(self, clips: np.ndarray, rng: np.random.Generator | None = None) -> Features:
        """The test view of `clips` or, given `rng`, a random view of each."""
        views = np.zeros_like(clips) if rng is None else rng.integers(self.views, size=len(clips))
        views_of = self.split.store.manifest.views_of
        return Features({kind: self._take(kind, clips, views % views_of(kind)) for kind in self.shapes})

    def prefetch(self, clips: np.ndarray, rng: np.random.Generator) -> None:
        """Says what `take` will be asked for next."""

    def pieces(self, clips: np.ndarray) -> Iterator[Features]:
        """The test view of `clips`, in pieces small enough to embed at once."""
        step = max(1, PIECE_BYTES // max(self.clip_bytes, 2**16))
        for start in range(0, len(clips), step):
            yield self.take(clips[start : start + step])

    def prompts(self, classes: np.ndarray) -> tuple[Prompts | None, np.ndarray]:
        """Text features, and `classes` as rows of them."""
        return self._stored_prompts, classes

    def episode(
        self, sampled: SampledEpisodes, embeddings: Embeddings, support: np.ndarray, query: np.ndarray
    ) -> Episode:
        prompts, classes = self.prompts(sampled.classes)
        template = (sampled.template * (1 if prompts is None else prompts.each.shape[1])).astype(np.int64)
        indices = [torch.from_numpy(a).to(self.device, non_blocking=True) for a in (support, query, classes, template)]
        return Episode(embeddings, indices[0], indices[1], indices[2], prompts, indices[3])

    @cached_property
    def _stored_prompts(self) -> Prompts | None:
        text = self.split.store.text()
        return (
            None if text is None else Prompts.of(torch.from_numpy(text[self.split.class_rows]).to(self.device).float())
        )

    def _take(self, kind: str, clips: np.ndarray, views: np.ndarray) -> torch.Tensor:
        if kind in self.held:
            held = self.held[kind]
            taken = held.flatten(0, 1).index_select(
                0, torch.from_numpy(views * len(self.split) + clips).to(held.device, non_blocking=True)
            )
        else:
            taken = torch.empty(len(clips), *self.shapes[kind], dtype=torch.half)
            for view in np.unique(views).tolist():
                taken[torch.from_numpy(views == view)] = self._read(kind, clips[views == view], view)
        return taken.to(self.device).float()

    def _read(self, kind: str, clips: np.ndarray, view: int) -> torch.Tensor:
        return torch.from_numpy(self.split.store.read(kind, self.split.rows[clips], view))
