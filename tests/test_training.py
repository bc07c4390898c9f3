import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from morn.heads import evaluate, train
from morn.heads.data import features as feature_source
from morn.heads.evaluation import logits
from morn.heads.models.trx import Trx
from morn.heads.runs.config import PRESETS, gather_settings, resolve
from morn.heads.runs.folder import open_run
from morn.heads.training.objective import PrideLoss
from morn.heads.training.trainer import Trainer
from morn.pipeline import MornError, extract
from morn.pipeline.store.importing import import_features
from reference import making

QUICK = {"episodes": 24, "val_episodes": 20, "test_episodes": 30, "val_every": 8, "shot": 2, "patience": 0, "batch": 4}


def weights(run, file="last.safetensors"):
    return load_file(Path(run) / file)


def interrupt_at(monkeypatch, step):
    original = Trainer.step

    def failing(self, start, stop):
        if start == step * self.batch:
            monkeypatch.setattr(Trainer, "step", original)
            raise KeyboardInterrupt
        return original(self, start, stop)

    monkeypatch.setattr(Trainer, "step", failing)


@pytest.mark.parametrize(
    "settings",
    [{}, {"preset": "strm-mp"}, {"head": "have-net", "gan_steps": 3}, {"head": "trx", "recipe": "literal", "width": 8}],
    ids=str,
)
def test_a_resumed_run_equals_an_uninterrupted_one(store, monkeypatch, settings):
    whole = train(store, **QUICK | settings)
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        train(store, out="broken", **QUICK | settings)
    resumed = train(out="broken", resume=True)
    torch.testing.assert_close(weights(resumed.run), weights(whole.run), rtol=0, atol=0)
    assert resumed.test == whole.test and open_run(resumed.run).metrics() == open_run(whole.run).metrics()
    other_seed = weights(train(store, seed=1, **QUICK | settings).run)
    assert any(not torch.equal(tensor, other_seed[name]) for name, tensor in weights(whole.run).items())


@pytest.mark.parametrize("head", ["morn", "morn-plus", "morn-strm", "protonet", "matching", "relation", "maml"])
def test_training_lowers_the_loss(store, head):
    run = train(store, head=head, lr=3e-3, episodes=160, val_every=40, val_episodes=0, test_episodes=0, shot=2).run
    _, first, *_, last = open_run(run).metrics().history
    assert last.loss < 0.95 * first.loss


def test_validation_keeps_the_start_when_training_only_harms(store):
    run = open_run(train(store, head="morn", **QUICK | {"lr": 1.0, "episodes": 400, "patience": 2}).run)
    assert run.metrics().best_episode == 0 and len(run.metrics().history) == 3


def test_a_diverging_loss_keeps_the_best_weights(store):
    with pytest.raises(MornError, match="diverged"):
        train(
            store,
            out="run",
            head="trx",
            recipe="literal",
            lr=1e12,
            width=8,
            **QUICK | {"val_every": 64, "episodes": 64},
        )
    assert evaluate("run", episodes=20).accuracy > 20


def test_a_run_is_never_overwritten_and_resumes_only_unchanged():
    copy = making.store_of("copy.zarr", making.synthetic_arrays())
    first = train(copy, **QUICK).run
    assert train(copy, **QUICK).run != first
    with pytest.raises(MornError, match="already exists"):
        train(copy, out=first, **QUICK)
    with pytest.raises(MornError, match="shot was 2"):
        train(out=first, resume=True, shot=3)
    shutil.rmtree(copy)
    making.store_of(copy, making.synthetic_arrays(seed=1))
    with pytest.raises(MornError, match="data has changed"):
        train(out=first, resume=True)


def test_a_run_refuses_other_features(video_store, videos, resnet):
    run = train(video_store, **QUICK | {"way": 3}).run
    with pytest.raises(MornError, match="frames: 3 against 5"):
        evaluate(run, features=extract("folder", root=videos, encoder=resnet, frames=5).store)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("run.json", "{", "missing or damaged"),
        ("run.json", '{"format_version": 99}', "Upgrade"),
        ("best.safetensors", "junk", "missing or damaged"),
    ],
)
def test_a_damaged_run_is_named(store, file, content, message):
    run = train(store, **QUICK | {"episodes": 0}).run
    (run / file).write_text(content)
    with pytest.raises(MornError, match=message):
        evaluate(run)


def test_streaming_and_bounded_embeddings_change_no_result(store, monkeypatch):
    held = train(store, preset="strm-m", **QUICK)
    monkeypatch.setattr(feature_source, "free_bytes", lambda device: 0)
    monkeypatch.setattr(logits, "EMBEDDINGS_BYTES", 40_000)
    streamed = train(store, preset="strm-m", **QUICK)
    torch.testing.assert_close(weights(streamed.run), weights(held.run))
    assert streamed.test.details.hits == held.test.details.hits
    assert streamed.test.pride == pytest.approx(held.test.pride, abs=1e-3)


