"""What every head is."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from morn.heads.models.episode import Embeddings, Episode, Features
from morn.pipeline.errors import MornError
from morn.pipeline.records import Record

Modality = Literal["both", "visual", "audio"]
ACCELERATOR_FACTOR = 16


class HeadSettings(Record):
    """A head's own settings. Each field of a subclass can be given with `--set`."""


@dataclass(frozen=True)
class Dims:
    """The sizes of the features that a head is built for. `frames` and `dim` are those of the kind `frames`.

    Args:
        shapes: The shape of one clip's features, for each kind at hand.
        text: The width of the prompts' features, or 0 where there are none.
        aligned: Whether prompts and frames share one space.
        from_sound: The kinds that are made from sound.
    """

    shapes: Mapping[str, tuple[int, ...]]
    text: int = 0
    aligned: bool = False
    from_sound: Collection[str] = ("audio",)

    @property
    def frames(self) -> int:
        return self.shapes["frames"][0]

    @property
    def dim(self) -> int:
        return self.shapes["frames"][1]


@dataclass(frozen=True)
class Prototypes:
    """One prototype for each query, `[episode, query, part, width]`, with text and without."""

    fused: Tensor
    visual: Tensor
    offset: Tensor | float = 0
    """`[part, width]`: what centring took from every prototype. PRIDE puts it back, as the paper does not centre."""


@dataclass(frozen=True)
class BaseClasses:
    """The training classes, as `Head.learn` sees them.

    Args:
        clips: The sample that `prepare` was shown.
        labels: `[clip]`: their classes.
        episodes: Given some classes, a shot and a count, draws source-disjoint episodes of those classes. Returns
            their clips, an `Episode` whose `clips` are still to be embedded, and the queries' ways.
    """

    clips: Features
    labels: Tensor
    episodes: Callable[[Tensor, int, int], tuple[Features, Episode, Tensor]]

    def held_out(self, rounds: int, most: int) -> Iterator[Tensor]:
        """For cross-validation: in each round two or more classes, and under half of all where that can be."""
        classes = self.labels.unique()
        size = min(most, max(2, (len(classes) - 1) // 2))
        in_one_pass = -(-len(classes) // size)
        for number in range(rounds if len(classes) > size else 0):
            if number % in_one_pass == 0:
                classes = classes[torch.randperm(len(classes))]
            yield classes.roll(-size * (number % in_one_pass))[:size]


@dataclass(frozen=True)
class Output:
    """What a head makes of some episodes.

    Args:
        logits: `[episode, query, way]`.
        trained_on: The weights and logits whose cross-entropies make the loss, where that is not just `logits`.
        prototypes: Given a way for each `[episode, query]`, returns that query's prototype of that class.
            PRIDE calls it.
    """

    logits: Tensor
    trained_on: tuple[tuple[float, Tensor], ...] = ()
    prototypes: Callable[[Tensor], Prototypes] | None = None


class Head(nn.Module):
    """A few-shot classifier on cached features. A subclass defines `embed` and `forward`; the rest is optional.

    Args:
        settings: An instance of `Settings`.
        dims: The sizes of the features.

    Attributes:
        Settings: The class of its settings.
        needs: The kinds of feature that it reads.
        needs_text: Whether it reads the prompts' features.
        sample_clips: How many training clips `prepare` is shown.
        supports_cuda_graphs: Whether training may capture `embed` and `forward` as a CUDA graph. In training mode they
            must then have fixed shapes, read no tensor's values on the host, and make no tensor from Python data.
    """

    Settings: ClassVar[type[HeadSettings]] = HeadSettings
    needs: tuple[str, ...] = ("frames",)
    needs_text: ClassVar[bool] = False
    sample_clips: ClassVar[int] = 256
    supports_cuda_graphs: ClassVar[bool] = False

    def __init__(self, settings: Any, dims: Dims) -> None:
        super().__init__()
        self.settings, self.dims = settings, dims
        if self.needs_text and not dims.text:
            raise MornError("This head needs text features. Use --head trx, or extract with a --text-encoder.")

    def embed(self, clips: Features) -> Embeddings:
        """Compute everything that depends on one clip alone. An evaluation does so once for each clip.

        Args:
            clips: The kinds in `needs`.

        Returns:
            Named tensors whose first axis is the clip.
        """
        raise NotImplementedError

    def forward(self, episode: Episode) -> Output:
        """Score each query against each class.

        Args:
            episode: A batch of episodes over what `embed` returned.
        """
        raise NotImplementedError

    def prepare(self, clips: Features) -> None:
        """Learn from a sample of the training clips, before the first episode.

        Args:
            clips: At most `sample_clips` of them.
        """

    def learn(self, base: BaseClasses) -> None:
        """Learn from the training classes' labels, after `prepare` and before the first episode.

        Args:
            base: Those classes.
        """

    def controls(self, modality: Modality) -> dict[str, Head]:
        """Variants of this head that every result is to show beside it, by name.

        Args:
            modality: What the clips have.
        """
        return {}

    def precompute(self, episode: Episode) -> Episode:
        """Do work that many episodes can share, before they are scored in pieces. No logit may change.

        Args:
            episode: All the episodes. What is added to its `clips` must hold for any episode on them.
        """
        return episode

    def reads(self, modality: Modality) -> tuple[str, ...]:
        """The kinds to pass to `embed` when clips have only one modality, or both.

        Args:
            modality: `both`, `visual` or `audio`.
        """
        if modality != "both" and any((kind in self.dims.from_sound) != (modality == "audio") for kind in self.needs):
            lacking = "pictures" if modality == "audio" else "sound"
            raise MornError(f"This head needs {lacking}. For --modality {modality}, train --head have-net.")
        return self.needs

    def queries_at_once(self, support_clips: int, device: torch.device) -> int:
        """How many queries one `forward` should take.

        Args:
            support_clips: Of one episode.
            device: Where it runs.
        """
        return queries_for_pairs(2**15, support_clips, device)

    @classmethod
    def training_defaults(cls, settings: Any) -> dict[str, Any]:
        """Training settings that suit this head better than the trainer's own.

        Args:
            settings: The head's.
        """
        return {}


def is_trainable(head: Head) -> bool:
    return any(parameter.requires_grad for parameter in head.parameters())


def queries_for_pairs(pairs: int, support_clips: int, device: torch.device) -> int:
    """The queries that make `pairs` pairs with the support clips on a CPU. A few always share a support set."""
    return max(4, pairs * (1 if device.type == "cpu" else ACCELERATOR_FACTOR) // support_clips)


def pick_way(per_way: Tensor, ways: Tensor) -> Tensor:
    """From `[episode, query or 1, way, ...]`, the entry of `ways [episode, query]` for each query."""
    episodes = torch.arange(len(ways), device=ways.device)[:, None]
    return per_way[episodes, torch.arange(per_way.shape[1], device=ways.device), ways]
