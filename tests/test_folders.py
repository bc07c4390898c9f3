"""What counts as a clip in a folder, and what is named as passed over."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from morn.pipeline import MornError
from morn.pipeline.datasets import DATASETS
from morn.pipeline.datasets.listing import Request
from morn.pipeline.media.source import frame_files
from reference import making
from tests.test_datasets import touch


def read(root="d"):
    request = Request(Path(root))
    clips = DATASETS["folder"].read(request).clips
    return [(clip.label, clip.id) for clip in clips], {Path(path).name for path in request.survey.passed_over}


def frames(folder, pattern="img_{:05}.jpg", count=6):
    return [f"{folder}/{pattern.format(number)}" for number in range(count)]


def test_whatever_ffmpeg_reads_as_video_is_a_clip():
    for name, form, codec in (("a.264", "h264", "libx264"), ("b.MOD", "vob", "mpeg2video"), ("c.rec", "nut", "mpeg4")):
        making.write_video(Path("d/wave", name), codec=codec, format=form, rate=25)
    making.write_video(Path("d/wave/no suffix"), format="mp4")
    Path("d/wave/notes.nfo").write_text("FFmpeg can draw this text as a video.\n" * 400)
    Path("d/wave/list.play").write_text("ffconcat version 1.0\nfile a.264\n")
    Image.new("RGB", (8, 8)).save("d/wave/poster.pic", "JPEG")
    clips, passed_over = read()
    assert [name for _, name in clips] == ["wave/a.264", "wave/b.MOD", "wave/c.rec", "wave/no suffix"]
    assert passed_over == {"notes.nfo", "list.play", "poster.pic"}


STRAYS = {
    "$RECYCLE.BIN": ["$RECYCLE.BIN/S-1/$R1.mp4"],
    "System Volume Information": ["System Volume Information/x/a.mp4"],
    "notes.txt": ["{class}/notes.txt"],
    "annotations": ["annotations/.keep"],
    "loose.mp4": ["loose.mp4"],
    "a": frames("{class}/a"),
    "a_frames": frames("{class}/a_frames"),
    "cover.jpg": ["{class}/cover.jpg"],
    "thumbs": frames("{frames}/thumbs", count=2),
    "{flow_x_0.jpg, flow_x_1.jpg and 4 more}": frames("{frames}", "flow_x_{}.jpg"),
}


@given(strays=st.sets(st.sampled_from(sorted(STRAYS))), split=st.booleans())
def test_a_stray_never_changes_how_the_rest_is_read_and_is_named(tmp_path_factory, strays, split):
    root, above = tmp_path_factory.mktemp("strays"), "train/" * split
    places = {"class": f"{above}wave", "frames": f"{above}run/b"}
    touch(root / above / "wave/a.mp4", *frames(root / places["frames"]))
    touch(*(root / path.format(**places) for stray in strays for path in STRAYS[stray]))
    clips, named = read(root)
    assert clips == [("run", f"{above}run/b"), ("wave", f"{above}wave/a.mp4")] and named - {".keep"} == strays
    assert frame_files(str(root / places["frames"])) == frames(root / places["frames"])


def test_split_folders_are_told_from_classes():
    touch("d/train/wave/a.mp4", "d/test/run/a.mp4", "d/extra/a.mp4")
    assert read() == ([("run", "test/run/a.mp4"), ("wave", "train/wave/a.mp4")], {"extra"})
    touch("vehicles/train/a.mp4", "vehicles/car/a.mp4")
    assert read("vehicles")[0] == [("car", "car/a.mp4"), ("train", "train/a.mp4")]
    touch("vehicles/train/x/a.mp4", "vehicles/train/y/a.mp4")
    with pytest.raises(MornError, match="could be a split or a class"):
        read("vehicles")


def test_two_sequences_in_one_folder_are_refused():
    touch(*frames("clip", "left_{}.png"), *frames("clip", "right_{}.png"))
    with pytest.raises(MornError, match=r"several sequences of images \(left_\*, right_\*\)"):
        frame_files("clip")


def test_an_animation_beside_videos_is_a_clip():
    first, *rest = map(Image.fromarray, making.pictures(3))
    touch("d/wave/a.mp4")
    first.save("d/wave/b.webp", save_all=True, append_images=rest)
    assert read()[0] == [("wave", "wave/a.mp4"), ("wave", "wave/b.webp")]
