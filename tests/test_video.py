"""Each kind of awkward file, on a clip made here."""

import csv
import io
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from morn.pipeline import Framing, Pictures
from morn.pipeline.media import packets
from morn.pipeline.media.decode import decode
from morn.pipeline.media.jobs import Decoding, Job
from morn.pipeline.media.picture import HLG, PQ, Picture, RawFrame, to_sdr
from morn.pipeline.media.sound import read_sound
from morn.pipeline.media.source import Source
from morn.pipeline.media.views import View
from morn.pipeline.media.worker_pool import DecodePool
from reference.making import pictures, write_sound, write_video
from tests.shared import SHARED, needs_shared

FRAMING = Framing(size=48, squash=True)


def decoding(frames=8, framing=FRAMING, decoder="pyav"):
    return Decoding({"frames": Pictures(frames, framing)}, decoder)


def job(path, views=(0,), **segment):
    return Job(0, Source(str(Path(path).absolute()), **segment), tuple(("frames", view) for view in views))


def read(path, how=None, views=(0,), **segment):
    return by_view(decode(job(path, views, **segment), how or decoding()))


def by_view(clip):
    pixels, frame_index = (np.array(list(part.values())) for part in (clip.arrays, clip.frame_index))
    return SimpleNamespace(pixels=pixels, frame_index=frame_index, error=clip.error, concealed=clip.concealed)


def check_equals_sequential(path, count=None):
    decoded = read(path, views=(0, 1))
    assert not decoded.error and not decoded.concealed
    with av.open(Path(path)) as container:
        stream = container.streams.best("video")
        for index, frame in enumerate(container.decode(stream)):
            for view, place in np.argwhere(decoded.frame_index == index):
                picture = RawFrame(frame, stream.sample_aspect_ratio).to_picture()
                assert (View.numbered(view, 8, 0, False).crop(picture, FRAMING) == decoded.pixels[view, place]).all()
    assert count in (None, index + 1)
    assert decoded.frame_index[0].tolist() == [int((i + 0.5) * (index + 1) / 8) for i in range(8)]


def remux(source, target, change, **how):
    """Copy a video's packets through `change`."""
    with av.open(source) as old, av.open(target, "w", **how) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in change([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return target


@pytest.mark.parametrize("keep_bytes", [2**25, 0], ids=["small", "large"])
@pytest.mark.parametrize(
    ("name", "codec", "options", "count"),
    [
        ("b-frames.mp4", "libx264", {"g": "12", "bf": "3"}, 70),
        ("open-gop.mkv", "libx264", {"x264-params": "open-gop=1:keyint=10:min-keyint=10:b-adapt=0"}, 70),
        ("transport.ts", "libx264", {"g": "12"}, 50),
        ("no-times.h264", "libx264", {"g": "12"}, 30),
        ("reordered.avi", "mpeg4", {"g": "12", "bf": "2"}, 50),
        ("plain.avi", "mpeg4", {"g": "12"}, 50),
        ("hevc.mp4", "libx265", {"x265-params": "keyint=10:log-level=none"}, 50),
        ("vp9.webm", "libvpx-vp9", {"g": "12"}, 30),
        ("vp8.webm", "libvpx", {}, 30),
        ("short.mp4", "libx264", {}, 3),
        ("one.mp4", "libx264", {}, 1),
    ],
)
def test_frames_equal_a_sequential_decode(monkeypatch, name, codec, options, count, keep_bytes):
    monkeypatch.setattr(packets, "KEEP_BYTES", keep_bytes)
    check_equals_sequential(write_video(Path(name), pictures(count), codec, options), count)


def test_an_edit_list_discards_frames():
    def earlier(packets):
        for packet in packets:
            packet.pts, packet.dts = packet.pts - 5 * packet.duration, packet.dts - 5 * packet.duration
        return packets

    check_equals_sequential(remux(write_video(Path("whole.mp4"), pictures(30)), "cut.mp4", earlier), 25)


def test_a_gif_and_a_stream_without_a_duration():
    first, *rest = map(Image.fromarray, pictures(9))
    first.save("moving.gif", save_all=True, append_images=rest, duration=100)
    check_equals_sequential("moving.gif", 9)
    check_equals_sequential(write_video(Path("live.webm"), codec="libvpx-vp9", container_options={"live": "1"}), 12)


def test_the_best_stream_is_read():
    with av.open("two.mp4", "w") as container:
        streams = [container.add_stream("libx264", rate=10, width=side, height=side) for side in (16, 128)]
        streams[1].disposition = av.stream.Disposition.default
        for stream, count in zip(streams, (2, 20), strict=True):
            for frame in pictures(count, size=(stream.codec_context.height,) * 2):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
            container.mux(stream.encode())
    check_equals_sequential("two.mp4", 20)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_display_matrix_is_applied(turns, mirrored):
    frames = pictures(1, size=(48, 48))
    frames[0, :16, :32] = (250, 0, 0)
    write_video(
        Path("turned.mp4"), frames, prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored)
    )
    expected = np.rot90(frames[0], turns)  # FFmpeg's angle is anticlockwise, and its flip comes second
    assert (
        np.abs(read("turned.mp4").pixels[0, 0] - (expected[:, ::-1] if mirrored else expected).astype(int)).mean() < 8
    )


def test_pixels_that_are_not_square():
    frames = np.zeros((2, 48, 48, 3), np.uint8)
    frames[:, :, 18:30] = 255
    write_video(
        Path("wide.mp4"), frames, prepare=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(2))
    )
    assert (read("wide.mp4", decoding(1, Framing(size=48))).pixels[0, 0, 0, :, 0] > 128).sum() == 24


