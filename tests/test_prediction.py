import csv
import io
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse.csgraph import connected_components

from morn.heads import FewShotClassifier, train
from morn.heads.models.episode import Features
from morn.heads.prediction import sources
from morn.heads.prediction.embedded import EmbeddedSupport
from morn.heads.prediction.support import Support
from morn.heads.prediction.windows import Windows
from morn.pipeline import MornError
from morn.pipeline.extraction.local import Extractor
from reference import making
from tests.episodes import random_head


@pytest.fixture(scope="module")
def fitted(videos, encoder, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, FewShotClassifier(encoder=encoder) as classifier:
        patch.setenv("MORN_CACHE", str(tmp_path_factory.mktemp("user-cache")))
        yield classifier.fit({"a": videos / "test/class6", "b": sorted((videos / "test/class7").iterdir())[:1]})


@pytest.fixture
def queries():
    return making.class_folders(Path("new"), classes=2, clips=2, first=6, seed=1)


def test_unequal_shots_and_a_saved_classifier(fitted, queries):
    odds = fitted.predict_proba(queries)
    assert fitted.predict(queries) == list("aabb") and odds.sum(1) == pytest.approx(1)
    assert fitted.predict_proba([queries / "class7/1.mp4"]) == pytest.approx(odds[3:], abs=1e-4)
    fitted.save("saved.safetensors")
    with FewShotClassifier.load("saved.safetensors") as loaded:
        assert loaded.classes == ["a", "b"] and loaded.predict_proba(queries) == pytest.approx(odds)


def test_paths_and_labels_fit_as_a_mapping_does(videos, encoder, queries):
    paths = sorted((videos / "test").glob("*/*"))
    with FewShotClassifier(encoder=encoder) as classifier:
        by_folder = classifier.fit(videos / "test", ["dancing"]).predict_proba(queries)
        classifier.fit(paths, np.array([path.parent.name for path in paths]), classes=["dancing"])
        assert (classifier.predict_proba(queries) == by_folder).all()
        with pytest.raises(MornError, match="12 examples needs a list of as many labels"):
            classifier.fit(paths, ["a", "b"])


def test_an_unreadable_clip_is_listed_or_raised(fitted, queries):
    Path("bad.mp4").touch()
    assert [(p.label, p.error) for p in fitted.label(["bad.mp4", queries / "class6/0.mp4"])] == [
        (None, "the file is empty"),
        ("a", None),
    ]
    with pytest.raises(MornError, match=r"bad\.mp4: the file is empty"):
        fitted.predict("bad.mp4")


def test_a_timeline(fitted):
    colours = [np.random.default_rng(label).integers(30, 220, 3) for label in (6, 7)]
    making.write_video(
        Path("long.mp4"), np.concatenate([making.pictures(n, colour=c) for n, c in zip((20, 13), colours, strict=True)])
    )
    assert [(p.start, p.end, p.label) for p in fitted.label("long.mp4", 1, 0)] == [
        (0, 1, "a"),
        (1, 2, "a"),
        (2, 3.3, "b"),
    ]
    doubt = min(max(p.scores.values()) for p in fitted.label("long.mp4", 1))
    assert [p.label for p in fitted.label("long.mp4", 1, doubt + 1e-6)].count(None) == 1


def test_the_support_is_cached_by_content(videos, encoder, monkeypatch):
    with FewShotClassifier(encoder=encoder) as classifier:
        before = classifier.fit(videos / "test").support.features.frames
        (prompts,) = Path("user-cache").glob("features/text-*/*.safetensors")
        prompts.write_bytes(prompts.read_bytes()[:-8] + bytes(8))
        text = classifier.support.text
        monkeypatch.delattr(Extractor, "run")
        classifier.fit(shutil.copytree(videos / "test", "copy"))
        assert torch.equal(classifier.support.features.frames, before) and torch.equal(classifier.support.text, text)


def test_the_command_in_each_format(cli, videos, encoder, queries):
    shutil.copytree(videos / "test", "support")
    Path("support/class6").rename("support/=1+1")
    given = ("--support", "support", "--encoder", encoder, queries)
    result = cli("morn-predict", *given, "--classes", 'Class7, "red, then blue"', "--csv")
    header, first, *_ = csv.reader(io.StringIO(result.stdout))
    assert header == ["path", "label", "p(=1+1)", "p(class7)", "p(class8)", "p(red, then blue)", "error"]
    assert (
        first[0] == "new/class6/0.mp4"
        and float(first[2]) > float(first[3])
        and "Leave-one-out accuracy: 100.0%" in result.stderr
    )
    assert cli("morn-predict", *given, "--csv").stdout.splitlines()[1].startswith("new/class6/0.mp4,'=1+1,")
    rows = cli.json("morn-predict", "--classes", "wave,jump", "--encoder", encoder, queries)
    assert len(rows) == 4 and all(row.keys() == {"path", "label", "scores"} for row in rows)
    assert "1.20" in cli("morn-predict", *given, "--window", 0.4).stdout


@pytest.mark.parametrize("head", ["morn-plus", "morn-strm"])
def test_a_run_brings_its_own_encoder(video_store, videos, queries, head):
    run = train(video_store, head=head, way=3, shot=1, episodes=4, val_episodes=10, test_episodes=0).run
    with FewShotClassifier(run) as classifier:
        odds = classifier.fit(videos / "test").predict_proba(queries)
        assert classifier.predict(videos / "test/class6") == ["class6"] * 4
        wider = classifier.fit(videos / "test", ["dancing"]).predict_proba(queries)
        assert wider.sum(1) == pytest.approx(1) and wider[:, :3] / wider[:, :3].sum(1, keepdims=True) == pytest.approx(
            odds, abs=1e-4
        )
    with pytest.raises(MornError, match="brings its own encoder"):
        FewShotClassifier(run, encoder="ViT-B-32")


def test_a_fixed_split_leaves_out_copies_of_the_support(cli, videos, encoder, queries):
    shutil.copy(videos / "test/class6/0.mp4", queries / "class6/copy.mp4")
    result = cli.json("morn-eval", "--support", videos / "test", "--test", queries, "--encoder", encoder)
    assert (result["accuracy"], result["coverage"], result["baselines"]["proto"]) == (100, 80, 100)
    refusal = cli.error("morn-eval", "--support", videos / "val", "--test", queries, "--encoder", encoder)
    assert "no support clips: class6" in refusal


def test_leave_one_out_names_the_confusion():
    head, rows = random_head("proto", {}), torch.tensor([0, 0, 0, 1, 1, 1, 0, 2])
    support = Support(
        ["a", "b", "c"],
        [3, 4, 1],
        Features({"frames": torch.eye(16)[rows, None].expand(-1, 4, -1)}),
        None,
        list(range(8)),
    )
    check = EmbeddedSupport(head, support, torch.device("cpu")).leave_one_out()
    assert (check.clips, check.confused) == (7, [("b", "a", 1)]) and check.accuracy == pytest.approx(600 / 7)


def test_instant_sees_the_order_of_frames():
    torch.manual_seed(0)
    forwards = (
        3 + torch.randn(20, 1, 16) + torch.linspace(-1, 1, 4)[:, None] * torch.randn(16) + 0.2 * torch.randn(20, 4, 16)
    )
    clips = Features({"frames": torch.cat([forwards[:10], forwards[10:].flip(1)])})
    support, accuracy = Support(["on", "back"], [10, 10], clips, torch.ones(2, 1, 16)), {}
    for without in ((), ("order",)):
        accuracy[without] = (
            EmbeddedSupport(random_head("instant", {"without": without}, motion={}), support, torch.device("cpu"))
            .leave_one_out()
            .accuracy
        )
    assert accuracy[()] >= 75 and accuracy["order",] <= 60


def moving_scene(seed, frames=40):
    """A camera that drifts slowly over a pattern."""
    pattern = np.random.default_rng(seed).integers(256, size=(6, 10, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
    return np.stack([pattern[:96, step // 2 :][:, :128] for step in range(frames)])


@pytest.mark.parametrize("how", ["copies", "cuts"])
def test_one_recording_does_not_vouch_for_itself(cli, encoder, how):
    def record(label, name, seed):
        for number, cut in enumerate(np.split(moving_scene(seed), 4)):
            making.write_video(
                Path(f"support/{label}/{name}{number}.mp4"), cut if how == "cuts" else moving_scene(seed)
            )

    record("wave", "a", 0), record("run", "a", 1)
    given = ("morn-predict", "--support=support", "--encoder", encoder)
    assert "No leave-one-out accuracy" in cli(*given).stderr
    record("wave", "b", 2), record("run", "b", 3)
    assert "on 16 support clips from 4 recordings" in cli(*given).stderr


def test_a_fixed_camera_does_not_make_one_recording(encoder):
    for label, clip in itertools.product(range(2), range(3)):
        frames = np.repeat(moving_scene(0, 1), 8, 0)
        frames[:, 40:60, 20 * (3 * label + clip) :][:, :, :12] = 0
        making.write_video(Path(f"support/{label}/{clip}.mp4"), frames)
    with FewShotClassifier(encoder=encoder) as classifier:
        assert classifier.fit("support").leave_one_out().sources == 6


def test_a_class_folder_of_images_is_read_alike_in_both_forms(encoder):
    for label, number in itertools.product("ab", range(3)):
        Path("stills", label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(making.pictures(1, [ord(label), number])[0]).save(f"stills/{label}/{number}.png")
    with FewShotClassifier(encoder=encoder) as classifier:
        assert classifier.fit("stills").support.sizes == [3, 3]
        assert classifier.fit({"a": "stills/a", "b": ["stills/b"]}).support.sizes == [3, 1]
        assert classifier.fit(classes=["सोना", "सीना", "C++", "C#", "c#"]).classes == ["सोना", "सीना", "C++", "C#"]
        assert classifier.fit(classes=["run", "Run.", "\uff52un", "walk"]).classes == ["run", "walk"]


def test_instant_takes_many_examples_after_the_threads_were_set():
    """In a process of its own, since the setting would outlive this test."""
    script = """
import torch
from morn.heads.models.scoring import score_episodes
from tests.episodes import random_clips, random_episode, random_head
torch.set_num_threads(2)
head = random_head("instant", {})
assert score_episodes(head, random_episode(head, random_clips(400), way=2, shot=100)).shape == (2, 4, 2)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])


@given(clips=st.integers(1, 30), seed=st.integers(0, 100))
def test_sources_are_the_connected_components(clips, seed):
    links = np.random.default_rng(seed).random((clips, clips)) < 0.7 / clips
    joined = links | links.T | np.eye(clips, dtype=bool)
    assert sources._components(joined) == connected_components(joined)[1].tolist()


@pytest.mark.parametrize(("seconds", "windows"), [(4.9, 2), (5, 3), (7, 4), (0.5, 1)])
def test_a_remainder_of_half_a_window_stands_alone(seconds, windows):
    assert len(Windows.consecutive(seconds, 2).ends) == windows
