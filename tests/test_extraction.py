"""What a store promises: only missing work is done, and nothing is mixed, lost or hidden."""

import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

from morn.heads import evaluate
from morn.heads.data.split import select_split
from morn.pipeline import MornError, extract, open_store
from morn.pipeline.extraction.local import Extractor
from morn.pipeline.store import maintenance
from morn.pipeline.store.staging import write_lock
from reference import making

either_format = pytest.mark.parametrize("out", ["s.zarr", "s.h5"])


def features(path, name="frames", view=0):
    store = open_store(path)
    rows = np.flatnonzero(store.status() == "done")
    return {
        store.catalog.clips.id[r]: data.tobytes() for r, data in zip(rows, store.read(name, rows, view), strict=True)
    }


@pytest.fixture
def run(encoder):
    making.class_folders(Path("data"))
    return lambda out="s.zarr", **options: extract(
        **{"dataset": "folder", "root": "data", "encoder": encoder, "out": out} | options
    )


@either_format
def test_only_missing_work_is_done(run, out):
    assert run(out).extracted == 9
    before = features(out)
    making.write_video(Path("data/class0/new.mp4"), making.pictures(seed=50))
    making.write_video(Path("data/class1/0.mp4"), making.pictures(seed=51))
    Path("data/class2/0.mp4").rename("data/class2/renamed.mp4")
    result, after = run(out), features(out)
    assert (result.extracted, result.reused, result.gone) == (2, 8, [])
    assert after["class2/renamed.mp4"] == before["class2/0.mp4"] and after["class1/0.mp4"] != before["class1/0.mp4"]
    assert run(out, views=2, patches=True).extracted == 10
    run("fresh.zarr", views=2, patches=True)
    assert after == features(out) != features(out, view=1)
    for name in ("frames", "patches"):
        assert features(out, name, 1) == features("fresh.zarr", name, 1)
    plain = h5py.File(out) if out.endswith("h5") else zarr.open(out, mode="r")
    assert plain["frames"].shape == (10, 2, 8, 16) and plain["frames"].dtype == "float16"
    assert plain["text"].shape == (3, 16, 16) and plain["patches"].shape == (10, 2, 8, 16, 16)


