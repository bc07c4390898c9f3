"""Access by index and by time, in any order, against a sequential decode."""

from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from morn.pipeline import Framing
from morn.pipeline.media import packets, video_reader
from morn.pipeline.media.decode import _retry_decoding, decode
from morn.pipeline.media.inputs import GrayPictures, Pictures
from morn.pipeline.media.jobs import Decoding, Job
from morn.pipeline.media.source import Source
from morn.pipeline.media.video_reader import VideoReader
from reference.making import pictures, write_video

FRAME_COUNT = 90
FRAME_RATE = 10
ENCODINGS = {
    "b-frames.mp4": ("libx264", {"g": "12", "bf": "3"}),
    "open-gop.mkv": ("libx264", {"x264-params": "open-gop=1:keyint=10:min-keyint=10:b-adapt=0"}),
    "interlaced.ts": ("libx264", {"g": "12", "flags": "+ildct+ilme"}),
    "hevc.mp4": ("libx265", {"x265-params": "keyint=10:log-level=none"}),
    "plain.avi": ("mpeg4", {"g": "12"}),
    "vp8.webm": ("libvpx", {}),
    "mpeg2.mkv": ("mpeg2video", {"bf": "2"}),
}
frame_indices = st.lists(st.integers(0, FRAME_COUNT - 1), min_size=1, max_size=6, unique=True).map(sorted)


@pytest.fixture(scope="module", params=ENCODINGS)
def video(request, tmp_path_factory):
    """A path, and the luma of every frame of a sequential decode."""
    path = tmp_path_factory.mktemp("reader") / request.param
    write_video(path, pictures(FRAME_COUNT), *ENCODINGS[request.param], rate=FRAME_RATE)
    with av.open(path) as container:
        return str(path), [frame.to_ndarray() for frame in container.decode(video=0)]


@given(requests=st.lists(st.tuples(st.booleans(), frame_indices), min_size=1, max_size=4), is_large=st.booleans())
def test_requests_in_any_order_return_the_sequential_frames(video, requests, is_large):
    path, expected = video
    with pytest.MonkeyPatch.context() as patch:
        if is_large:
            patch.setattr(packets, "KEEP_BYTES", 0)
            patch.setattr(video_reader, "MIN_SEEK_PACKETS", 15)
        with VideoReader(path) as reader:
            for by_time, indices in requests:

                def read_frames(by_time=by_time, indices=indices):
                    if by_time:
                        return list(reader.iter_frames_by_time([(index + 0.5) / FRAME_RATE for index in indices]))
                    return list(reader.iter_frames_by_index(Source(path), indices))

                actual = [raw.frame.to_ndarray() for raw in _retry_decoding(read_frames)]
                np.testing.assert_array_equal(actual, [expected[index] for index in indices])
            assert not reader.is_damaged(Source(path))


def test_only_the_packets_that_a_frame_depends_on_are_decoded(monkeypatch):
    path = str(write_video(Path("a.avi"), pictures(FRAME_COUNT), "mpeg4", {"g": "12"}).absolute())
    decoded_packets = []
    decode_packet = VideoReader._decode_packet

    def record_packet(self, packet, number, **options):
        decoded_packets.extend([number] if packet else [])
        return decode_packet(self, packet, number, **options)

    monkeypatch.setattr(VideoReader, "_decode_packet", record_packet)
    with VideoReader(path) as reader:
        keyframe = int(reader.index.keyframe_packets[-2])
        list(reader.iter_frames_by_index(Source(path), [keyframe + 1]))
    assert decoded_packets == [0, keyframe, keyframe + 1]


@pytest.mark.parametrize("turns", range(4))
def test_gray_pictures_are_the_luma_of_the_rgb_ones(turns):
    path = write_video(Path("a.mp4"), prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=True))
    framing = Framing(size=16, squash=True, filter="area")
    decoding = Decoding({"gray": GrayPictures(4, framing), "rgb": Pictures(4, framing)}, flip=True)
    pieces = tuple((kind, view) for kind in decoding.needs for view in range(3))
    arrays = decode(Job(0, Source(str(path.absolute())), pieces), decoding).arrays
    for view in range(3):
        assert np.abs(arrays["gray", view] - arrays["rgb", view] @ [0.299, 0.587, 0.114]).mean() < 3
