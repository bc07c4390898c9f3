"""The kinds `flow` and `vjepa2`, and what `instant` makes of them."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from morn.heads import FewShotClassifier, evaluate, train
from morn.heads.models.layers import motion
from morn.heads.models.layers.situations import prior_tables
from morn.pipeline import extract, open_store
from morn.pipeline.encoders.flow import METHODS, describe_motion
from morn.pipeline.encoders.vjepa2 import DEVIATION, MEAN, Vjepa2Encoder, pool
from morn.pipeline.features.kinds import Vjepa2Settings
from morn.pipeline.media.picture import Picture
from morn.pipeline.media.views import View
from reference import making
from tests.decoding import wrap_frames

SIZE = 144
RIGHT, DOWN, LEFT, UP = 0, 2, 4, 6
PATHS = {RIGHT: (1, 0), DOWN: (0, 1), LEFT: (-1, 0), UP: (0, -1)}


def texture(seed, side):
    coarse = np.random.default_rng(seed).integers(256, size=(side // 6, side // 6, 3), dtype=np.uint8)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)


def scene(direction, frames=25, seed=0, pan=0, travel=48):
    """A bright patch that crosses a dark pattern, over which the camera may pan."""
    background, patch, pictures = texture(seed, 2 * SIZE) // 2, 128 + texture(99, 36) // 2, []
    for moment in np.linspace(-0.5, 0.5, frames):
        picture = background[:SIZE, 50 + round(pan * moment) :][:, :SIZE].copy()
        x, y = (SIZE // 2 - 18 + round(travel * moment * step) for step in PATHS[direction])
        x -= round(pan * moment)
        picture[y : y + 36, x : x + 36] = patch
        pictures.append(picture)
    return np.stack(pictures)


def compute_flow(frames, model):
    if model == "dis-lk":
        frames = np.stack([Picture(frame).to_gray(METHODS[model].needs.framing.size) for frame in frames])
    return describe_motion(frames, model)


def main_direction(flow):
    return np.square(flow.astype(float)).sum((0, 1)).argmax()


def cosine(one, other):
    return torch.cosine_similarity(*(torch.as_tensor(x).float().flatten() for x in (one, other)), 0).item()


@pytest.mark.parametrize("model", ["dis-lk", "dis"])
@pytest.mark.parametrize("pan", [0, 48])
@pytest.mark.parametrize("direction", PATHS)
def test_flow_points_where_the_actor_goes_whatever_the_camera_does(direction, pan, model):
    assert main_direction(compute_flow(scene(direction, pan=pan), model)) == direction


@pytest.mark.parametrize("model", ["dis-lk", "dis"])
def test_a_mirrored_clip_has_the_mirrored_gait(model):
    own, mirrored = (
        motion.describe_flow(torch.from_numpy(compute_flow(frames, model))[None].float())
        for frames in (scene(RIGHT), np.ascontiguousarray(scene(RIGHT)[:, :, ::-1]))
    )
    assert cosine(own["mirrored gait"], mirrored["gait"]) > 0.95 and cosine(own["gait"], mirrored["gait"]) < 0.5
    assert cosine(own["direction"], mirrored["direction"]) < -0.5


def test_views_frame_rates_and_short_clips(encoder):
    shapes = {"slow": (25, 10), "fast": (150, 60), "short": (4, 2), "still": (1, 10)}
    for name, (frames, rate) in shapes.items():
        making.write_video(Path(f"data/a/{name}.mp4"), scene(RIGHT, frames, travel=30), rate=rate)
    store = open_store(extract("folder", root="data", encoder=encoder, views=6, flip=True).store)
    fast, short, slow, still = store.read("flow", range(4))
    assert cosine(slow, fast) > 0.9 and cosine(slow, short) > 0.8 and not still.any()
    seed = int(store.catalog.clips.signature[2][:16], 16)
    mirrored = [View.numbered(view, 8, seed, True).mirrored for view in range(6)]
    assert [main_direction(store.read("flow", [2], view)[0]) for view in range(6)] == [LEFT * own for own in mirrored]
    assert any(mirrored)


def test_motion_none_is_remembered_and_flow_can_be_added(cli, videos, encoder):
    given = ("morn-extract", "--dataset=folder", "--root", videos / "test", "--encoder", encoder, "--out=s.zarr")
    cli(*given, "--motion=none")
    assert cli.json(*given)["extracted"] == 0 and open_store("s.zarr").manifest.kinds == ["frames"]
    assert cli.json(*given, "--motion=flow")["extracted"] == 12
    assert "Choose from" in cli.error(*given, "--motion=optical")


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.99999), ("bfloat16", 0.999)])
def test_vjepa2_is_transformers_own_model(tiny_vjepa2, precision, least):
    folder, theirs = tiny_vjepa2
    ours = Vjepa2Encoder(Vjepa2Settings(model=folder, size=48, frames=6, precision=precision), torch.device("cpu"))
    pixels = np.random.default_rng(0).integers(256, size=(6, 48, 48, 3), dtype=np.uint8)
    video = (torch.from_numpy(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)
    with torch.no_grad():
        tokens = theirs(video.permute(0, 3, 1, 2)[None], skip_predictor=True).last_hidden_state.view(1, 3, 3, 3, -1)
        assert cosine(ours.encode([wrap_frames(pixels)], ["vjepa2"])["vjepa2"], pool(tokens)) > least


@pytest.fixture(scope="module")
def directions(tmp_path_factory):
    """Classes that differ only in direction. Each scene stands in every class, so appearance misleads."""
    root = tmp_path_factory.mktemp("directions")
    for split, first in (("train", 0), ("test", 4)):
        for number, direction in enumerate(PATHS, first):
            for seed in range(3):
                making.write_video(root / split / f"class{number}" / f"{seed}.mp4", scene(direction, 12, seed + first))
    return root


def test_instant_and_morn_plus_read_what_the_store_has_and_the_papers_heads_do_not(directions, encoder, tiny_vjepa2):
    options = {"dataset": "folder", "root": directions, "encoder": encoder, "out": "s.zarr", "frames": 3}
    shape = {"way": 4, "shot": 1}
    quick = shape | {"episodes": 4, "val_episodes": 0, "test_episodes": 50}
    extract(**options, motion="none")
    assert evaluate(head="instant", features="s.zarr", episodes=200, **shape).accuracy < 50
    blind = train("s.zarr", **quick).run

    extract(**options, motion="vjepa2", kinds={"vjepa2": {"model": tiny_vjepa2[0], "size": 32}})
    result = evaluate(head="instant", features="s.zarr", episodes=200, **shape)
    assert result.accuracy > 75 and list(result.features) == ["frames", "flow", "vjepa2"]
    assert list(train("s.zarr", head="morn", **quick).test.features) == ["frames"]
    assert list(train(out=blind, resume=True, episodes=8).test.features) == ["frames"]

    tuned = train("s.zarr", finetune=True, unfreeze=1, **quick)
    assert tuned.test.accuracy > 75 and "vjepa2" in tuned.test.features
    new = making.write_video(Path("new.mp4"), scene(LEFT, 30, seed=9))
    for given in ({"run": tuned.run}, {"encoder": encoder}):
        with FewShotClassifier(**given) as classifier:
            classifier.fit(directions / "test").save("saved.safetensors")
        with FewShotClassifier.load("saved.safetensors") as classifier:
            assert classifier.predict(new) == ["class6"]


@pytest.mark.parametrize("shot", [1, 5])
@pytest.mark.parametrize("flow", ["still", "noise"])
def test_motion_that_says_nothing_costs_nothing(flow, shot):
    arrays = making.synthetic_arrays(clips=20, patches=False, noise=1)
    del arrays["text"]
    plain = making.store_of("plain.zarr", arrays)
    noise = np.random.default_rng(0).gamma(0.5, size=(len(arrays["frames"]), 12, 34, 8)) ** 0.5 / 12
    moving = making.store_of("moving.zarr", arrays | {"flow": noise * (flow == "noise")})
    without, with_flow = (
        evaluate(head="instant", features=s, shot=shot, episodes=500).accuracy for s in (plain, moving)
    )
    assert with_flow > without - 2 and without < 99


def test_every_prior_covers_its_cues():
    for name, table in prior_tables().items():
        for situation, own in table["situations"].items():
            assert own["weight"].keys() | own["by_match"].keys() <= table["deviation"].keys()
            assert name == "format-1" or ("text" in own["weight"]) == (situation in ("names", "both"))
