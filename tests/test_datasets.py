import csv
import hashlib
import io
import json
import re
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from morn.pipeline import MornError, limits
from morn.pipeline.datasets import DATASETS, audiovisual, is_published_split, published
from morn.pipeline.datasets.benchmarks import published_classes
from morn.pipeline.datasets.listing import Request
from morn.pipeline.datasets.names import match_key
from morn.pipeline.datasets.seeded import split_by_seed
from morn.pipeline.datasets.splitlists import read_split_list
from morn.pipeline.textfiles import write_table
from tests.shared import SHARED, needs_shared

SPLITS = ("train", "val", "test")

PUBLISHED_SIZES = {
    "ssv2": (67013, 1926, 2857),
    "ssv2-small": (6400, 1200, 2400),
    "kinetics": (6400, 1200, 2400),
    "ucf101": (9154, 1421, 2745),
    "hmdb51": (4280, 1194, 1292),
}


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def listed(dataset, root, splits=None):
    listing = DATASETS[dataset].read(Request(Path(root), splits and Path(splits)))
    listing.class_splits()
    return listing.clips


def published_lines(name):
    return {s: next((SHARED / "splits" / name).glob(f"{s}*")).read_text().strip().splitlines() for s in SPLITS}


def check_published(dataset, clips, expected):
    assert {(clip.split, clip.id) for clip in clips if clip.source} == expected
    for split in SPLITS:
        classes = {
            c.label: [own.id for own in clips if own.label == c.label]
            for c in {c.label: c for c in clips}.values()
            if c.split == split
        }
        assert is_published_split(dataset, split, classes)
        one, other, *_ = classes
        classes[other].append(classes[one].pop())  # the totals stay
        assert not is_published_split(dataset, split, classes)
    assert tuple(Counter(clip.split for clip in clips)[split] for split in SPLITS) == PUBLISHED_SIZES[dataset]


@needs_shared
@pytest.mark.parametrize(("dataset", "shared_percent"), [("hmdb51", 14), ("ucf101", 16)])
def test_whole_class_benchmarks(dataset, shared_percent):
    lines = published_lines(dataset)
    touch(*(f"data/archive/{line}.avi" for split in SPLITS for line in lines[split]))
    clips = listed(dataset, "data")
    check_published(dataset, clips, {(split, line.split("/")[1]) for split in SPLITS for line in lines[split]})
    test = [clip for clip in clips if clip.split == "test"]
    sizes, siblings = Counter(c.label for c in test), Counter((c.label, c.group) for c in test)
    chances = [(1 - (1 - (siblings[c.label, c.group] - 1) / (sizes[c.label] - 1)) ** 5) / sizes[c.label] for c in test]
    assert 100 * sum(chances) / len(sizes) == pytest.approx(shared_percent, abs=1.5)


@needs_shared
def test_kinetics():
    lines = published_lines("kinetics")
    touch(*(f"data/{line.split('/')[1]}.mp4" for split in SPLITS for line in lines[split]))
    replaced = lines["test"][0].split("/")[1]
    touch(f"data/replacement/{replaced}.mp4")
    clips = listed("kinetics", "data", SHARED / "splits/kinetics")
    check_published("kinetics", clips, {(split, line.split("/")[1][:11]) for split in SPLITS for line in lines[split]})
    assert [clip.id for clip in clips if "replacement" in clip.source.path] == [replaced[:11]]
    assert sum(clip.source is None for clip in listed("kinetics", "data", SHARED / "splits/kinetics-clip-fsar")) == 277


@needs_shared
def test_something_something():
    names = dict(csv.reader(io.StringIO((SHARED / "ssv2-labels/classes.csv").read_text())))
    Path("data/labels").mkdir(parents=True)
    for part in ("train", "validation"):
        rows = [line.split() for line in (SHARED / f"ssv2-labels/{part}.txt").read_text().splitlines()]
        entries = [
            {"id": r[0], "label": "a leak", "template": names[r[2]].replace("something", "[something]")} for r in rows
        ]
        Path(f"data/labels/{part}.json").write_text(json.dumps(entries))
    wanted = {
        dataset: {(split, line.split("/")[1]) for split, lines in published_lines(dataset).items() for line in lines}
        for dataset in ("ssv2", "ssv2-small")
    }
    touch(*{f"data/20bn-something-something-v2/{name}.webm" for pairs in wanted.values() for _, name in pairs})
    for dataset, splits in (("ssv2", None), ("ssv2-small", SHARED / "splits/ssv2-small")):
        clips = listed(dataset, "data", splits)
        check_published(dataset, clips, wanted[dataset])
        assert {match_key(clip.label) for clip in clips} <= set(map(match_key, names.values()))


@needs_shared
def test_the_facts_are_the_published_ones():
    for name, folder in (("kinetics-100", "kinetics"), ("smsm-100", "ssv2-small")):
        for split, digest in published.SHA256[name].items():
            assert (
                hashlib.sha256(next((SHARED / "splits" / folder).glob(f"{split}*")).read_bytes()).hexdigest() == digest
            )
    unseen = re.findall(r"'(.+?)'", (SHARED / "splits/audiosetzsl/unseen_class.txt").read_text())
    assert sorted(audiovisual.ZSL_SPLITS["test"]) == sorted(unseen)