@pytest.mark.parametrize("depth", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)], ids=["709", "601"])
def test_colours(matrix, red, blue, full, depth):
    colour = np.array([200, 60, 30]) / 255
    luma = colour @ [red, 1 - red - blue, blue]
    chroma = (colour[2] - luma) / (2 - 2 * blue), (colour[0] - luma) / (2 - 2 * red)
    levels = [255 * luma if full else 16 + 219 * luma, *(128 + (255 if full else 224) * c for c in chroma)]
    frame = av.VideoFrame(64, 64, depth)
    for plane, level in zip(frame.planes, levels, strict=True):
        value = np.uint8(round(level)) if depth == "yuv420p" else np.uint16(round(4 * level))
        plane.update(np.full(plane.buffer_size // value.nbytes, value))
    with av.open("colour.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=10, width=64, height=64, pix_fmt=depth, options={"crf": "1"})
        for target in (stream.codec_context, frame):
            target.colorspace, target.color_range = matrix, 1 + full
        container.mux([*stream.encode(frame), *stream.encode()])
    assert np.abs(read("colour.mp4").pixels - 255 * colour).max() < 4


@pytest.mark.parametrize(("transfer", "grey", "white"), [(HLG, 0.38, 0.75), (PQ, 0.38, 0.58)])
def test_high_dynamic_range_is_mapped(transfer, grey, white):
    """ITU-R BT.2408 gives the signal levels of an 18% grey card and of diffuse white."""
    ramp = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 256, 3)
    mapped = to_sdr(ramp, Picture(ramp, transfer=transfer))[0, :, 0].astype(int)
    assert (
        (np.diff(mapped) >= 0).all()
        and 100 < mapped[round(255 * grey)] < 125
        and 215 < mapped[round(255 * white)] < 240
    )
    write_video(Path("hdr.mp4"), prepare=lambda stream: setattr(stream.codec_context, "color_trc", transfer))
    plain = read(write_video(Path("sdr.mp4"))).pixels
    assert np.abs(read("hdr.mp4").pixels - to_sdr(plain, Picture(plain, transfer=transfer)).astype(int)).mean() < 1


def test_a_size_change_in_mid_stream():
    parts = [write_video(Path(f"{side}.h264"), pictures(8, side, size=(side, side))).read_bytes() for side in (32, 96)]
    Path("growing.h264").write_bytes(b"".join(parts))
    check_equals_sequential("growing.h264", 16)


def test_metadata_that_is_not_utf8():
    def title(stream):
        stream.container.metadata["title"] = stream.metadata["title"] = "cafXX"

    path = write_video(Path("latin.avi"), codec="mpeg4", prepare=title)
    path.write_bytes(path.read_bytes().replace(b"cafXX", b"caf\xe9\xff"))
    assert read(path).frame_index[0, -1] == 11


@pytest.mark.parametrize(
    "name", ["a b.mp4", "[x](y).mp4", "clip:1.mp4", "-dash.mp4", "動画 ñ.mp4", "50%d.mp4", "pipe:0.mp4"]
)
def test_any_file_name(name):
    check_equals_sequential(write_video(Path("plain.mp4")).rename(name))


@pytest.mark.parametrize(
    ("name", "codec", "how"),
    [
        ("a.mp4", "libx264", {}),
        ("b.mp4", "libx264", {"container_options": {"movflags": "faststart"}}),
        ("c.avi", "mpeg4", {}),
        ("d.mkv", "libx264", {}),
        ("e.webm", "libvpx-vp9", {}),
    ],
)
def test_a_file_cut_in_half_is_refused(name, codec, how):
    noise = np.random.default_rng(0).integers(256, size=(40, 48, 64, 3), dtype=np.uint8)
    path = write_video(Path(name), noise, codec, **how)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "cut off" in read(path).error


def test_a_damaged_packet_is_reported():
    def damage(packets):
        packets[1].update(bytes([255]) * packets[1].size)
        return packets

    decoded = read(remux(write_video(Path("whole.mp4"), pictures(30)), "bad.mp4", damage))
    assert decoded.concealed
    assert decoded.frame_index[0].tolist() == [int((i + 0.5) * 29 / 8) for i in range(8)]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"just some text", "not a media file"),
        (b"ffconcat version 1.0\nfile real.mp4\n", "not a media file"),
    ],
)
def test_what_is_no_video(content, reason):
    write_video(Path("real.mp4"))
    Path("fake.mp4").write_bytes(content)
    assert reason in read("fake.mp4").error


