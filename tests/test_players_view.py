"""Times and pictures are the ones that a player shows."""

import struct
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from morn.heads.prediction.windows import Windows
from morn.pipeline import Framing, Pictures
from morn.pipeline.media.decode import decode
from morn.pipeline.media.jobs import Decoding, Job
from morn.pipeline.media.sound import read_sound
from morn.pipeline.media.source import Source
from reference.making import pictures, write_damaged_video, write_video
from tests.test_video import decoding, read, remux

RED, BLUE = (200, 0, 0), (0, 0, 200)
RAMP = np.tile(np.linspace(0, 1, 48), (48, 1))


def plain(colour, count):
    return np.full((count, 48, 64, 3), colour, np.uint8)


def timeline(path, seconds):
    """Each window's colour, which must be the same whether it is sought or played through."""
    whole = Source(str(Path(path).absolute()))
    extent = decode(Job(0, whole, (), played=True), Decoding({})).extent
    windows, colours = Windows.consecutive(extent.seconds, seconds), []
    for start, end in zip(windows.starts.tolist(), windows.ends.tolist(), strict=True):
        job = Job(0, replace(whole, start=start, end=end), (("frames", 0),), played=True)
        (played,) = decode(job, Decoding({"frames": Pictures(8, Framing(size=16))})).arrays.values()
        sought = read(path, start=start, end=end).pixels
        colours.append({*sought.mean((0, 2, 3)).argmax(-1), *played.mean((1, 2)).argmax(-1)})
    return end, "".join("RGB"[own.pop()] if len(own) == 1 else "?" for own in colours)


def later(seconds):
    def change(packets):
        for packet in packets:
            packet.pts, packet.dts = (stamp + int(seconds / packet.time_base) for stamp in (packet.pts, packet.dts))
        return packets

    return change


@pytest.mark.parametrize("gap", [0, 40], ids=["the clock restarts", "the clock jumps ahead"])
def test_joined_segments_follow_one_another(gap):
    first = write_video(Path("red.ts"), plain(RED, 50))
    second = remux(write_video(Path("plain.ts"), plain(BLUE, 50)), "blue.ts", later(gap))
    Path("joined.ts").write_bytes(first.read_bytes() + Path(second).read_bytes())
    assert timeline("joined.ts", 1.25) == (pytest.approx(10), "RRRRBBBB")


def test_the_sound_of_joined_segments_does_too():
    parts = [write_video(Path(f"{tone}.ts"), plain(RED, 40), tone=tone).read_bytes() for tone in (300, 900)]
    Path("joined.ts").write_bytes(b"".join(parts))
    for start, tone in ((2, 300), (6, 900)):
        samples = read_sound(Source(str(Path("joined.ts").absolute()), start, start + 1), 16000)
        assert np.abs(np.fft.rfft(samples, 16000)).argmax() == tone


def test_the_clock_starts_with_the_sound_where_that_comes_first():
    both = write_video(Path("both.mkv"), np.concatenate([plain(RED, 20), plain(BLUE, 20)]), tone=440)
    with av.open(both) as old, av.open("late.mkv", "w") as new:
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        for packet in (packet for packet in old.demux() if packet.size):
            if packet.stream.type == "video":
                packet.pts, packet.dts = packet.pts + 2000, None if packet.dts is None else packet.dts + 2000
            packet.stream = streams[packet.stream_index]
            new.mux(packet)
    assert read("late.mkv", start=3, end=3.8).pixels.mean((0, 1, 2, 3)).argmax() == 0


def test_frames_that_cannot_be_decoded_do_not_shift_the_times():
    whole = write_video(Path("whole.ts"), pictures(60), options={"g": "20", "bf": "0", "sc_threshold": "0"})
    remux(whole, "cut.ts", lambda packets: packets[10:])
    assert (read("cut.ts", start=2, end=2.8).pixels == read(whole, start=3, end=3.8).pixels).all()


def test_a_long_last_frame_counts_in_the_length():
    first, *rest = map(Image.fromarray, pictures(3))
    first.save("slow.gif", save_all=True, append_images=rest, duration=[100, 100, 2800])
    assert timeline("slow.gif", 1)[0] == pytest.approx(3)


def test_cctv_recordings():
    with av.open(write_video(Path("a.h264"), pictures(30), rate=15)) as video, Path("cam.dav").open("wb") as out:
        for number, packet in enumerate(packet for packet in video.demux() if packet.size):
            size, date = packet.size + 40, 24 << 26 | 1 << 22 | 1 << 17 | number // 15
            kind = 0xFD if packet.is_keyframe else 0xFC
            out.write(b"DHAV" + struct.pack("<B3xIIIHBx", kind, number, size, date, number * 1000 // 15, 8))
            out.write(bytes([0x80, 0, 8, 6, 0x81, 0, 2, 15]) + bytes(packet) + b"dhav" + struct.pack("<I", size))
    assert (read("cam.dav").pixels == read("a.h264").pixels).all()
    write_video(Path("cam.mjpeg"), pictures(16), "mjpeg", prepare=lambda stream: setattr(stream, "pix_fmt", "yuvj420p"))
    assert read("cam.mjpeg").frame_index.tolist() == [list(range(1, 16, 2))]


@pytest.mark.parametrize(
    "values",
    [
        (RAMP * 4095).astype("u2"),
        (RAMP * 65535).astype("u2"),
        (7600 + RAMP * 600).astype("u2"),
        (RAMP * 65535).astype("i4"),
        RAMP.astype("f4"),
        (RAMP * 15 - 20).astype("f4"),
        (RAMP * 4095).astype("u2")[..., None].repeat(3, -1),
    ],
    ids=["12-bit", "16-bit", "thermal", "int32", "float", "degrees", "12-bit colour"],
)
def test_deep_pictures_look_like_their_8_bit_form(values):
    for name in ("deep.tif", "deep.png")[: 1 + (values.dtype == "u2")]:
        cv2.imwrite(name, values)
        assert np.abs(read(name).pixels[0, 0, :, :, 0] - 255 * RAMP).max() < 2


def test_a_thermal_video_keeps_its_warming():
    with av.open("thermal.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=10, width=48, height=48, pix_fmt="gray16le")
        for step in range(8):
            counts = (7600 + 300 * RAMP + 40 * step).astype("u2")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(counts, "gray16le")))
        container.mux(stream.encode())
    pixels = read("thermal.mkv").pixels[0]
    assert (np.diff(pixels.mean((1, 2, 3))) > 15).all() and (pixels.min(), pixels.max()) == (0, 255)
    assert (read("thermal.mkv", decoding(1)).pixels[0, 0] == pixels[4]).all()


@pytest.mark.parametrize("name", ["stack.tif", "moving.webp", "moving.png"])
def test_a_stack_or_an_animation_gives_all_its_frames(name):
    frames = pictures(16, size=(48, 48))
    first, *rest = map(Image.fromarray, frames)
    first.save(name, save_all=True, append_images=rest, lossless=True)
    assert (read(name).pixels[0] == frames[1::2]).all()


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("b.avi", "mpeg4"), ("c.mkv", "mpeg2video")])
def test_concealed_damage_is_told(name, codec):
    decoded = read(write_damaged_video(Path(name), codec))
    assert decoded.concealed and not decoded.error
