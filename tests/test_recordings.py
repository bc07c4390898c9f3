"""None of these, time ranges, events and search, on generated recordings."""

import shlex
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from morn.heads import Event, FewShotClassifier, search
from morn.heads.prediction.windows import Windows
from morn.heads.results.events import EventScores
from morn.pipeline import FeatureCache, FeatureChoice, MornError, Source
from morn.pipeline.media.decode import decode
from morn.pipeline.media.inputs import Framing, Pictures
from morn.pipeline.media.jobs import Decoding, Job
from morn.pipeline.media.video_reader import VideoReader
from morn.pipeline.media.worker_pool import DecodePool
from reference import making
from tests.footage import EVENTS, action

pytestmark = pytest.mark.usefixtures("warm_cache")


def spans(events):
    return [(event.label, pytest.approx(event.start, abs=0.6), pytest.approx(event.end, abs=0.6)) for event in events]


def forbid_decoding(monkeypatch):
    def refuse(self, jobs, decoding, group_size=1):
        assert not list(jobs)
        return iter(())

    monkeypatch.setattr(DecodePool, "decode", refuse)


def test_unlike_footage_gets_no_label_unless_one_is_forced(finder):
    clips = [making.write_video(Path(f"{name}.mp4"), action(name, 90)) for name in ("right", "down", "still")]
    assert finder.predict(clips) == ["right", "down", None]
    assert None not in finder.predict(clips, always_label=True)
    assert None not in [own.label for own in finder.label(clips, threshold=0.5)]


def test_examples_of_none_are_background(encoder, footage):
    up = [making.write_video(Path(f"up{seed}.mp4"), action("up", seed)) for seed in range(4)]
    with FewShotClassifier(encoder=encoder) as classifier:
        classifier.fit({"down": footage / "examples/down", "None": up[:3]})
        assert classifier.classes == ["down"]
        assert classifier.predict([up[3], footage / "examples/down/0.mp4"]) == [None, "down"]
        assert classifier.label(up[3], threshold=0.5)[0].label is None


def test_events_are_found_and_a_recording_is_decoded_once(finder, footage, encoder, monkeypatch):
    assert spans(finder.events(footage / "long.mp4")) == EVENTS
    shutil.copy(footage / "long.mp4", "copy.mp4")
    forbid_decoding(monkeypatch)
    Path("ranges.csv").write_text("path,label,start,end\n" + "".join(f"copy.mp4,{a},{b},{c}\n" for a, b, c in EVENTS))
    with FewShotClassifier(encoder=encoder) as classifier:
        assert classifier.fit("ranges.csv").support.sizes == [2, 2]
        assert len(classifier.label("copy.mp4", window=3)) == 7
    assert search("copy.mp4", text="a square", encoder=encoder)


def test_a_saved_classifier_finds_the_same_events(cli, footage, encoder):
    asked = ("--events", footage / "long.mp4")
    first = cli.json("morn-predict", "--support", footage / "examples", "--encoder", encoder, "--save=saved", *asked)
    assert first[0].keys() == {"path", "start", "end", "label", "score"}
    assert cli.json("morn-predict", "--support=saved", *asked) == first
    assert "brings its own encoder" in cli.error("morn-predict", "--support=saved", "--encoder", encoder, *asked)


def test_events_are_scored_and_each_hint_works_as_it_is(cli, footage, encoder):
    rows = [*EVENTS[:3], ("right", 0, 1), ("none", 1, 2)]
    Path("true.csv").write_text(
        "path,label,start,end\n" + "".join(f"{footage}/long.mp4,{a},{b},{c}\n" for a, b, c in rows)
    )
    asked = ("morn-eval", "--support", footage / "examples", "--test=true.csv", "--encoder", encoder)
    scores = cli.json(*asked)["events"]
    assert (scores["precision"], scores["recall"], scores["f1"]) == (0.75, 0.75, 0.75)
    cli(*shlex.split(cli(*asked).stderr.rpartition("Next: ")[2]))
    assert Path("review.html").exists()


def test_one_bad_recording_is_passed_over(finder, footage, caplog):
    Path("bad.mp4").touch()
    assert spans(finder.events(["bad.mp4", footage / "long.mp4"])) == EVENTS and "bad.mp4" in caplog.text
    with pytest.raises(MornError, match="No recording could be read"):
        finder.events("bad.mp4")


