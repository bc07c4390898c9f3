import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from morn.heads import evaluate, train
from morn.heads.training import loop
from morn.pipeline import FRAME_KINDS, MornError, extract, matmul
from morn.pipeline.encoders import split_model
from morn.pipeline.encoders.loading import load_image_model
from morn.pipeline.extraction import tunable
from morn.pipeline.media.decode import decode
from morn.pipeline.media.worker_pool import DecodePool
from tests.test_training import interrupt_at, weights

SMALL = {"way": 2, "shot": 1, "query": 1, "batch": 2, "val_episodes": 0, "test_episodes": 0, "head": "morn"}


@pytest.mark.parametrize("fits_in_memory", [False, True])
@pytest.mark.parametrize("last_block", [False, True])
@pytest.mark.parametrize("kind", ["encoder", "resnet"])
def test_split_model_gives_the_plain_gradients(request, monkeypatch, kind, last_block, fits_in_memory):
    monkeypatch.setattr(matmul, "PREFERS_ONEDNN", True)  # A recomputed block must take the same route through `linear`.
    monkeypatch.setattr(matmul, "_LEAST_ROWS", 1)
    monkeypatch.setattr(split_model, "free_bytes", lambda device: 2**40 if fits_in_memory else 0)
    model = load_image_model(request.getfixturevalue(kind))
    blocks = model.tower.stages()[0]
    parameters = list((blocks[-1] if last_block else model.tower).requires_grad_().parameters())
    size = model.framing.size
    pixels = torch.randint(256, (12, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    split = split_model.SplitModel(model, 5, len(blocks) - 1 if last_block else None)

    def compute_gradients(features):
        loss = sum(tensor.sum(0).square().mean() for tensor in features.values())
        return torch.autograd.grad(loss, parameters, materialize_grads=True)

    hidden = split.run_trunk(pixels)
    actual = compute_gradients(split.run_tail(hidden, FRAME_KINDS))
    if last_block:  # The trunk's output is rounded to float16.
        tower = model.tower
        exact = tower.run_blocks(tower.run_stem(model.normalize_pixels(pixels)), slice(-1))
        torch.testing.assert_close(hidden.float(), exact, rtol=1e-3, atol=1e-4)
        blocks[-1].register_forward_pre_hook(lambda *_: (hidden.float(),))
    for gradient, expected in zip(actual, compute_gradients(model(pixels, FRAME_KINDS)), strict=True):
        assert (gradient - expected).abs().max() <= 1e-4 * expected.abs().max() + 1e-7


def test_each_cached_view_is_decoded_once_and_the_cache_changes_no_weight(video_store, monkeypatch):
    decoded_views = []

    def decode_and_record(self, jobs, decoding):
        decoded_views.extend((job.row, *job.pieces) for job in jobs)
        return [decode(job, decoding) for job in jobs]

    monkeypatch.setattr(DecodePool, "decode", decode_and_record)
    settings = SMALL | {"finetune": True, "unfreeze": 1, "cached_views": 2, "encoder_lr": 1e-3, "episodes": 24}
    cached = train(video_store, **settings).run
    assert len(decoded_views) == len(set(decoded_views)) <= 12 * 2

    decoded_views.clear()
    monkeypatch.setattr(tunable, "CACHE_MEMORY_SHARE", 0)
    uncached = train(video_store, **settings).run
    assert len(decoded_views) >= 24 * 4
    torch.testing.assert_close(weights(cached, "encoder.safetensors"), weights(uncached, "encoder.safetensors"))


def test_a_tuned_run_resumes_and_its_encoder_extracts(videos, video_store, monkeypatch, cli):
    start = train(video_store, **SMALL, episodes=4).run
    settings = SMALL | {"finetune": True, "init": str(start), "unfreeze": 2, "tune_text": True, "encoder_lr": 1e-3}
    settings |= {"episodes": 6, "test_episodes": 200}
    whole = train(video_store, **settings)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    interrupt_at(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        train(video_store, out="broken", **settings)
    tuned = weights(train(out="broken", resume=True, test_episodes=0).run, "encoder.safetensors")
    torch.testing.assert_close(tuned, weights(whole.run, "encoder.safetensors"))
    assert {name.split(".")[2] for name in tuned if name.startswith("tower")} == {"layer3", "layer4", "attnpool"}
    assert any(name.startswith("language") for name in tuned) and not any("running" in name for name in tuned)

    extract("folder", root=videos, out="tuned.zarr", encoder=str(whole.run), frames=3)
    again = evaluate(whole.run, features="tuned.zarr", episodes=200, pride=True)
    assert again.accuracy == whole.test.accuracy and again.pride == pytest.approx(whole.test.pride, abs=0.01)
    assert again.pride != pytest.approx(evaluate(start, episodes=200, pride=True).pride, abs=0.01)
    (row,) = cli.json("morn-predict", "--run", whole.run, "--support", videos / "test", videos / "test/class7/0.mp4")
    assert set(row["scores"]) == {"class6", "class7", "class8"}
    whole.run.rename("moved")
    seen = evaluate(head="proto", features="tuned.zarr", split="all", way=2, shot=1, episodes=5).seen_classes
    assert seen == ["class0", "class1", "class2"]


def test_only_a_tuned_visual_encoder_needs_the_videos(video_store):
    with pytest.raises(MornError, match="pass --root"):
        train(video_store, **SMALL, finetune=True, root="elsewhere")
    run = train(video_store, **SMALL, finetune=True, root="elsewhere", unfreeze=0, tune_text=True, episodes=2).run
    assert {name.split(".")[0] for name in weights(run, "encoder.safetensors")} == {"language"}


def test_two_processes_match_one(video_store):
    """They get what torchrun would give them. Its own store would listen on every interface."""
    settings = SMALL | {"episodes": 4, "finetune": True, "optimizer": "sgd", "encoder_lr": 1e-3, "pride_loss": True}
    alone = train(video_store, **settings).run
    listener = socket.create_server(("127.0.0.1", 0))
    meeting = torch.distributed.TCPStore(
        "127.0.0.1", listener.getsockname()[1], is_master=True, master_listen_fd=listener.detach()
    )
    given = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(meeting.port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    given |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    command = [Path(sys.executable).with_name("morn-train"), "--features", video_store, "--out", "pair", "--json"]
    command += ["--device=cpu", *(f"--set={key}={json.dumps(value)}" for key, value in settings.items())]
    pair = [subprocess.Popen(command, env=os.environ | given | {"RANK": r}, stdout=subprocess.PIPE) for r in "01"]
    first, second = (process.communicate(timeout=300)[0] for process in pair)
    assert json.loads(first) == {"run": "pair", "test": None} and not second
    torch.testing.assert_close(weights("pair"), weights(alone), rtol=1e-4, atol=1e-5)
