"""Lists as annotation tools and data sets write them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from morn.pipeline import MornError, extract
from morn.pipeline.datasets.names import match_key
from morn.pipeline.datasets.times import to_seconds
from reference import making
from tests.test_datasets import listed, touch


def spans(header, row):
    touch("a.mp4")
    Path("list.csv").write_text(f"path,label,{header}\na.mp4,wave,{row}\n")
    return [(clip.source.start, clip.source.end) for clip in listed("csv", "list.csv")]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time_start,time_end", "62.5,65"),
        ("Start (s),Stop (s),Duration (s)", "62.5,65,2.5"),
        ("start,duration", "1:02.5,2.5"),
        ("startTimeMs,endTimeMs", "62500,65000"),
        ("starttime,endtime", "62.5s,1m 5s"),
        ("onset,offset", '"00:01:02,500",00:01:05'),
        ("Begin Time - hh:mm:ss.ms,Begin Time - msec,End Time - ss.msec", "00:01:02.500,62500,65.000"),
        ("narration_timestamp,start_timestamp,stop_timestamp,start_frame", "00:01:03.00,00:01:02.50,00:01:05.00,3750"),
        ("temporal_segment_start,temporal_segment_end", "62.5,65"),
        ("start in seconds,length [ms]", "62.5,2500"),
        ("t-init,t-end,video-duration", "62.5,65,300"),
        ("from,to", "62.5,65"),
    ],
)
def test_times_are_read_however_they_are_named_and_spelled(header, row):
    assert spans(header, row) == [(62.5, 65)]


@pytest.mark.parametrize(
    ("header", "row"), [("duration,fps,num_frames", "10,25,250"), ("created_time,segment_id", "2024-05-01 10:00,3")]
)
def test_facts_about_the_file_make_no_segment(header, row):
    assert spans(header, row) == [(None, None)]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("start_frame,end_frame", "10,50", "looks like a time"),
        ("start,end_frame", "1,50", "'end_frame' looks like a time"),
        ("timestamp", "12.5", "looks like a time"),
        ("segment", '"[1.0, 3.5]"', "looks like a time"),
        ("Anfang,Ende", "0:01,0:03", "looks like a time"),
        ("start,end", "00:00:01:05,00:00:03:00", "is not a time"),
        ("start,end", "1:75,2:00", "is not a time"),
        ("start,begin,end", "1,5,7", "disagree"),
        ("note", '"tall\na.mp4,run,short', "not closed"),
        ("note", '"tall\nb.mp4,run,x\nc.mp4,run,6"', "not closed"),
        ("note", 'tall"', "not closed"),
    ],
)
def test_what_is_not_understood_is_refused_with_its_line(header, row, message):
    with pytest.raises(MornError, match=rf"line 2\b.*{message}"):
        spans(header, row)


def test_a_row_of_totals_is_no_clip():
    with pytest.raises(MornError, match="line 3: 'Total' has no label and is no file"):
        spans("start,end", "1,3\nTotal,,1,3")


def test_a_note_may_span_lines_but_unknown_times_may_not_merge_rows():
    assert spans("note", '"two\nlines"') == [(None, None)]
    with pytest.raises(MornError, match=r"line 3.*also on line 2"):
        spans("Anfang,Ende", "1,3\na.mp4,wave,5,7")


@given(st.integers(0, 10**7))
def test_every_spelling_of_a_time_agrees(milliseconds):
    minutes, rest = divmod(milliseconds, 60_000)
    clock = f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02},{rest % 1000:03}"
    for text in (f"{milliseconds / 1000}", f"{minutes}:{rest / 1000:06.3f}", clock, f"{minutes}m{rest}ms"):
        assert to_seconds(text, 1, "") == pytest.approx(milliseconds / 1000)


def test_a_time_far_past_the_end_is_refused_before_any_work(encoder):
    making.write_video(Path("a.mp4"))
    Path("list.csv").write_text("path,label,start,end\na.mp4,wave,0,2\na.mp4,run,0,1200\n")
    with pytest.raises(MornError, match=r"line 3: 1200 s is far past the end of a.mp4, at 1.2 s"):
        extract("csv", root="list.csv", encoder=encoder)
    assert not Path("cache/list.zarr").exists()


def from_list(content, name="test.txt"):
    Path("lists").mkdir(exist_ok=True)
    Path("lists", name).write_text(content)
    return [(c.label, c.id, c.source and (c.source.start, c.source.end)) for c in listed("folder", "data", "lists")]


def test_an_mmaction_video_list_has_its_classes_in_its_numbers():
    touch("data/videos/a.mp4", "data/videos/b c.mp4", "data/wave/take 1.mp4", "data/run/take 1.mp4")
    whole = (None, None)
    assert from_list("videos/a.mp4 0\nvideos/b c.mp4 1") == [
        ("0", "videos/a.mp4", whole),
        ("1", "videos/b c.mp4", whole),
    ]
    assert [label for label, *_ in from_list("a.mp4,7\nb c.mp4,7")] == ["7", "7"]
    for lines in ("wave/take 1.mp4 4\nrun/take 1.mp4 5", "Exported 01/02/2024\nwave/take 1\nrun/take 1"):
        assert from_list(lines) == [("wave", "wave/take 1.mp4", whole), ("run", "run/take 1.mp4", whole)]
    with pytest.raises(MornError, match=r"line 1.*several labels"):
        from_list("videos/a.mp4 0 3")


def test_an_mmaction_rawframes_list_names_its_frames():
    touch(*(f"data/wave/a/img_{number:05}.jpg" for number in range(1, 17)))
    name = "my_test_split_1_rawframes.txt"
    assert from_list("wave/a 16 0\nwave/absent 9 0", name) == [
        ("wave", "wave/a", (None, None)),
        ("wave", "wave/absent", None),
    ]
    assert [span for *_, span in from_list("wave/a 0 8 0\nwave/a 8 4 0", name)] == [(0, 8), (8, 12)]
    for line, message in (("wave/a 40 0", "holds 16"), ("wave/a 16 0 3", "several labels")):
        with pytest.raises(MornError, match=f"line 1.*{message}"):
            from_list(line, name)


@pytest.mark.parametrize(
    "names",
    [
        "सोना|सीना",
        "กิน|กัน",
        "படி|பாடு|பிடி",
        "عَلِم|عَلَم",
        "C|C++|C#",
        "1_11|11_1|1.11|111",
        "+1|-1|1",
        "wave 👍|wave 👎",
        "Maße|Masse",
    ],
)
def test_distinct_names_stay_distinct(names):
    assert len(set(map(match_key, names.split("|")))) == len(names.split("|"))


def test_spellings_of_one_name_are_one_class():
    assert len({match_key(name) for name in ("Café Visit", "cafe\u0301_visit", "CaféVisit", "café-visit")}) == 1