def test_an_unchanged_or_moved_dataset_loads_no_model(run, encoder):
    run()
    shutil.copytree("data", "moved", copy_function=shutil.copy)
    script = f"""
import sys
from morn.pipeline import extract
assert extract("folder", root="moved", out="s.zarr", encoder={encoder!r}).reused == 9
assert not {{"torch", "av"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_new_names_templates_and_splits_decode_nothing(run, monkeypatch):
    run()
    before = open_store("s.zarr").text()
    monkeypatch.delattr(Extractor, "run")
    Path("names.csv").write_text("Class;Name\nCLASS1;waving\n")
    run(class_names="names.csv")
    assert (open_store("s.zarr").text() == before).all((1, 2)).tolist() == [True, False, True]
    Path("templates.txt").write_text("{}\n\nsomeone {}\n")
    Path("lists").mkdir()
    Path("lists/train.txt").write_text("class1/0\nclass1/1\nclass1/absent")
    result = run(templates="templates.txt", splits="lists")
    assert open_store("s.zarr").text().shape[:2] == (1, 2) and result.missing == ["class1/absent"]
    assert result.coverage["train"]["short"] == {"class1": [2, 3]}
    assert run().reused == 9


@either_format
def test_other_settings_and_wrong_roots_harm_nothing(run, resnet, out):
    run(out)
    before = features(out), open_store(out).catalog
    making.class_folders(Path("other"), seed=1)
    Path("empty").mkdir()
    for options, message in [
        ({"frames": 4}, "frames: 8 against 4"),
        ({"encoder": resnet}, "other settings .encoder"),
        ({"root": "other"}, "Check --root"),
        ({"root": "empty"}, "Check --root"),
        ({"root": "absent"}, "not a folder"),
        ({"views": 10**6}, "less than or equal to 64"),
    ]:
        with pytest.raises(MornError, match=message):
            run(out, **options)
    with write_lock(Path(out)), pytest.raises(MornError, match="Another process"):
        run(out)
    assert (features(out), open_store(out).catalog) == before


@either_format
def test_only_prune_removes_features(run, out):
    run(out)
    before = features(out)
    Path("data/class0/1.mp4").rename("kept.mp4")
    assert run(out).gone == ["class0/1.mp4"]
    assert evaluate(head="proto", features=out, way=3, shot=1, episodes=5).coverage == pytest.approx(800 / 9)
    Path("kept.mp4").rename("data/class0/1.mp4")
    assert run(out).extracted == 0 and features(out) == before
    shutil.rmtree("data/class1")
    run(out)
    assert len(maintenance.prune(out)["removed"]) == 3
    assert features(out) == {name: data for name, data in before.items() if "class1" not in name}
    assert maintenance.verify(out)["ok"] and run(out).extracted == 0


def test_a_bad_video_is_listed_and_tried_again(run):
    Path("data/class0/bad.mp4").write_text("not a video")
    result = run()
    assert (result.extracted, [Path(f["path"]).name for f in result.failed]) == (9, ["bad.mp4"])
    assert np.isnan(zarr.open("s.zarr", mode="r")["frames"][3]).all()
    assert maintenance.list_clips("s.zarr")[3]["status"] == "failed"
    making.write_video(Path("data/class0/bad.mp4"))
    assert (run().extracted, run().failed) == (1, [])


def test_an_extraction_that_yields_nothing_fails(encoder):
    Path("data/wave").mkdir(parents=True)
    Path("data/wave/a.mp4").touch()
    with pytest.raises(MornError, match=r"No clip could be read.*empty"):
        extract("folder", root="data", encoder=encoder)
    assert not Path("cache/data.zarr").exists()


@pytest.mark.parametrize("part", ["frames/c/0/0/0/0", "done/c/0/0/0", "text/c/0/0/0", "catalog/c/0", "h5"])
@pytest.mark.parametrize("deleted", [False, True])
def test_damage_is_caught_and_repaired(run, cli, part, deleted):
    out = "s.h5" if part == "h5" else "s.zarr"
    run(out)
    before = features(out)
    if part == "h5":
        with h5py.File(out, "r+") as file:
            file["frames"][4] = 0 if deleted else file["frames"][5]
    elif deleted:
        Path(out, part).unlink()
    else:
        Path(out, part).write_bytes(Path(out, part).read_bytes()[::-1])
    cli("morn-cache", "verify", out, status=1)
    with pytest.raises(MornError, match=r"(damaged|unfinished).*morn-extract"):
        evaluate(head="proto-text", features=out, way=3, shot=1, episodes=50)
    run(out)
    assert features(out) == before and cli.json("morn-cache", "verify", out)["ok"]


def test_convert_there_and_back(store, cli):
    cli("morn-cache", "convert", store, "a.h5")
    cli("morn-cache", "convert", "a.h5", "b.zarr")
    assert open_store(store).fingerprint == open_store("a.h5").fingerprint == open_store("b.zarr").fingerprint
    assert all(features(store, name) == features("b.zarr", name) for name in ("frames", "patches", "audio"))
    assert "already exists" in cli.error("morn-cache", "convert", store, "a.h5")
    assert "already exists" in cli.error("morn-cache", "import", store.with_suffix(".npz"), "a.h5")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("frames", lambda a: a * np.nan, "NaN"),
        ("frames", lambda a: a * 1e6, "too large"),
        ("frames", lambda a: a[:, None], "shape"),
        ("labels", lambda a: a.astype(object), "plain arrays"),
        ("split", lambda a: np.roll(a, 1), "two splits"),
    ],
)
def test_a_bad_import_leaves_no_store(name, change, message):
    arrays = making.synthetic_arrays(patches=False)
    with pytest.raises(MornError, match=message):
        making.store_of("s.zarr", arrays | {name: change(arrays[name])})
    assert not Path("s.zarr").exists()


def test_a_newer_or_foreign_store_is_refused_and_left_alone(run):
    zarr.open_group("s.zarr", mode="w").attrs["manifest"] = '{"format_version": 3}'
    Path("s.h5").write_text("my notes")
    for out, message in (("s.zarr", "Upgrade"), ("s.h5", "not a MORN store")):
        with pytest.raises(MornError, match=message):
            run(out)
    assert Path("s.h5").read_text() == "my notes"


def test_segments_of_one_video_are_one_source(encoder):
    making.write_video(Path("long.mp4"), making.pictures(60))
    Path("list.csv").write_text("path;label;start;end\nlong.mp4;a;0;0,8\nlong.mp4;a;0:02;2,8\n")
    rows = maintenance.list_clips(extract("csv", root="list.csv", encoder=encoder).store)
    assert [(row["frame_index"][0], row["group"]) for row in rows] == [(0, "long.mp4"), (20, "long.mp4")]
    assert [(row["start"], row["end"]) for row in rows] == [(0, 0.8), (2, 2.8)]


@either_format
def test_clips_without_a_label_are_stored_and_can_get_one(run, out):
    assert run(out, dataset="unlabelled").unlabelled == 9
    assert maintenance.verify(out)["ok"] and {row["class"] for row in maintenance.list_clips(out)} == {None}
    rows = [f"data/class{label}/{clip}.mp4,{f'class{label}' * (clip < 2)}" for label in range(3) for clip in range(3)]
    Path("list.csv").write_text("\n".join(["path,label", *rows]))
    result = run(out, dataset="csv", root="list.csv")
    assert (result.extracted, result.reused, result.unlabelled) == (0, 9, 3)
    assert evaluate(head="proto-text", features=out, way=3, shot=1, episodes=5).clips_used == 6


def test_an_unlisted_clip_outside_the_lists_folder_is_not_gone(run):
    Path("lists").mkdir()
    Path("lists/a.csv").write_text("path,label\n../data/class0/0.mp4,a\n../data/class0/1.mp4,a\n")
    run(dataset="csv", root="lists/a.csv")
    Path("lists/a.csv").write_text("path,label\n../data/class0/0.mp4,a\n")
    result = run(dataset="csv", root="lists/a.csv")
    assert result.gone == [] and result.coverage["test"]["expected"] == 1


def test_copies_of_a_file_are_never_query_and_support_together(run):
    for label in range(3):
        shutil.copy(f"data/class{label}/0.mp4", f"data/class{label}/1.mp4")
    split = select_split(open_store(run().store), "test", ["frames"], 2)
    assert split.groups.tolist() == [0, 0, 1, 2, 2, 3, 4, 4, 5]


@either_format
def test_concealed_damage_is_recorded_and_counted(run, cli, out):
    making.write_damaged_video(Path("data/class0/0.mp4"))
    assert run(out).concealed == run(out).concealed == ["class0/0.mp4"]
    result = evaluate(head="proto", features=out, way=3, shot=1, episodes=5)
    assert result.concealed == 1 and "1 of the clips are damaged" in result.caveats[0]
    making.write_video(Path("data/class0/0.mp4"))
    assert run(out).concealed == []