def test_search_finds_the_other_event_like_a_range(cli, footage, encoder):
    (_, start, end), _, _, (_, other_start, other_end) = EVENTS
    long = footage / "long.mp4"
    found = cli.json(
        "morn-search", "--like", long, "--start", start, "--end", end, "--top=3", "--encoder", encoder, long
    )
    assert (found[0]["start"], found[0]["end"]) == pytest.approx((other_start, other_end), abs=1)
    assert [own["score"] for own in found] == sorted((own["score"] for own in found), reverse=True)
    assert all(a["end"] <= b["start"] or b["end"] <= a["start"] for a, b in combinations(found, 2))
    assert "either --text or --like" in cli.error("morn-search", long)


def test_examples_near_chance_are_said_to_be(cli, encoder):
    for seed in range(12):
        making.write_video(Path(f"examples/{'ab'[seed % 2]}/{seed}.mp4"), action("still", seed))
    assert "near chance" in cli("morn-predict", "--support=examples", "--encoder", encoder).stderr


def test_a_span_of_a_timeline_is_nearly_that_clip(footage, encoder):
    cache = FeatureCache(FeatureChoice.from_options(encoder=encoder, motion="flow"))
    _, start, end = EVENTS[0]
    clip = making.write_video(Path("clip.mp4"), action("right", 100))
    whole, cut = cache.encode([Source(str(clip.absolute())), Source(str(footage / "long.mp4"), start, end)])
    cache.close()
    for kind, least in (("frames", 0.99), ("flow", 0.75)):
        assert np.corrcoef(whole.arrays[kind].ravel(), cut.arrays[kind].ravel())[0, 1] > least


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.webm", "libvpx", {}), ("a.mpg", "mpeg2video", {"bf": "2"}), ("a.ts", "libx264", {"flags": "+ildct+ilme"})],
)
def test_playing_through_decodes_each_frame_once(name, codec, options, monkeypatch):
    frames = np.broadcast_to(np.arange(20, 220, dtype=np.uint8)[:, None, None, None], (200, 48, 64, 3))
    path, decoded, decode_from = (
        str(making.write_video(Path(name), frames, codec, options, 25).absolute()),
        [],
        VideoReader._decode_packets,
    )
    monkeypatch.setattr(
        VideoReader, "_decode_packets", lambda *own: (decoded.append(1) or f for f in decode_from(*own))
    )
    decoding = Decoding({"frames": Pictures(2, Framing(size=8))})
    for block in range(4):
        clip = decode(Job(0, Source(path, 2 * block, 2 * block + 2), (("frames", 0),), played=True), decoding)
        assert clip.arrays["frames", 0].mean((1, 2, 3)) == pytest.approx(50 * block + np.array([32, 57]), abs=4)
    assert len(decoded) <= 200


@given(st.lists(st.integers(-3, 9), min_size=9, max_size=9))
def test_the_windows_chosen_are_the_best_that_do_not_overlap(gains):
    starts = np.array([0, 0, 1, 2, 1, 3, 4, 2, 5.0])
    windows, gains = Windows(starts, np.array([1, 2, 2, 3, 4, 5, 5, 6, 6.0])), np.array(gains, float)

    def is_apart(chosen):
        return all(windows.ends[a] <= windows.starts[b] for a, b in combinations(chosen, 2))

    best = max(gains[list(own)].sum() for size in range(7) for own in combinations(range(9), size) if is_apart(own))
    assert is_apart(chosen := windows.best_apart(gains)) and gains[chosen].sum() == best


def test_a_listed_event_is_matched_once_and_by_its_own_class():
    listed = [Event("a", 0, 4, "x", 1), Event("a", 10, 14, "x", 1), Event("b", 0, 4, "y", 1)]
    found = [
        Event("a", 0, 2, "x", 0.9),
        Event("a", 2, 4, "x", 0.8),
        Event("a", 10, 11.9, "x", 1),
        Event("b", 0, 4, "x", 1),
    ]
    scores = EventScores.of(found, listed)
    assert (scores.matched, scores.precision, scores.recall) == (1, 1 / 4, 1 / 3)