@pytest.mark.parametrize(("dataset", "classes"), [("hmdb51", 51), ("ucf101", 101), ("ssv2", 100)])
def test_the_class_sizes_add_up(dataset, classes):
    facts = published_classes(dataset).values()
    assert len(facts) == classes
    assert tuple(sum(size for own, size in facts if own == split) for split in SPLITS) == PUBLISHED_SIZES[dataset]


def test_the_lists_are_downloaded_once_and_pinned(monkeypatch):
    Path("site/kinetics-100").mkdir(parents=True)
    for split in SPLITS:
        content = f"{split} class/{split:_<11}_000001_000011\n".encode()
        Path(f"site/kinetics-100/{split}.list").write_bytes(content)
        monkeypatch.setitem(published.SHA256["kinetics-100"], split, hashlib.sha256(content).hexdigest())
    touch("data/val_________000001_000011.mp4")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="site")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(published, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert [clip.label for clip in listed("kinetics", "data") if clip.source] == ["val class"]
        Path("site/kinetics-100/train.list").write_text("other/content")
        assert len(listed("kinetics", "data")) == 3
        monkeypatch.setenv("MORN_CACHE", "empty")
        with pytest.raises(MornError, match="not the pinned list"):
            listed("kinetics", "data")
        server.shutdown()
    with pytest.raises(MornError, match=r"http://127.0.0.1.*train\.list.*--splits"):
        listed("kinetics", "data")


def test_a_folder_passes_over_litter():
    touch(
        "d/wave/a.MP4",
        "d/wave/a.jpg",
        "d/wave/._a.mp4",
        "d/wave/Thumbs.db",
        "d/.DS_Store",
        "d/jump/b/1.jpg",
        "d/jump/b/2.jpg",
    )
    assert [(clip.label, clip.id) for clip in listed("folder", "d")] == [("jump", "jump/b"), ("wave", "wave/a.MP4")]


def test_a_class_or_a_clip_in_two_splits_is_refused():
    touch("d/train/wave/a.mp4", "d/Test/Wave/b.mp4")
    with pytest.raises(MornError, match=r"(?i)wave.*--support"):
        listed("folder", "d")
    Path("list.csv").write_text("path,label,split\na.mp4,wave,train\n./a.mp4,jump,test\n")
    with pytest.raises(MornError, match=r"'a\.mp4' is in two splits"):
        listed("csv", "list.csv")


NAMES = st.text("ab ,;\"é'-", min_size=1, max_size=6).map(lambda name: f"x{name}x")


@given(
    rows=st.dictionaries(NAMES, st.sampled_from(["wave", "a, b", 'say "hi"; go']), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    messy=st.booleans(),
)
def test_a_manifest_reads_the_same_however_it_was_saved(rows, separator, ending, encoding, messy):
    header, slash = (["Label ", "PATH"], "\\") if messy else (["label", "path"], "/")
    table = [["My clips"], [], header] if messy else [header]
    for name, label in rows.items():
        table += [[label, f"clips{slash}{name}.mp4"], *[["", ""]] * messy]
    with Path("list.csv").open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator, lineterminator=ending).writerows(table)
    assert {clip.id: clip.label for clip in listed("csv", "list.csv")} == {f"clips/{n}.mp4": c for n, c in rows.items()}


@given(
    names=st.lists(st.text("ab &()[]!", max_size=5).map(lambda name: f"x{name}x"), min_size=1, max_size=5),
    form=st.sampled_from(
        ["wave/{}", "wave\\{}.AVI", "train0//videos/wave/{}.mp4", "wave/{}.avi 7", '"wave/{}";;', " wave/{}\n"]
    ),
)
def test_a_split_list_reads_the_same_in_every_form(names, form):
    Path("train.txt").write_text("\n".join(map(form.format, names)), encoding="utf-8-sig", newline="\r\n")
    assert [(e.label, e.name) for e in read_split_list(Path("train.txt"), "train")] == [
        ("wave", name) for name in names
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,kind\na.mp4,wave", "needs a header row"),
        (b"path,label\n,wave", "line 2: a row needs a path"),
        (b"path,label,split\na.mp4,wave,dev", "use train, val or test"),
        (b"path,label,start,end\na.mp4,wave,5,3", "not after its start"),
        (b"path;label;start\na.mp4;wave;1,234", "decimals or thousands"),
        (b"path,label\na.mp4,caf\xe9", "not UTF-8"),
    ],
)
def test_a_bad_manifest_is_explained(content, message):
    Path("list.csv").write_bytes(content)
    with pytest.raises(MornError, match=message):
        listed("csv", "list.csv")


def test_a_huge_manifest_is_refused_unread():
    with Path("list.csv").open("wb") as file:
        file.truncate(limits.LIST_BYTES + 1)
    with pytest.raises(MornError, match="limit"):
        listed("csv", "list.csv")


@given(before=st.integers(1, 40), added=st.integers(0, 30), seed=st.integers(0, 9))
def test_a_seeded_split_keeps_its_classes_in_place(before, added, seed):
    first = split_by_seed([str(n) for n in range(before)], seed, {})
    second = split_by_seed([str(n) for n in range(before + added)], seed, first)
    assert first.items() <= second.items() and len(second) == before + added
    assert before < 5 or min(Counter(first.values()).values()) >= 5


def test_a_written_cell_is_no_formula():
    text = io.StringIO()
    write_table(text, [["=1+1", "@a", " -2", -2.5, "a,b"]])
    assert text.getvalue() == "'=1+1,'@a,' -2,-2.5,\"a,b\"\n"
