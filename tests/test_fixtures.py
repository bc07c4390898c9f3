"""What released versions wrote must open, whole, in this one.

Commit 3f84eb0 wrote the fixtures of format 1, and commit 2d74c60 those of format 2.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from morn.heads import FewShotClassifier, evaluate, report, train
from morn.heads.models.trx import Trx
from morn.heads.runs.folder import open_run
from morn.pipeline import MornError, extract, open_store
from morn.pipeline.encoders.frames import FrameEncoder
from morn.pipeline.features.names import EncoderName
from morn.pipeline.store.maintenance import list_clips, verify
from reference import making
from tests.test_training import weights

FIXTURES = Path(__file__).parent / "fixtures"
either_store = pytest.mark.parametrize("path", ["store.zarr", "store.h5"])


def unpack(name):
    shutil.copytree(FIXTURES / name, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def example_encoder(portable_encoder, monkeypatch):
    """Makes the encoder available that the fixtures know as /example/encoder."""
    parse = EncoderName.parse
    monkeypatch.setattr(EncoderName, "parse", lambda text: parse(text.replace("/example/encoder", portable_encoder)))


@pytest.fixture
def with_clips(example_encoder):
    return unpack("format-1-clips")


@pytest.fixture
def format_2(example_encoder):
    return unpack("format-2")


@either_store
def test_a_store_opens_whole(path):
    expected, store = unpack("format-1"), open_store(path)
    assert verify(path)["ok"]
    assert all(row.items() >= old.items() for row, old in zip(list_clips(path), expected["clips"], strict=True))
    for name, total in expected["sums"].items():
        data = store.text() if name == "text" else store.read(name, np.flatnonzero(store.has(name)))
        assert data.sum(dtype=float) == pytest.approx(total)


@pytest.mark.parametrize("name", ["format-1", "format-1-clips"])
def test_a_run_evaluates_reports_and_resumes(name):
    expected = unpack(name)
    saved, again = report("run").runs[0].test, evaluate("run", features="store.h5", episodes=50, pride=True)
    assert again.pairs_with(saved)
    for result in (saved, again):
        assert (result.accuracy, result.pride_centred or result.pride) == pytest.approx(
            (expected["accuracy"], expected["pride"]), abs=0.01
        )
    assert train("store.h5", out="run", resume=True, episodes=12).test.episodes == 50
    steps = torch.stack([tensor for name, tensor in weights("run").items() if name.endswith(".step")])
    assert (steps == 3).all()  # the optimiser went on from the two steps that it had taken


@pytest.mark.parametrize("name", ["instant", "trained"])
def test_a_saved_classifier_gives_the_same_probabilities(with_clips, name):
    with FewShotClassifier.load(f"{name}.safetensors") as classifier:
        classifier.save("again.safetensors")
    for file in (f"{name}.safetensors", "again.safetensors"):
        with FewShotClassifier.load(file) as classifier:
            assert classifier.classes == ["class4", "class5", "dancing"]
            assert classifier.predict_proba("clips/val") == pytest.approx(
                np.array(with_clips["scores"][name]), abs=5e-3
            )


@either_store
def test_a_store_takes_a_new_kind_without_recomputing_its_frames(with_clips, path, audio_encoder, monkeypatch):
    with open_store(path) as store:
        before = store.read("frames", range(12)), store.text(), store.frame_index()
    monkeypatch.setattr(FrameEncoder, "encode", None)
    making.write_sound(Path("clips/test/class4/0.wav"))
    extract("folder", root="clips", out=path, encoder="/example/encoder", frames=3, audio_encoder=audio_encoder)
    with open_store(path) as store:
        assert json.loads(store.group.root.attrs["manifest"])["format_version"] == 2
        assert store.has("audio").sum() == 1 and verify(path)["ok"]
        np.testing.assert_equal((store.read("frames", range(12)), store.text(), store.frame_index()), before)


def test_an_update_that_the_released_version_left_staged_is_finished(with_clips):
    Path("store.zarr").rename("store.h5.staging")
    assert open_store("store.h5").manifest.kinds == ["frames"]  # the file itself has patches too
    extract("folder", root="clips", out="store.h5", encoder="/example/encoder", frames=3)
    assert verify("store.h5")["ok"] and not Path("store.h5.staging").exists()


@either_store
def test_format_2_store_is_continued_with_its_own_flow(format_2, path):
    shutil.copy("clips/test/class4/0.mp4", "clips/test/class4/copy.mp4")
    assert extract("folder", root="clips", out=path, encoder="/example/encoder", frames=3).extracted == 1
    with open_store(path) as store:
        rows = [store.catalog.clips.path.index(f"test/class4/{name}.mp4") for name in ("0", "copy")]
        np.testing.assert_allclose(*store.read("flow", rows), atol=2e-3)
        np.testing.assert_allclose(*store.read("frames", rows), atol=2e-3)
    with pytest.raises(MornError, match=r"flow encoder: dis .* against dis-lk"):
        extract(
            "folder", root="clips", out=path, encoder="/example/encoder", frames=3, kinds={"flow": {"model": "dis-lk"}}
        )


def test_format_2_run_takes_only_the_flow_that_it_was_trained_on(format_2):
    options = {"dataset": "folder", "root": "clips", "encoder": "/example/encoder", "frames": 3, "precision": "float32"}
    with pytest.raises(MornError, match=r"--set flow\.model=dis\."):
        evaluate("default", features=extract(**options, out="new.zarr").store)
    store = extract(**options, out="dis.zarr", kinds={"flow": {"model": "dis"}}).store
    assert evaluate("default", features=store, episodes=50).accuracy == format_2["runs"]["default"]["accuracy"]


@pytest.mark.parametrize("name", ["default", "narrow", "tuned"])
def test_format_2_run_keeps_its_width_and_resumes(format_2, name, monkeypatch):
    monkeypatch.setattr(Trx, "DEFAULT_WIDTH", 4)  # below the fixtures' dim, as the real default is below RN50's
    result = evaluate(name, features="store.h5", root="clips", episodes=50, pride=True)
    assert {"accuracy": result.accuracy, "pride": result.pride} == pytest.approx(format_2["runs"][name], abs=0.05)

    train("store.h5", out=name, root="clips", resume=True, episodes=6)
    resumed = open_run(name)
    assert resumed.episodes_trained() == 6
    assert resumed.info.config.cached_views == 0


def test_new_run_starts_from_a_format_2_run(format_2):
    settings = {"head": "morn", "width": 8, "tuples": 2, "way": 3, "shot": 1, "val_episodes": 0, "test_episodes": 50}
    result = train("store.zarr", init="narrow", episodes=0, **settings).test
    assert result.accuracy == format_2["runs"]["narrow"]["accuracy"]


@pytest.mark.parametrize("name", ["instant", "trained"])
def test_format_2_classifier_gives_the_same_probabilities(format_2, name):
    with FewShotClassifier.load(f"{name}.safetensors") as classifier:
        classifier.save("again.safetensors")
    for file in (f"{name}.safetensors", "again.safetensors"):
        with FewShotClassifier.load(file) as classifier:
            clip_scores = classifier.predict_proba("clips/train")
            window_scores = [list(window.scores.values()) for window in classifier.label("long.mp4", window=1.0)]
        # torch's resize differs from Pillow's by one level in a few pixels, which a random encoder magnifies.
        np.testing.assert_allclose(clip_scores, format_2["scores"][name], atol=0.02)
        np.testing.assert_allclose(window_scores, format_2["window_scores"][name], atol=0.02)
