"""Without a GPU, the data-less `meta` device shows whether a head leaves any tensor on the CPU."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from morn.heads import train
from morn.heads.models import head_class
from morn.heads.models.episode import Prompts
from morn.heads.training import run as training_run
from morn.heads.training import trainer
from morn.heads.training.cuda_graph import CapturedBackward
from morn.heads.training.distributed import Distributed
from morn.heads.training.trainer import Trainer
from morn.pipeline import MornError
from morn.pipeline.devices import in_batches
from tests.episodes import VARIANTS, random_clips, random_episode, random_head
from tests.test_training import weights

HOST_READ_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEX = torch.ops.aten.index.Tensor  # It is tagged for boolean masks, which would show as changing shapes.


@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_a_head_keeps_to_its_device(name, settings):
    head, features = random_head(name, settings), random_clips(12)
    episode = random_episode(head, features)
    head.to("meta").train()
    moved = {key: getattr(episode, key).to("meta") for key in ("support", "query", "classes", "template")}
    embeddings = head.embed(features.map(lambda array: array.to("meta")))
    output = head(replace(episode, clips=embeddings, prompts=Prompts.of(episode.prompts.each.to("meta")), **moved))
    assert output.logits.is_meta and (not output.prototypes or output.prototypes(moved["query"]).fused.is_meta)


class OperatorTrace(TorchDispatchMode):
    """Records each operator with its Python arguments and its tensors' shapes."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        arguments = [x.shape if isinstance(x, torch.Tensor) else x for x in tree_leaves((args, kwargs))]
        self.calls.append((operator, arguments))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize(
    "settings",
    [
        *({"head": name, **settings} for name, settings in VARIANTS if head_class(name).supports_cuda_graphs),
        {"head": "morn", "pride_loss": True},
        {"head": "morn-plus", "learned_cues": False},
    ],
    ids=str,
)
def test_training_step_has_fixed_shapes_and_no_host_transfers(motion_store, settings, monkeypatch):
    traces = []
    run_backward = Trainer._backward

    def trace_backward(self, inputs, share):
        with OperatorTrace() as trace:
            loss = run_backward(self, inputs, share)
        traces.append(trace.calls)
        return loss

    monkeypatch.setattr(Trainer, "_backward", trace_backward)
    monkeypatch.setattr(training_run, "show_base_classes", lambda *_: None)
    train(motion_store, **settings, shot=2, query=2, episodes=6, batch=2, val_episodes=0, test_episodes=0)
    assert traces[0] == traces[1] == traces[2]
    operators = {operator for operator, _ in traces[0]}
    assert not [operator for operator in operators if HOST_READ_TAGS & set(operator.tags) and operator is not INDEX]
    assert torch.ops.aten.lift_fresh.default not in operators  # a tensor made from Python data


class ReplayedOnCpu(CapturedBackward):
    """Stands in for a CUDA graph: it can see new inputs only through the static ones."""

    def __init__(self, run_backward, static_inputs, state):
        self._static_inputs = static_inputs
        self._graph = SimpleNamespace(replay=lambda: setattr(self, "_loss", run_backward()))


def refuse_capture(*_):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("graph_class", [ReplayedOnCpu, refuse_capture])
def test_training_through_static_inputs_equals_eager_training(motion_store, monkeypatch, graph_class):
    settings = {"prompt": "drawn", "pride_loss": True, "shot": 2, "episodes": 14, "val_episodes": 0, "test_episodes": 0}
    expected = weights(train(motion_store, **settings).run)
    initialize = Trainer.__init__

    def initialize_with_graphs(self, *arguments):
        initialize(self, *arguments)
        self.uses_cuda_graphs = True

    monkeypatch.setattr(Trainer, "__init__", initialize_with_graphs)
    monkeypatch.setattr(trainer, "CapturedBackward", graph_class)
    torch.testing.assert_close(weights(train(motion_store, **settings).run), expected, rtol=0, atol=0)


def test_a_batch_that_does_not_fit_is_halved():
    def work(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return len(batch)

    assert in_batches(work, torch.zeros(10), 256) == [2] * 5
    with pytest.raises(torch.OutOfMemoryError):
        in_batches(lambda batch: work(range(4)), torch.zeros(10), 256)


def test_each_process_needs_a_gpu_of_its_own(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(MornError, match="2 processes need a GPU each, and there are 1"):
        Distributed("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert Distributed(None).device.type == "cpu"