def test_sound_with_cover_art_is_no_video():
    with av.open(write_sound(Path("plain.mp3"))) as old, av.open("song.mp3", "w") as new:
        sound = new.add_stream_from_template(old.streams.audio[0])
        cover = new.add_stream("png", width=64, height=48, pix_fmt="rgb24")
        new.mux([*cover.encode(av.VideoFrame.from_ndarray(pictures(1)[0])), *cover.encode()])
        for packet in old.demux():
            if packet.size:
                packet.stream = sound
                new.mux(packet)
    assert read("song.mp3").error == read("plain.mp3").error == "it holds sound but no video"


def test_a_segment():
    path = write_video(Path("long.mp4"), pictures(60), options={"g": "10"})
    segment = read(path, start=2.0, end=2.8)
    assert segment.frame_index[0].tolist() == list(range(20, 28))
    assert (segment.pixels == read(path, decoding(60, FRAMING)).pixels[:, 20:28]).all()
    assert "the video ends at 6.00 s" in read(path, start=7.0).error


def test_a_folder_of_frames_is_read_in_natural_order():
    frames = pictures(16, size=(48, 48))
    Path("clip").mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(f"clip/img{number}.png")
    assert (read("clip").pixels[0] == frames[1::2]).all()
    assert (read("clip/img3.png").pixels[0] == frames[3]).all()


@given(count=st.integers(1, 500), frames=st.integers(1, 64), view=st.integers(0, 5))
def test_each_frame_lies_in_its_segment(count, frames, view):
    indices, edges = View.numbered(view, frames, 0, False).indices(range(count)), np.arange(frames + 1) * count / frames
    assert (np.floor(edges[:-1]) <= indices).all() and (indices < edges[1:]).all()


@pytest.mark.parametrize("suffix", ["wav", "mp3", "flac"])
@pytest.mark.parametrize(("rate", "layout"), [(8000, "mono"), (44100, "stereo"), (48000, "stereo")])
def test_any_sound_keeps_its_pitch(suffix, rate, layout):
    samples = read_sound(Source(str(write_sound(Path(f"a.{suffix}"), 440, 1, rate, layout).absolute())), 16000)
    assert len(samples) == pytest.approx(16000, rel=0.1)
    assert np.abs(np.fft.rfft(samples, 16000)).argmax() == 440


@pytest.mark.skipif(not find_spec("decord"), reason="decord has no build here")
def test_decord_gives_the_right_frames_or_says_that_it_cannot():
    good = write_video(Path("reordered.avi"), pictures(50), "mpeg4", {"g": "12", "bf": "2"})
    mirrored = write_video(Path("mirrored.mp4"), prepare=lambda stream: stream.set_display_rotation(90, hflip=True))
    with DecodePool(1) as pool:
        one, other = map(by_view, pool.decode([job(good), job(mirrored)], decoding(decoder="decord")))
    assert np.abs(one.pixels - read(good).pixels.astype(int)).mean((2, 3, 4)).max() < 1
    assert "use --decoder pyav" in other.error


@needs_shared
def test_the_shared_awkward_files():
    for row in csv.DictReader(io.StringIO((SHARED / "videos.tsv").read_text()), delimiter="\t"):
        if row["frames"] == "reject":
            assert "no video" in read(SHARED / "videos" / row["file"]).error
        else:
            check_equals_sequential(SHARED / "videos" / row["file"], int(row["frames"]))
