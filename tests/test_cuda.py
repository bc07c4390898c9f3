"""Every head and command on CUDA, compared with the CPU's result. `make test-cuda` runs this file."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from morn.heads import evaluate, train
from morn.heads.models.episode import Prompts
from morn.heads.models.scoring import score_episodes
from morn.heads.runs.folder import open_run
from morn.pipeline import open_store
from reference import making
from tests.episodes import VARIANTS, random_clips, random_episode, random_head
from tests.footage import action
from tests.test_training import interrupt_at, weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
CUDA = "cuda"
DEVICES = (CUDA, "cpu")
SHORT_TRAINING = {"episodes": 26, "batch": 4, "val_every": 8, "val_episodes": 20, "patience": 0, "shot": 2}
# Dropout masks depend on the device, so these settings disable dropout.
DETERMINISTIC_HEADS = [
    {"head": "trx", "dropout": 0},
    {"head": "trx", "dropout": 0, "recipe": "literal", "width": 8},
    {"head": "strm", "dropout": 0},
    {"head": "morn", "dropout": 0, "width": 8},
    {"head": "morn", "dropout": 0, "pride_loss": True},
    {"head": "morn", "dropout": 0, "mpe": "attention"},
    {"head": "morn", "dropout": 0, "mpe": "feature"},
    {"head": "morn-strm", "dropout": 0},
    {"head": "morn-plus", "dropout": 0},
    {"head": "morn-plus", "dropout": 0, "learned_cues": False},
    {"head": "otam"},
    {"head": "protonet"},
    {"head": "matching"},
    {"head": "relation"},
    {"head": "maml"},
]
STOCHASTIC_HEADS = [{"head": "morn"}, {"head": "clip-fsar"}, {"head": "have-net", "gan_steps": 20}]


def read_features(path, kind, view=0):
    store = open_store(path)
    return torch.from_numpy(store.read(kind, np.flatnonzero(store.has(kind)), view)).float()


def get_losses(run):
    return [point.loss for point in open_run(run).metrics().history[1:]]


@pytest.fixture
def run_on_both_devices(cli, monkeypatch, tmp_path):
    """Runs a command on each device, with a separate feature cache, and returns the two JSON results."""

    def run_command(*arguments):
        results = []
        for number, device in enumerate(DEVICES):
            monkeypatch.setenv("MORN_CACHE", str(tmp_path / f"cache-{number}"))
            results.append(cli.json(*(str(part).replace("{n}", str(number)) for part in arguments), "--device", device))
        return results

    return run_command


@pytest.mark.parametrize("episode_count", [2, 150], ids=["direct", "precomputed"])
@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_head_logits_match_cpu(name, settings, episode_count):
    head = random_head(name, settings)
    features = random_clips(120)
    with torch.no_grad():
        episode = random_episode(head, features, way=4, shot=3, episodes=episode_count)
        expected = score_episodes(head, episode)
        head.to(CUDA)
        indices = {key: getattr(episode, key).to(CUDA) for key in ("support", "query", "classes", "template")}
        embeddings = head.embed(features.map(lambda array: array.to(CUDA)))
        prompts = Prompts.of(episode.prompts.each.to(CUDA))
        actual = score_episodes(head, replace(episode, clips=embeddings, prompts=prompts, **indices)).cpu()
    assert (actual - expected).abs().max() <= 1e-3 * expected.abs().max()


@pytest.mark.parametrize("settings", DETERMINISTIC_HEADS, ids=str)
def test_captured_training_losses_match_cpu(motion_store, settings, caplog):
    runs = [train(motion_store, device=device, test_episodes=0, **SHORT_TRAINING, **settings).run for device in DEVICES]
    assert get_losses(runs[0]) == pytest.approx(get_losses(runs[1]), rel=0.02)
    assert "without a CUDA graph" not in caplog.text


@pytest.mark.parametrize("settings", STOCHASTIC_HEADS, ids=str)
def test_run_trained_on_cuda_resumes_and_scores_the_same_on_cpu(store, monkeypatch, settings):
    whole = train(store, device=CUDA, test_episodes=500, **SHORT_TRAINING, **settings)
    on_cpu = evaluate(whole.run, episodes=500, pride=True, device="cpu")
    assert on_cpu.accuracy == pytest.approx(whole.test.accuracy, abs=0.2)
    assert on_cpu.pride == pytest.approx(whole.test.pride, abs=0.1)

    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        train(store, out="interrupted", device=CUDA, test_episodes=0, **SHORT_TRAINING, **settings)
    resumed = train(out="interrupted", resume=True, device=CUDA)
    assert get_losses(resumed.run) == pytest.approx(get_losses(whole.run), rel=1e-3)


@pytest.mark.parametrize(("precision", "min_cosine"), [("float32", 0.9999), ("auto", 0.999), ("bfloat16", 0.995)])
@pytest.mark.parametrize("model", ["encoder", "resnet"])
def test_extract_matches_cpu(request, cli, model, precision, min_cosine):
    for number in range(40):  # more than one batch, with several frame sizes
        frames = making.pictures(1 + number % 14, number, size=(48 + 32 * (number % 3), 64 + 48 * (number % 4)))
        making.write_video(Path(f"clips/class{number % 2}/{number}.mp4"), frames)
    command = ["morn-extract", "--dataset=folder", "--root=clips", "--patches", "--views=2", "--flip", "--workers=3"]
    command += ["--encoder", request.getfixturevalue(model)]
    cli(*command, "--out=actual.zarr", "--device", CUDA, "--precision", precision)
    cli(*command, "--out=expected.zarr", "--device=cpu", "--precision=float32")
    for view in range(2):
        for kind in ("frames", "patches"):
            actual, expected = (read_features(path, kind, view) for path in ("actual.zarr", "expected.zarr"))
            assert len(actual) == 40
            assert torch.cosine_similarity(actual, expected, -1).min() > min_cosine
        assert torch.equal(read_features("actual.zarr", "flow", view), read_features("expected.zarr", "flow", view))


def test_extract_video_and_audio_models_match_cpu(run_on_both_devices, encoder, audio_encoder, tiny_vjepa2):
    for number in range(4):
        making.write_video(Path(f"clips/action/{number}.mp4"), action("right", number), tone=300 + 200 * number)
    run_on_both_devices(
        *("morn-extract", "--dataset=folder", "--root=clips", "--out={n}.zarr", "--encoder", encoder),
        *("--audio-encoder", audio_encoder, "--motion=vjepa2"),
        *(f"--set=vjepa2.model={tiny_vjepa2[0]}", "--set=vjepa2.size=48"),
    )
    for kind in ("vjepa2", "audio"):
        actual, expected = (read_features(path, kind).flatten(1) for path in ("0.zarr", "1.zarr"))
        assert torch.cosine_similarity(actual, expected, -1).min() > 0.999


@pytest.mark.parametrize("unfreeze", [1, "all"])
def test_finetuning_matches_cpu(video_store, unfreeze):
    settings = {"head": "morn", "dropout": 0, "way": 2, "shot": 1, "query": 1, "batch": 2, "episodes": 8}
    settings |= {"finetune": True, "unfreeze": unfreeze, "optimizer": "sgd", "encoder_lr": 1e-4, "val_episodes": 0}
    actual, expected = (train(video_store, device=device, test_episodes=200, **settings) for device in DEVICES)
    assert actual.test.accuracy == pytest.approx(expected.test.accuracy, abs=3)
    torch.testing.assert_close(
        weights(actual.run, "encoder.safetensors"), weights(expected.run, "encoder.safetensors"), rtol=0, atol=2e-3
    )


def test_eval_and_pride_match_cpu(run_on_both_devices, cli, store):
    actual, expected = run_on_both_devices("morn-eval", "--head=instant", "--features", store, "--episodes=1000")
    assert actual["accuracy"] == pytest.approx(expected["accuracy"], abs=0.1)
    assert actual["baselines"] == pytest.approx(expected["baselines"], abs=0.1)

    cli("morn-train", "--features", store, "--shot=2", "--episodes=8", "--test-episodes=200", "--device", CUDA)
    actual, expected = run_on_both_devices("morn-pride", "report", "--seed=1", "--out={n}.html")
    assert actual["runs"][0]["pride"] == pytest.approx(expected["runs"][0]["pride"], abs=0.1)


def test_ablate_matches_cpu(run_on_both_devices, store):
    run_on_both_devices(
        *("morn-ablate", "--features", store, "--grid=lambda=0.2,0.8", "--out=ablations{n}"),
        *("--set=head=morn", "--set=dropout=0", "--set=shot=2", "--set=val_episodes=0"),
        *("--episodes=8", "--test-episodes=500"),
    )
    actual, expected = (
        sorted(open_run(path.parent).test_result().accuracy for path in Path(directory).rglob("run.json"))
        for directory in ("ablations0", "ablations1")
    )
    assert len(actual) == 2
    assert actual == pytest.approx(expected, abs=0.5)


def test_predict_and_search_match_cpu(run_on_both_devices, footage, encoder):
    shutil.copy(footage / "long.mp4", "long.mp4")
    clips = [making.write_video(Path(f"{name}.mp4"), action(name, 90)) for name in ("right", "down", "still")]
    options = ("--encoder", encoder, "--precision=float32")

    actual, expected = run_on_both_devices("morn-predict", "--support", footage / "examples", *clips, *options)
    assert [row["label"] for row in actual] == [row["label"] for row in expected] == ["right", "down", None]
    assert actual[0]["scores"] == pytest.approx(expected[0]["scores"], abs=0.01)

    events = run_on_both_devices("morn-predict", "--support", footage / "examples", "--events", "long.mp4", *options)
    moments = run_on_both_devices("morn-search", "--like", clips[0], "--top=2", "long.mp4", *options)
    for actual, expected in (events, moments):
        assert len(expected) >= 2
        assert [row["start"] for row in actual] == pytest.approx([row["start"] for row in expected], abs=0.3)
