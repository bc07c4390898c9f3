from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from morn.heads import evaluate, report, train
from morn.heads.data.split import select_split
from morn.heads.evaluation.hallucination import study
from morn.heads.runs.folder import open_run
from morn.pipeline import MornError, extract, open_store
from morn.pipeline.store.maintenance import list_clips
from morn.pipeline.store.reader import Store
from reference import making

QUICK = {"episodes": 40, "val_episodes": 0, "test_episodes": 0, "gan_steps": 5}


@pytest.fixture(scope="module")
def paired(tmp_path_factory):
    arrays = making.synthetic_arrays(classes=(20, 0, 5), clips=30, noise=0.7, patches=False)
    return making.store_of(tmp_path_factory.mktemp("paired") / "paired.zarr", arrays)


@pytest.mark.parametrize("seed", range(5))
def test_the_generators_recover_a_shared_cause_on_unseen_classes(paired, seed):
    run = train(paired, head="have-net", seed=seed, **QUICK | {"gan_steps": 200}).run
    found = study(open_run(run).load_head(), select_split(open_store(paired), "test", ["frames", "audio"], 2), 5)
    for name, real in found.real.items():
        assert np.square(found.made[name] - real).mean() < 0.4 * np.square(real).mean()
    assert all(shift.closer > 5 for shift in found.shifts if shift.shot == 5)


@pytest.mark.parametrize("head", ["protonet", "matching", "relation", "maml"])
def test_a_classifier_of_real_visual_features_works_on_hallucinated_ones(paired, head):
    run = train(paired, head=head, hallucinator="gan", **QUICK | {"episodes": 200, "lr": 1e-3}).run
    assert evaluate(run, modality="audio", episodes=100).accuracy > 80


@pytest.mark.parametrize(
    ("modality", "read"), [("audio", {"audio"}), ("visual", {"frames"}), ("both", {"frames", "audio"})]
)
def test_the_missing_modality_is_never_read(paired, monkeypatch, modality, read):
    run, raw, names = train(paired, head="have-net", **QUICK).run, Store._raw, set()
    monkeypatch.setattr(Store, "_raw", lambda self, name, *rest: (names.add(name), raw(self, name, *rest))[1])
    assert evaluate(run, modality=modality, episodes=50).accuracy > 80
    assert names == read | {"done", "concealed"}


def test_a_visual_head_refuses_sound_alone(paired):
    with pytest.raises(MornError, match="have-net"):
        evaluate(head="proto", features=paired, modality="audio")


def test_the_report_measures_the_shift_of_prototypes(store):
    result = report(train(store, head="have-net", **QUICK | {"test_episodes": 20}).run)
    assert len(result.summary()["runs"][0]["prototype_shift"]) == 4
    assert result.path.read_text().count("t-SNE of") == 4  # two captions, each also an image's alt text


def test_advance(encoder, audio_encoder, caplog):
    for label in ("airport", "train station"):
        Path("data/vision", label).mkdir(parents=True)
        for number in range(2):
            Image.fromarray(making.pictures(1, number)[0]).save(f"data/vision/{label}/{number}.jpg")
            making.write_sound(Path(f"data/sound/{label}/{number}.wav"), 300 + 100 * number, rate=22050)
    Path("data/sound/airport/1.wav").rename("data/sound/airport/lonely.wav")
    rows = list_clips(extract("advance", root="data", encoder=encoder, audio_encoder=audio_encoder).store)
    assert "1.jpg" in caplog.text and "lonely.wav" in caplog.text
    assert [(r["split"], r["has_frames"], r["has_audio"]) for r in rows] == [
        ("train", True, True),
        ("train", True, False),
        ("train", False, True),
        *[("test", True, True)] * 2,
    ]


def test_audiosetzsl(encoder, audio_encoder):
    for part, label, name, frames in (("trn", "dog", "aaaaaaaaaaa", 12), ("tst", "church-bell", "b-b_bbbbbbb", 60)):
        Path("data/youtube-id", part).mkdir(parents=True)
        Path(f"data/youtube-id/{part}/{label}.txt").write_text(f"0, {name}, 3.0, 4.0, x\n1, {label:_<11}, 0, 1, x\n")
        making.write_video(Path(f"data/videos/{name}.mp4"), making.pictures(frames), tone=440)
    result = extract("audiosetzsl", root="data", encoder=encoder, audio_encoder=audio_encoder)
    rows = sorted((r["class"], r["split"], r["frame_index"][0], r["has_audio"]) for r in list_clips(result.store))
    assert rows == [("church-bell", "test", 30, True), ("dog", "train", 0, True)] and len(result.missing) == 2


def test_prediction_takes_silent_clips_and_bare_sounds(cli, encoder, audio_encoder):
    torch.manual_seed(0)
    lines = ["path,audio,label,split"]
    for label in range(2):
        making.class_folders(Path("data"), classes=1, clips=4, first=label)
        for clip in range(4):
            making.write_sound(Path(f"data/class{label}/{clip}.flac"), 200 + 3000 * label + 10 * clip)
            lines.append(f"data/class{label}/{clip}.mp4,data/class{label}/{clip}.flac,class{label},train")
    Path("list.csv").write_text("\n".join(lines))
    store = extract("csv", root="list.csv", encoder=encoder, audio_encoder=audio_encoder).store
    run = train(store, head="have-net", way=2, shot=2, **QUICK).run
    making.class_folders(Path("silent"), classes=2, clips=1, seed=1)
    sounds = [making.write_sound(Path(f"{tone}.wav"), tone) for tone in (215, 3215)]
    rows = cli.json("morn-predict", "--run", run, "--support", "data", "silent", *sounds)
    assert [row["label"] for row in rows] == ["class0", "class1"] * 2


def test_with_no_validation_classes_it_does_not_overfit_and_shows_its_control():
    """Classes share nothing here, so all that episodes can teach is the training classes themselves."""
    store = making.store_of("few.zarr", making.synthetic_arrays(classes=(8, 0, 5), clips=12, patches=False))
    asked = {"head": "have-net", "gan_steps": 5, "modality": "visual", "val_episodes": 200, "test_episodes": 300}
    start, default = (train(store, **asked, **own).test for own in ({"episodes": 0}, {}))
    overfitted = train(store, **asked, without_val="train", episodes=800, lr=3e-3).test
    assert default.accuracy > start.accuracy - 1.5 > overfitted.accuracy
    assert "no hallucination" in default.baselines
