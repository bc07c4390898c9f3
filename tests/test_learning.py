"""What training learns from base classes, and a researcher's tools around it."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboardX.proto.event_pb2 import Event

from morn.heads import Head, Output, ablate, evaluate, train
from morn.heads.runs import own_heads
from morn.heads.runs.folder import open_run
from morn.pipeline import MornError
from reference import making

OWN_HEAD = """
import torch
from morn.heads import Head, Output

class Mine(Head):
    def __init__(self, settings, dims):
        super().__init__(settings, dims)
        self.scale = torch.nn.Parameter(torch.tensor(1.0))

    def embed(self, clips):
        return {"mean": clips.frames.mean(1)}

    def forward(self, episode):
        return Output(-self.scale * torch.cdist(episode.of_query("mean"), episode.class_means("mean")))
"""
QUICK = {"shot": 1, "episodes": 8, "val_episodes": 20, "test_episodes": 100}


def test_morn_plus_learns_which_channels_are_noise():
    arrays = making.synthetic_arrays(classes=(10, 0, 5), clips=12, noise=0.7, patches=False)
    arrays["frames"][..., :3] += 8 * np.random.default_rng(0).normal(size=(180, 1, 3))
    store = making.store_of("noisy.zarr", arrays)
    plus = train(store, shot=1, test_episodes=400).test
    assert plus.accuracy > evaluate(head="instant", features=store, shot=1, episodes=400).accuracy + 10


def test_a_result_says_when_validation_kept_the_start(store):
    idle = train(store, head="trx", lr=1e-30, scalar_lr=0, **QUICK).test
    assert idle.kept_untrained and "untrained weights" in idle.caveats[0]
    assert not train(store, head="trx", **QUICK | {"val_episodes": 0}).test.kept_untrained


def test_text_still_counts_where_the_width_is_below_dim(store):
    result = train(store, head="morn", width=8, **QUICK | {"episodes": 0}).test
    assert result.pride > result.pride_visual + 3


def test_pride_is_of_features_that_are_not_centred():
    """CLIP's features share a large mean, under which no two classes' cosines differ by much."""
    arrays = making.synthetic_arrays(patches=False)
    arrays["frames"] += 5
    store = making.store_of("offset.zarr", arrays)
    trx = train(store, head="trx", **QUICK | {"episodes": 0}).test
    assert trx.pride == pytest.approx(
        evaluate(head="proto", features=store, shot=1, episodes=100, pride=True).pride, rel=0.2
    )
    assert trx.pride_centred > 5 * trx.pride > 0


def test_a_head_in_a_file_runs_only_once_its_user_has_named_it(cli, store, monkeypatch):
    Path("mine.py").write_text(OWN_HEAD)
    trained = cli.json("morn-train", "--features", store, "--head=mine.py:Mine", "--episodes=8", "--test-episodes=100")
    monkeypatch.setattr(own_heads, "_loaded", {})
    assert evaluate(trained["run"], episodes=100).accuracy == trained["test"]["accuracy"] > 50
    monkeypatch.setattr(own_heads, "_loaded", {})
    monkeypatch.setenv("MORN_CACHE", "another-user")
    with pytest.raises(MornError, match="If you trust it"):
        evaluate(trained["run"])
    assert evaluate(trained["run"], head="mine.py:Mine", episodes=100).head == "Mine"


def test_a_class_is_a_head(store):
    class Nearest(Head):
        def embed(self, clips):
            return {"mean": clips.frames.mean(1)}

        def forward(self, episode):
            return Output(-torch.cdist(episode.of_query("mean"), episode.class_means("mean")))

    assert evaluate(head=Nearest, features=store, episodes=100).accuracy > 50


def test_curves_are_the_runs_metrics(store):
    run = train(store, head="trx", **QUICK).run
    train(resume=True, out=run, episodes=16, patience=0)
    (file,) = run.glob("*/events.out.tfevents.*")
    records, points = file.read_bytes(), []
    while records:  # a length and its checksum, then the data and its checksum
        length = int.from_bytes(records[:8], "little")
        event, records = Event.FromString(records[12 : 12 + length]), records[16 + length :]
        points += [(event.step, own.simple_value) for own in event.summary.value if own.tag == "accuracy/val"]
    assert points == [(p.episode, pytest.approx(p.val_accuracy)) for p in open_run(run).metrics().history]


def test_import_takes_one_vector_a_clip_and_no_split():
    arrays = making.synthetic_arrays(patches=False)
    store = making.store_of("plain.zarr", {"frames": arrays["frames"].mean(1), "labels": arrays["labels"]})
    assert evaluate(head="instant", features=store, split="all", episodes=100).accuracy > 50


def test_a_table_of_methods_by_data_set_compiles(store):
    other = making.store_of("50% & more_#1.zarr", making.synthetic_arrays(seed=1, patches=False))
    ablate(
        [store, other],
        tables=["methods"],
        episodes=0,
        test_episodes=20,
        settings={"val_episodes": 0, "learned_cues": False},
    )
    table = Path("ablations/methods.table.tex").read_text()
    assert table.count("-shot") >= 4 and "caption" in table
    if not shutil.which("pdflatex"):
        pytest.skip("LaTeX is not installed")
    body = table + Path("ablations/methods.tex").read_text()
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], check=True, capture_output=True)


@pytest.mark.parametrize("head", ["trx", "morn", "morn-strm"])
def test_untrained_narrow_head_scores_like_the_full_width_one(store, head):
    """The features' first channels would lose over ten points."""
    settings = {"head": head, "episodes": 0, "val_episodes": 0, "test_episodes": 1000, "shot": 2}
    full = train(store, **settings).test
    narrow = train(store, width=4, **settings).test
    first_channels = train(store, width=4, principal_axes=False, **settings).test
    assert narrow.accuracy == pytest.approx(full.accuracy, abs=1.5)
    assert first_channels.accuracy < full.accuracy - 10
