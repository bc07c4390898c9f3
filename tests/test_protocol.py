"""The rules that keep a few-shot figure honest, for every registered head."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from morn.heads import evaluate, train
from morn.heads.data.sampler import Shape, sample_episodes
from morn.heads.data.split import select_split
from morn.heads.evaluation.pride import PrideMeter
from morn.heads.models.base import is_trainable
from morn.heads.models.scoring import score_episodes
from morn.heads.results.intervals import Tally, calibration_error
from morn.pipeline import MornError, open_store
from reference import making
from tests.episodes import VARIANTS, random_clips, random_episode, random_head

every_variant = pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)


def same(one, other):
    torch.testing.assert_close(one, other, rtol=1e-4, atol=1e-4 * float(other.abs().max()))


@every_variant
@torch.no_grad()
def test_a_query_is_scored_alone_and_classes_have_no_order(name, settings):
    head = random_head(name, settings)
    episode = random_episode(head, random_clips(15))
    logits = score_episodes(head, episode)
    assert logits.std(-1).min() > 0
    for kept in ([2, 0, 3, 1], [1]):
        same(score_episodes(head, replace(episode, query=episode.query[:, kept])), logits[:, kept])
    same(score_episodes(head, episode.part(slice(1, 2))), logits[1:])
    order = [2, 0, 1]
    same(
        score_episodes(head, replace(episode, support=episode.support[:, order], classes=episode.classes[:, order])),
        logits[..., order],
    )


@every_variant
@torch.no_grad()
def test_a_place_without_a_clip_counts_for_nothing(name, settings):
    head = random_head(name, settings)
    episode = random_episode(head, random_clips(15), shot=3)
    present = torch.tensor([True, True, False]).expand(3, 3)
    same(
        score_episodes(head, replace(episode, present=present)),
        score_episodes(head, replace(episode, support=episode.support[..., :2])),
    )


@pytest.fixture(scope="module")
def other_test_clips(tmp_path_factory):
    arrays, others = making.synthetic_arrays(), making.synthetic_arrays(seed=1)
    for name in ("frames", "patches", "audio"):
        arrays[name][arrays["split"] == "test"] = others[name][arrays["split"] == "test"]
    arrays["text"][-5:] = others["text"][-5:]
    return making.store_of(tmp_path_factory.mktemp("other") / "other.zarr", arrays)


@pytest.mark.parametrize(("name", "settings"), [v for v in VARIANTS if is_trainable(random_head(*v))], ids=str)
def test_test_clips_reach_no_weight(name, settings, store, other_test_clips):
    quick = {"episodes": 8, "val_episodes": 10, "test_episodes": 20, "val_every": 4, "shot": 2}
    quick |= {"gan_steps": 3} if name == "have-net" else {}
    one, other = (train(path, head=name, **quick, **settings) for path in (store, other_test_clips))
    for file in ("best.safetensors", "last.safetensors"):
        torch.testing.assert_close(load_file(one.run / file), load_file(other.run / file), rtol=0, atol=0)
    assert one.test.details.hits != other.test.details.hits


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    arrays = making.synthetic_arrays(clips=12, patches=False)
    arrays["groups"] = np.tile(np.repeat(list("abcd"), 3), 16)
    store = open_store(making.store_of(tmp_path_factory.mktemp("grouped") / "grouped.h5", arrays))
    return select_split(store, "all", ["frames"], 1)


@given(
    way=st.integers(2, 16),
    shot=st.integers(1, 6),
    query=st.integers(1, 5),
    seed=st.integers(0, 99),
    apart=st.booleans(),
)
def test_episodes_are_well_formed(grouped, way, shot, query, seed, apart):
    sampled = sample_episodes(grouped, Shape(way, shot, query), 20, (seed,), apart)
    assert (sampled.support // 12 == sampled.classes[..., None]).all()
    assert (sampled.query // 12 == np.take_along_axis(sampled.classes, sampled.labels, 1)).all()
    for support, queries, labels in zip(sampled.support, sampled.query, sampled.labels, strict=True):
        assert len({*support.ravel(), *queries}) == way * (shot + query)
        assert not apart or (grouped.groups[support[labels]] != grouped.groups[queries][:, None]).all()


def test_every_clip_is_as_likely_a_query(grouped):
    for apart in (False, True):
        counts = np.bincount(sample_episodes(grouped, Shape(16, 3), 3000, (0,), apart).query.ravel())
        assert np.abs(counts / counts.mean() - 1).max() < 0.25


def test_the_training_seed_does_not_change_the_test_episodes(store):
    quick = {"head": "trx", "episodes": 4, "val_episodes": 0, "test_episodes": 50}
    one, other = train(store, seed=1, **quick).test, train(store, seed=2, **quick).test
    assert one.pairs_with(other) and one.baselines == other.baselines
    assert one.baselines["proto"] == evaluate(head="proto", features=store, episodes=50).accuracy
    assert not one.pairs_with(evaluate(head="proto", features=store, episodes=50, seed=1))


def test_a_class_that_training_saw_is_never_reported_as_novel(store):
    run = train(store, head="trx", episodes=4, val_episodes=10, test_episodes=0).run
    arrays = making.synthetic_arrays()
    arrays["split"][arrays["labels"] == "action 00"] = "test"
    result = evaluate(run, features=making.store_of("moved.zarr", arrays), episodes=100)
    assert "action 00" not in result.per_class and result.coverage < 100
    assert "Not a novel-class figure" in evaluate(run, split="all", episodes=50).caveats[-1]


def test_an_episode_that_cannot_be_filled_is_refused_with_the_numbers(store):
    with pytest.raises(MornError, match="'action 11' has 8"):
        evaluate(head="proto", features=store, shot=8)
    with pytest.raises(MornError, match=r"has 5\. Use --way 5"):
        evaluate(head="proto", features=store, way=6)


def test_pride_in_closed_form():
    # Class 0's two prototypes lie at +-60 degrees and class 1's at 90, so the real ones lie at 0 and 90.
    angles, meter = torch.tensor([60.0, -60.0, 90.0]).deg2rad(), PrideMeter(3)
    meter.add(torch.stack([angles.cos(), angles.sin()], -1)[:, None], torch.tensor([0, 0, 1]), torch.ones(3))
    overall, by_class = meter.result()
    assert overall == pytest.approx(200 / 3, abs=1e-3)
    assert by_class == [pytest.approx(50, abs=1e-3), pytest.approx(100, abs=1e-3), None]


def test_the_interval_over_clips_does_not_shrink_with_more_episodes():
    right = np.arange(100) < 80
    for repeats in (1, 50):
        assert Tally.of(np.tile(right, repeats), np.tile(np.arange(100), repeats)).ci95() == pytest.approx(7.8, abs=0.7)


def test_calibration_error():
    assert calibration_error(np.full(10, 0.9), np.arange(10) < 6) == pytest.approx(0.3)