def test_settings_override_the_file_which_overrides_the_preset():
    Path("own.toml").write_text("\ufeffLR = 0.5\r\nlambda = 0.1\r\nval-episodes = 7\r\n", encoding="utf-8")
    config, head = resolve(gather_settings("trx-mp", "own.toml", {"lambda": 0.3}))
    assert (config.pride_loss, config.lr, config.val_episodes, head.text_share) == (True, 0.5, 7, 0.3)
    assert all(resolve(gather_settings(name, None, {}))[0].head for name in PRESETS)


RIGHT = {
    "way": st.integers(2, 20),
    "lr": st.floats(1e-6, 1),
    "tuples": st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple),
    "lambda": st.floats(0, 1),
    "mpe": st.sampled_from(["average", "attention"]),
}
WRONG = {"way": 1, "lr": float("nan"), "tuples": [0], "lambda": 1.5, "mpe": "sum", "head": "mron", "typo": 1}


@given(values=st.fixed_dictionaries({}, optional=RIGHT), wrong=st.sampled_from(sorted(WRONG)))
def test_right_settings_are_kept_and_a_wrong_one_is_named(values, wrong):
    config, head = resolve(values)
    assert values.items() <= (config.model_dump() | head.model_dump()).items()
    assert resolve(config.model_dump() | json.loads(head.model_dump_json())) == (config, head)
    with pytest.raises(MornError, match=wrong):
        resolve(values | {wrong: WRONG[wrong]})


def test_lambda_is_a_keyword_too(store):
    runs = [train(store, **QUICK | given).run for given in ({"lambda_": 0.3}, {"settings": {"lambda": 0.3}})]
    assert [open_run(run).info.head_settings["lambda"] for run in runs] == [0.3, 0.3]


@pytest.mark.parametrize("scale", [0.25, 4])
def test_the_fitted_temperature_undoes_a_scale_of_the_logits(store, monkeypatch, scale):
    untrained = QUICK | {"head": "trx", "episodes": 0, "val_episodes": 200, "test_episodes": 200}
    plain = train(store, **untrained)
    monkeypatch.setattr(Trx, "START_SCALE", scale * Trx.START_SCALE)
    scaled = train(store, **untrained)
    assert open_run(scaled.run).temperature == pytest.approx(scale * open_run(plain.run).temperature)
    assert scaled.test.calibration_error == pytest.approx(plain.test.calibration_error, abs=1e-4)


def test_the_pride_loss_is_infonce_and_its_weight_does_not_collapse():
    loss, prototypes, classes = PrideLoss(3, 1, 3), torch.eye(3)[:, None], torch.arange(3)
    assert loss(prototypes, classes) == 0
    loss.update()
    wrong = float(torch.tensor([0, 10.0, 0]).logsumexp(0))
    assert loss(prototypes, classes.roll(1)).item() == pytest.approx(0.5 * wrong + 0.6931, abs=1e-3)
    optimizer = torch.optim.Adam(loss.parameters(), 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        loss(prototypes, classes.roll(1)).backward()
        optimizer.step()
    assert loss.weight_logit.sigmoid().item() == pytest.approx(1 / wrong, rel=0.05)


def test_resuming_never_loses_trained_weights_or_a_result(store):
    run = train(store, **QUICK | {"val_episodes": 0}).run
    before = {file.name: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    with pytest.raises(MornError, match="has trained 24 episodes already"):
        train(out=run, resume=True, episodes=8)
    assert {file.name: file.read_bytes() for file in run.rglob("*") if file.is_file()} == before
    train(out=run, resume=True, test_episodes=0)
    (run / "last.safetensors").unlink()
    with pytest.raises(MornError, match=r"no last\.safetensors.*init="):
        train(out=run, resume=True)
    assert all((run / name).read_bytes() == before[name] for name in ("best.safetensors", "test.json"))


def test_exactly_the_episodes_asked_for_are_trained(store, monkeypatch):
    inputs, seen = Trainer._inputs, []
    monkeypatch.setattr(
        Trainer,
        "_inputs",
        lambda self, part, rng: (seen.extend(part.template), inputs(self, part, rng))[1],
    )
    run = train(store, **QUICK | {"episodes": 50, "batch": 16}).run
    assert len(seen) == open_run(run).metrics().history[-1].episode == 50
    train(out=run, resume=True, episodes=70)
    assert len(seen) == len(set(seen)) == open_run(run).metrics().history[-1].episode == 70


def test_a_run_refuses_an_unrelated_import_unless_both_have_one_name(store):
    other = making.store_of("other.zarr", making.synthetic_arrays(seed=1))
    with pytest.raises(MornError, match="other features"):
        evaluate(train(store, **QUICK).run, features=other)
    for name, file in (("a.zarr", store), ("b.zarr", other)):
        import_features(file.with_suffix(".npz"), name, name="my model")
    assert evaluate(train("a.zarr", **QUICK).run, features="b.zarr", episodes=20).accuracy > 20


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux lists its mapped files so")
def test_loaded_weights_leave_no_file_mapped(store):
    """Windows cannot replace such a file."""
    run = open_run(train(store, **QUICK).run)
    assert run.best[0] and str(run.path.absolute()) not in Path("/proc/self/maps").read_text()
