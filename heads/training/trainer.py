"""What is being trained, and one step of training it."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from morn.heads.data.features import FeatureSource
from morn.heads.data.sampler import TRAINING, SampledEpisodes, Shape, sample_episodes
from morn.heads.models.base import Head, Output
from morn.heads.models.episode import Episode, Features
from morn.heads.runs.config import TrainConfig
from morn.heads.training.cuda_graph import CapturedBackward
from morn.heads.training.distributed import Distributed
from morn.heads.training.objective import PrideLoss, classification_loss
from morn.pipeline.errors import MornError, gist
from morn.pipeline.progress import log

STEPS_SAMPLED_AT_ONCE = 256
SCALAR_NUMBERS = 8  # a parameter this small is a gain or a gate, and learns at `scalar_lr`


@dataclass(frozen=True)
class Part:
    """Episodes that go through the head together."""

    sampled: SampledEpisodes
    seed: tuple[int, ...]

    def random(self) -> tuple[np.random.Generator, int]:
        """What draws its views, and the seed of its dropout."""
        rng = np.random.default_rng(self.seed)
        return rng, int(rng.integers(2**63))


@dataclass(frozen=True)
class Inputs:
    """Some episodes, whose clips are still to be embedded."""

    features: Features
    episode: Episode
    labels: Tensor
    classes: Tensor
    """`[episode, query]`: each query's class in the split."""

    def list_tensors(self) -> list[Tensor]:
        """Return the tensors whose values change from step to step."""
        episode = self.episode
        indices = (episode.support, episode.query, episode.classes, episode.template, self.labels, self.classes)
        return [*self.features.arrays.values(), *(index for index in indices if index is not None)]


