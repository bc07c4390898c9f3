"""The slot algebra against the literal equations."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, normalize, one_hot

from morn.heads import evaluate, train
from morn.heads.models.episode import Episode, Prompts
from morn.heads.models.layers import cues, pairs
from morn.heads.models.scoring import score_episodes
from morn.heads.models.trx import MAX_BUILT_WIDTH
from morn.pipeline import matmul
from reference import literal
from tests.episodes import MORN_CHOICES, random_clips, random_episode, random_head


def close(ours, theirs, scale=None):
    scale = theirs.abs().max() if scale is None else scale
    assert (ours - theirs).abs().max() <= 1e-4 * scale


def check_against_literal(head, features, episode):
    inputs = features.arrays[head.needs[0]]
    text = episode.text(drawn=True)
    slow = [
        literal.episode(head, inputs[s], inputs[q], t)
        for s, q, t in zip(episode.support, episode.query, text, strict=True)
    ]
    logits, prototypes = (torch.stack(part) for part in zip(*slow, strict=True))
    output = head(episode)
    close(output.logits, logits)
    close(score_episodes(head, episode), logits)
    ways = torch.randint(logits.shape[-1], episode.query.shape)
    close(output.prototypes(ways).fused, (prototypes * one_hot(ways, logits.shape[-1])[..., None, None]).sum(2))
    trained, mix = [p for p in head.parameters() if p.requires_grad], torch.randn_like(logits)
    ours, theirs = (
        torch.autograd.grad((x * mix).sum(), trained, materialize_grads=True) for x in (output.logits, logits)
    )
    scale = max(gradient.abs().max() for gradient in theirs)
    for one, other in zip(ours, theirs, strict=True):
        close(one, other, max(other.abs().max(), 0.1 * scale))  # some are zero but for rounding


@given(
    name=st.sampled_from(["trx", "morn", "strm", "morn-strm"]),
    recipe=st.sampled_from(["frozen", "literal"]),
    way=st.integers(2, 5),
    shot=st.integers(1, 4),
    frames=st.integers(4, 8),
    sizes=st.sets(st.integers(1, 4), min_size=1, max_size=3),
    width=st.sampled_from([8, 24, MAX_BUILT_WIDTH + 8]),
)
def test_any_shape_matches_the_literal_head(name, recipe, way, shot, frames, sizes, width):
    head = random_head(name, {"recipe": recipe, "tuples": sorted(sizes), "width": width}, frames)
    features = random_clips(5 * way, frames)
    check_against_literal(head, features, random_episode(head, features, way, shot))


@pytest.mark.parametrize("recipe", ["frozen", "literal"])
@pytest.mark.parametrize("name", ["morn", "morn-strm"])
@pytest.mark.parametrize("settings", MORN_CHOICES, ids=str)
def test_every_variant_matches_the_literal_head(name, recipe, settings):
    head, features = random_head(name, {"recipe": recipe, "width": 16} | settings), random_clips(12)
    check_against_literal(head, features, random_episode(head, features))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("trx", "morn", "morn-strm", "morn-plus", "instant", "otam")),
        *((name, {"width": MAX_BUILT_WIDTH + 8}) for name in ("trx", "morn")),
    ],
    ids=str,
)
@pytest.mark.parametrize(("streams", "mode"), [(1, torch.no_grad), (3, torch.inference_mode)])
def test_shared_work_changes_no_logit(name, settings, streams, mode, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: streams)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setitem(pairs.BLOCK, "cpu", 50)
    head, features = random_head(name, settings), random_clips(120)
    with mode():
        episode = random_episode(head, features, way=4, shot=3, queries=4, episodes=150)
        shared = head.precompute(episode)
        assert shared.known or len(shared.clips) > len(episode.clips)
        close(score_episodes(head, episode), head(episode).logits)


@given(
    rival=st.sampled_from(
        [
            ("otam", {}),
            ("otam", {"smoothing": 0.5}),
            ("clip-fsar", {"hidden": 8}),
            ("clip-fsar", {"hidden": 8, "beta": 0.3}),
        ]
    ),
    recipe=st.sampled_from(["frozen", "literal"]),
    way=st.integers(2, 4),
    shot=st.integers(1, 3),
    frames=st.integers(1, 8),
    episodes=st.sampled_from([1, 12]),
)
def test_the_rivals_match_their_literal_forms(rival, recipe, way, shot, frames, episodes):
    name, settings = rival
    head, features = random_head(name, settings | {"recipe": recipe}, frames), random_clips(5 * way, frames)
    episode, slow = (
        random_episode(head, features, way, shot, episodes=episodes),
        getattr(literal, name.replace("-", "_")),
    )
    parts = zip(episode.support, episode.query, episode.text(), strict=True)
    logits = torch.stack([slow(head, features.frames[s], features.frames[q], text) for s, q, text in parts])
    close(head(episode).logits, logits)
    close(score_episodes(head, episode), logits)


@pytest.mark.parametrize("name", ["trx", "morn-strm"])
def test_training_in_bfloat16_keeps_the_gradient_and_leaves_evaluation_exact(name, monkeypatch):
    head, features, found = random_head(name, {"dropout": 0}), random_clips(12), []
    episode = random_episode(head, features)
    for halved in (True, False):
        monkeypatch.setattr(matmul, "has_bfloat16", lambda _, halved=halved: halved)
        trained, tested = (head.train(mode)(replace(episode, clips=head.embed(features))) for mode in (True, False))
        parameters = [p for p in head.parameters() if p.requires_grad]
        loss = cross_entropy(trained.logits[0], torch.zeros_like(episode.query[0]))
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        found.append((torch.cat([gradient.flatten() for gradient in gradients]), tested.logits))
    (rounded, logits), (exact, exact_logits) = found
    assert torch.cosine_similarity(rounded, exact, 0) > 0.99 and not torch.equal(rounded, exact)
    assert torch.equal(logits, exact_logits)


@given(way=st.integers(2, 4), episodes=st.sampled_from([1, 40]), steps=st.sampled_from([(), (3,)]))
def test_products_with_prompts_are_the_same_from_a_table(way, episodes, steps):
    torch.manual_seed(0)
    vectors, prompts = torch.randn(20, *steps, 6), Prompts.of(torch.randn(7, 2, 6) + 3)
    classes, clips = torch.rand(episodes, 7).argsort()[:, :way], torch.randint(20, (episodes, 5))
    episode = Episode({"vectors": vectors}, classes[..., None], clips, classes, prompts)
    text = prompts.mean[classes] - prompts.mean[classes].mean(1, keepdim=True)
    text = normalize(text, dim=-1) * text.norm(dim=-1).mean(1)[:, None, None]
    close(episode.along_prompts("vectors", clips), torch.einsum("ec...d,ewd->ec...w", vectors[clips], text))


def test_linear_is_torchs_linear(monkeypatch):
    monkeypatch.setattr(matmul, "PREFERS_ONEDNN", True)
    torch.manual_seed(0)
    parts = [torch.randn(*shape, requires_grad=True) for shape in ((3, 70, 24), (10, 24), (10,))]
    theirs = torch.nn.functional.linear(*parts)
    monkeypatch.delattr(torch.nn.functional, "linear")  # so the product is the convolution, on any machine
    ours = matmul.linear(*parts)
    close(ours, theirs)
    for one, other in zip(*(torch.autograd.grad(x.square().sum(), parts) for x in (ours, theirs)), strict=True):
        close(one, other)


def test_ridge_scores_are_true_leave_one_out_predictions():
    torch.manual_seed(0)
    points, labels = torch.randn(9, 5), one_hot(torch.arange(7) % 3).float()
    kernel = (points @ points[:7].T)[None, None]
    ridge = cues.Ridge.fit(kernel[:, :, :7], labels, torch.tensor([0.3]))
    scores = torch.cat([ridge.left_out, ridge.scores(kernel[:, :, 7:])], 2)[0, 0]
    penalty = 0.3 * (points[:7].var(0, correction=0).sum() + 1e-3)
    for row in range(9):
        rest = [other for other in range(7) if other != row]
        x, y = points[rest] - points[rest].mean(0), labels[rest] - labels[rest].mean(0)
        weights = torch.linalg.solve(x.T @ x + penalty * torch.eye(5), x.T @ y)
        close(scores[row], (points[row] - points[rest].mean(0)) @ weights, 1)


def test_the_baselines_are_their_definitions():
    heads = {name: random_head(name, {}) for name in ("text", "proto", "proto-text")}
    features = random_clips(12)
    episode = random_episode(heads["proto"], features, episodes=1)
    mean, (text, proto, both) = (
        normalize(features.frames, dim=-1).mean(1),
        (h(episode).logits[0] for h in heads.values()),
    )
    query = mean[episode.query[0], None]
    close(proto, 100 * torch.cosine_similarity(query, mean[episode.support[0]].mean(1), -1))
    close(text, 100 * torch.cosine_similarity(query, normalize(episode.prompts.each, dim=-1).mean(1), -1))
    close(both, proto + 2 * text)


def test_morn_plus_starts_as_instant(store):
    plus = train(store, head="morn-plus", learned_cues=False, episodes=0, val_episodes=0, test_episodes=300).test
    instant = evaluate(head="instant", features=store, episodes=300)
    assert plus.details.hits == instant.details.hits and plus.accuracy < 100
    assert plus.calibration_error == pytest.approx(instant.calibration_error, abs=1e-5)


def test_maml_takes_plain_gradient_steps():
    head, features = random_head("maml", {}), random_clips(12)
    episode = random_episode(head, features, episodes=1)
    support, query = episode.of_support("vector")[0].flatten(0, 1), episode.of_query("vector")[0]
    first, last = head.first, torch.zeros(head.first.shape[1], 3, requires_grad=True)
    for _ in range(head.STEPS):
        loss = cross_entropy((support @ first).tanh() @ last, torch.arange(3).repeat_interleave(2))
        by_first, by_last = torch.autograd.grad(loss, (first, last))
        first, last = first - head.log_rate.exp() * by_first / head.width**0.5, last - head.log_rate.exp() * by_last
    close(head(episode).logits[0], (query @ first).tanh() @ last)


@pytest.mark.parametrize("settings", [{}, {"width": 8}, {"mpe": "feature"}], ids=str)
def test_shut_gate_skips_the_morn_branch_and_keeps_logits_and_prototypes(settings, monkeypatch):
    head = random_head("morn-plus", settings)
    head.gate.data.zero_()
    with torch.no_grad():
        episode = random_episode(head, random_clips(12))
        ways = torch.randint(3, episode.query.shape)
        expected = head(episode)
        with monkeypatch.context() as patch:
            patch.setattr(head.matcher, "match", lambda *_: pytest.fail("the MORN branch ran"))
            actual = head(head.precompute(episode))
        close(actual.logits, expected.logits)
        close(actual.prototypes(ways).fused, expected.prototypes(ways).fused)
        close(actual.prototypes(ways).visual, expected.prototypes(ways).visual)


@pytest.mark.parametrize("width", [8, MAX_BUILT_WIDTH + 8])
def test_scores_too_large_for_a_plain_exponential_match_the_literal_head(width):
    head, features = random_head("morn", {"width": width}), random_clips(12)
    for attention in head.matcher.attentions:
        attention.norm.weight.data *= 10
    with torch.no_grad():
        episode = random_episode(head, features, episodes=1)
        support, query = (features.frames[clips[0]] for clips in (episode.support, episode.query))
        close(head(episode).logits[0], literal.episode(head, support, query, episode.text(drawn=True)[0])[0])
