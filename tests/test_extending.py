"""The example of docs/extending.md, installed as a package of its own."""

import re
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from morn.heads import FewShotClassifier
from morn.pipeline import MornError, extract, open_store
from morn.pipeline.encoders.frames import FrameEncoder
from morn.pipeline.store import writer
from reference import making

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
TRAINING = ("--head=nearest", "--set=scale=20", "--way=3", "--shot=2", "--episodes=8", "--val-episodes=10")


@pytest.fixture
def package(monkeypatch):
    code, registration = (re.search(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)[1] for kind in ("python", "toml"))
    for folder in ("my_package", "my_package-1.dist-info"):
        Path("site", folder).mkdir(parents=True)
    Path("site/my_package/colour.py").write_text(code)
    Path("site/my_package-1.dist-info/METADATA").write_text("Name: my_package\nVersion: 1\n")
    groups = tomllib.loads(registration)["project"]["entry-points"]
    lines = [f"[{group}]\n{name} = {value}\n" for group, points in groups.items() for name, value in points.items()]
    Path("site/my_package-1.dist-info/entry_points.txt").write_text("".join(lines))
    monkeypatch.syspath_prepend(Path("site").absolute())
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    yield
    for name in ("my_package", "my_package.colour"):
        sys.modules.pop(name, None)


def test_a_new_kind_extracts_resumes_converts_trains_and_predicts(package, cli, videos, encoder, monkeypatch):
    given = ("morn-extract", "--dataset=folder", "--root", videos, "--encoder", encoder, "--out=s.zarr", "--views=2")
    cli(*given)
    assert "--kind colour" in cli.error("morn-train", "--features=s.zarr", *TRAINING)

    add = writer.StoreWriter.add

    def add_until_interrupted(self, result):
        if result.job.row == 10:
            raise KeyboardInterrupt
        add(self, result)

    with monkeypatch.context() as patch:
        patch.delattr(FrameEncoder, "__init__")  # adding a kind does not even load the other encoders
        patch.setattr(writer.StoreWriter, "add", add_until_interrupted)
        cli(*given, "--kind=colour", "--set=colour.steps=6", status=130)
        patch.setattr(writer.StoreWriter, "add", add)
        assert cli.json(*given)["extracted"] == 26
    assert "colour steps: 6 against 3" in cli.error(*given, "--set=colour.steps=3")

    cli("morn-cache", "convert", "s.zarr", "s.h5")
    with open_store("s.h5") as store:
        colours = store.read("colour", [store.catalog.clips.id.index("test/class6/0.mp4")], view=1)
    assert colours.shape == (1, 6, 3)
    assert 255 * colours.mean((0, 1)) == pytest.approx(np.random.default_rng(6).integers(30, 220, 3), abs=20)

    assert cli.json("morn-train", "--features=s.h5", *TRAINING, "--test-episodes=100")["test"]["accuracy"] == 100
    assert cli.json("morn-pride", "report")["runs"][0]["pride"] is None
    new = making.class_folders(Path("new"), classes=2, clips=1, first=7, seed=1)
    rows = cli.json("morn-predict", "--run=runs/s-nearest", "--support", videos / "test", new)
    assert [row["label"] for row in rows] == ["class7", "class8"]

    shutil.rmtree("site")  # the store describes itself
    assert cli.json("morn-cache", "verify", "s.h5")["ok"] and cli.json(*given)["reused"] == 36


def test_a_new_kind_is_imported_and_runs_on_ray(package, videos, encoder):
    arrays = making.synthetic_arrays(patches=False)
    arrays["colour"] = arrays["frames"][:, :2, :3]
    assert open_store(making.store_of("imported.zarr", arrays)).read("colour", [5]) == pytest.approx(
        arrays["colour"][5:6], abs=0.01
    )
    with pytest.raises(MornError, match=r"should be \[clip=128, step=2, channel\]"):
        making.store_of("flat.zarr", arrays | {"colour": arrays["colour"][..., 0]})
    options = {"dataset": "folder", "root": videos / "test", "encoder": encoder, "kinds": ["colour"]}
    here, there = (open_store(extract(**options, out=f"{ray}.zarr", ray=ray).store) for ray in (None, "local"))
    for kind in ("colour", "flow"):
        assert (here.read(kind, range(12)) == there.read(kind, range(12))).all()


def test_the_example_cache_computes_only_a_new_kind(package, videos, encoder, monkeypatch):
    from my_package.colour import Nearest

    with FewShotClassifier(encoder=encoder) as classifier:
        classifier.fit(videos / "test")
    monkeypatch.setattr(FrameEncoder, "encode", None)
    monkeypatch.setattr(Nearest, "parameters", lambda self: ())
    with FewShotClassifier(encoder=encoder, head="nearest") as classifier:
        assert classifier.fit(videos / "test").leave_one_out().accuracy == 100