class Trainer:
    """A step depends only on the seed and its number, so a run resumes exactly and divides among processes."""

    def __init__(
        self,
        config: TrainConfig,
        head: Head,
        source: FeatureSource,
        distributed: Distributed,
        encoder: nn.Module | None,
    ) -> None:
        self.config, self.head, self.source, self.distributed = config, head, source, distributed
        self.shape = Shape(config.way, config.shot, config.query or 1)
        self.batch = config.batch or 1
        self.block: tuple[int, SampledEpisodes] | None = None
        self.parts = nn.ModuleDict({"head": head})
        self.pride = self._pride_loss() if config.pride_loss else None
        if self.pride:
            self.parts["pride"] = self.pride
        own = {name: p for name, p in self.parts.named_parameters() if p.requires_grad}
        self.tuned = {name: p for name, p in encoder.named_parameters() if p.requires_grad} if encoder else {}
        self.parameters = own | {f"encoder.{name}": p for name, p in self.tuned.items()}
        scalar_lr = config.scalar_lr if config.optimizer == "adam" else config.lr
        groups = [
            ({name: p for name, p in own.items() if p.numel() > SCALAR_NUMBERS}, config.lr),
            ({name: p for name, p in own.items() if p.numel() <= SCALAR_NUMBERS}, scalar_lr),
            ({name: p for name, p in self.parameters.items() if name not in own}, config.encoder_lr),
        ]
        self.optimized = [name for members, _ in groups for name in members]
        """In the order by which the optimizer numbers them."""
        kind = torch.optim.Adam if config.optimizer == "adam" else torch.optim.SGD
        self.optimizer = kind([{"params": list(members.values()), "lr": lr} for members, lr in groups], fused=True)
        self.uses_cuda_graphs = source.device.type == "cuda" and head.supports_cuda_graphs and encoder is None
        self.graphs: dict[tuple[int, float], CapturedBackward] = {}
        """By the number of episodes and their share of the step."""

    def step(self, start: int, stop: int) -> Tensor:
        """Train on the episodes from `start` to `stop`, which lie in one batch. Returns their mean loss."""
        parts, total = self._parts(start, stop), torch.zeros((), device=self.source.device)
        coming = [*parts[1:], *self._parts(stop, stop + self.batch)[:1]] if self.config.finetune else []
        self.head.train()
        self.optimizer.zero_grad(set_to_none=not self.uses_cuda_graphs)  # A graph writes to fixed addresses.
        for place, part in enumerate(parts):
            rng, dropout_seed = part.random()
            inputs = self._inputs(part.sampled, rng)
            if place < len(coming):
                self.source.prefetch(coming[place].sampled.flatten_clips()[0], coming[place].random()[0])
            share = len(part.sampled) / (stop - start)
            graph = self._get_graph(inputs, share) if self.uses_cuda_graphs else None
            _seed_generators(dropout_seed, self.source.device)
            total += graph.replay(inputs.list_tensors()) if graph else self._backward(inputs, share)
        shared = [self.pride.sums, self.pride.counts] if self.pride else []
        self.distributed.all_reduce([total, *shared, *self._allocate_gradients()])
        self.optimizer.step()
        if self.pride:
            self.pride.update()
        return total

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"optimizer.{self.optimized[number]}.{key}": value
            for number, own in self.optimizer.state_dict()["state"].items()
            for key, value in own.items()
            if value is not None
        }
        return self.parts.state_dict() | self.parameters | moments

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in (self.parts.state_dict() | self.parameters).items():
            tensor.copy_(tensors[name])
        saved = self.optimizer.state_dict()
        for name, tensor in tensors.items():
            if name.startswith("optimizer."):
                owner, _, key = name.removeprefix("optimizer.").rpartition(".")
                saved["state"].setdefault(self.optimized.index(owner), {})[key] = tensor
        self.optimizer.load_state_dict(saved)

    def _allocate_gradients(self) -> list[Tensor]:
        """Return every parameter's gradient, after giving zeros to those that have none."""
        gradients = []
        for parameter in self.parameters.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        return gradients

    def _get_graph(self, inputs: Inputs, share: float) -> CapturedBackward | None:
        """Return None if capturing fails: which library calls can be captured depends on the CUDA version."""
        key = len(inputs.labels), share
        if key not in self.graphs:
            state = [*self._allocate_gradients(), *self.parts.buffers()]
            try:
                self.graphs[key] = CapturedBackward(
                    partial(self._backward, inputs, share), inputs.list_tensors(), state
                )
            except RuntimeError as error:
                log.warning("Training runs without a CUDA graph, which is slower: %s", gist(error))
                self.uses_cuda_graphs = False
        return self.graphs.get(key)

    def _episodes(self, step: int) -> SampledEpisodes:
        block, place = divmod(step, STEPS_SAMPLED_AT_ONCE)
        batch, split = self.batch, self.source.split
        if self.block is None or self.block[0] != block:
            seed = (TRAINING, self.config.seed, block)
            self.block = (
                block,
                sample_episodes(split, self.shape, STEPS_SAMPLED_AT_ONCE * batch, seed, split.keeps_sources_apart),
            )
        return self.block[1][place * batch : (place + 1) * batch]

    def _parts(self, start: int, stop: int) -> list[Part]:
        """This process's share of a step."""
        (number, skipped), config = divmod(start, self.batch), self.config
        sampled = self._episodes(number)[skipped : skipped + stop - start]
        queries = 4 * self.head.queries_at_once(config.way * config.shot, self.source.device)
        fitting = 1 if config.finetune else max(1, queries // sampled.query.shape[1])
        at_once = min(fitting, math.ceil(len(sampled) / self.distributed.size))
        firsts = range(0, len(sampled), at_once)[self.distributed.rank :: self.distributed.size]
        return [Part(sampled[n : n + at_once], (TRAINING, config.seed, number, skipped + n, 1)) for n in firsts]

    def _inputs(self, sampled: SampledEpisodes, rng: np.random.Generator) -> Inputs:
        """Each use of a clip has its own view and dropout mask, so every step has the same shapes."""
        clips, support, query = sampled.flatten_clips()
        labels, classes = (
            torch.from_numpy(own).to(self.source.device, non_blocking=True)
            for own in (sampled.labels, sampled.query_classes)
        )
        return Inputs(self.source.take(clips, rng), self.source.episode(sampled, {}, support, query), labels, classes)

    def _forward(self, inputs: Inputs) -> Output:
        return self.head(replace(inputs.episode, clips=self.head.embed(inputs.features)))

    def _backward(self, inputs: Inputs, share: float) -> Tensor:
        """Adds the gradient of `share` of the loss, and returns that share."""
        output = self._forward(inputs)
        loss = classification_loss(output, inputs.labels)
        if self.pride and output.prototypes:
            loss = loss + self.pride(output.prototypes(inputs.labels).fused.flatten(0, 1), inputs.classes.flatten())
        # The reference sums its loss over an episode's queries. Adam is indifferent; SGD is not.
        scale = inputs.labels.shape[1] if self.config.optimizer == "sgd" else 1
        (scale * share * loss).backward()
        return share * loss.detach()

    @torch.no_grad()
    def _pride_loss(self) -> PrideLoss:
        inputs = self._inputs(self._episodes(0)[:1], np.random.default_rng(0))
        output = self._forward(inputs)
        if output.prototypes is None:
            raise MornError(f"The head {self.config.head} has no prototypes, so pride_loss cannot apply.")
        parts, width = output.prototypes(inputs.labels).fused.shape[2:]
        return PrideLoss(len(self.source.split.classes), parts, width).to(self.source.device)


def _seed_generators(seed: int, device: torch.device) -> None:
    """Seed the CPU's generator and that of `device`. `torch.manual_seed` also visits every other backend."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
