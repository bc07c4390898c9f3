"""How long a practitioner waits: for an hour of footage, and for a first label. These use real weights."""

import os
from itertools import islice
from pathlib import Path

import av
import numpy as np

from benchmarks.scale import cell
from benchmarks.speed import clips_folder
from benchmarks.timing import Rows, command, fresh
from morn.heads import FewShotClassifier
from morn.pipeline import Source
from morn.pipeline.extraction import kept
from reference import making

RATE, LOOP_SECONDS = 30, 60
ACTIONS = ("waving", "jumping", "drumming", "cycling", "diving")


def write_720p(path: Path, clips: list[Path], minutes: int) -> Path:
    """One minute of the clips, enlarged, as H.264; then its packets again and again."""
    if not (loop := path.with_name("minute.mp4")).exists():
        frames = (frame for clip in clips for frame in av.open(clip).decode(video=0))
        with av.open(loop, "w") as container:
            stream = container.add_stream("libx264", rate=RATE, options={"preset": "veryfast", "g": "60"})
            stream.codec_context.width, stream.codec_context.height = 1280, 720
            for frame in islice(frames, RATE * LOOP_SECONDS):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))))
            container.mux(stream.encode())
    with av.open(path, "w") as container, av.open(loop) as first:
        stream = container.add_stream_from_template(first.streams.video[0])
        for minute in range(minutes):
            with av.open(loop) as source:
                for packet in (packet for packet in source.demux(video=0) if packet.size):
                    later = round(minute * LOOP_SECONDS / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + later, packet.dts + later, stream
                    container.mux(packet)
    return path


def ranges(path: Path, recording: Path, first: float) -> Path:
    """Five examples of each of five classes."""
    rows = [
        f"{recording},{name},{first + 60 * n + 11 * c},{first + 60 * n + 11 * c + 3}"
        for c, name in enumerate(ACTIONS)
        for n in range(5)
    ]
    path.write_text("\n".join(["path,label,start,end", *rows]))
    return path


def hour(work: Path, data: Path | None) -> Rows:
    os.environ["MORN_CACHE"] = str(work / "cache")
    clips, rows = sorted(clips_folder(work, data, 20).glob("*/*")), dict[str, dict]()
    command("morn-predict", "--classes", ",".join(ACTIONS), clips[0])  # the first use prepares the weights
    for column, minutes in (("6 minutes", 6), ("an hour", 60)):
        video = write_720p(work / f"{minutes}-minutes.mp4", clips, minutes)
        first, second = (ranges(work / f"examples-{start}.csv", video, start) for start in (1, 5))
        steps = {
            "events, the first time": ("morn-predict", "--events", "--support", first),
            "events, with other examples": ("morn-predict", "--events", "--support", second),
            "the same, with the review page": (
                "morn-predict",
                "--events",
                "--support",
                second,
                "--out",
                work / "r.html",
            ),
            "search by a new phrase": ("morn-search", f"--text=someone lifts {minutes} boxes"),
            "search by an example": ("morn-search", "--like", video, "--start=20", "--end=23"),
        }
        for step, line in steps.items():
            rows.setdefault(step, {"720p": step})[column] = cell(*line, video)
    return list(rows.values())


def examples(work: Path, data: Path | None) -> Rows:
    """The examples are stubs, with real clips' features under noise put in the cache for them."""
    os.environ["MORN_CACHE"] = str(work / "cache")
    rng, rows = np.random.default_rng(0), []
    with FewShotClassifier() as classifier:
        cache = classifier.model.cache
        real = cache.encode([Source(str(path)) for path in sorted(clips_folder(work, data, 10).glob("*/*"))])
        for classes, shots in ((5, 5), (100, 20), (10, 200)):
            folder = fresh(work, "examples")
            for label, shot in np.ndindex(classes, shots):
                (stub := folder / f"action {label}" / f"{shot}.mp4").parent.mkdir(parents=True, exist_ok=True)
                stub.write_bytes(rng.bytes(32))
                for kind, array in real[label % len(real)].arrays.items():
                    noisy = array * rng.lognormal(0, 0.5, array.shape)
                    kept.write(
                        cache.clip_file(kind, kept.kept_digest(str(stub))), {"features": noisy.astype(np.float16)}
                    )
            classifier.fit(folder).predict(real[0].source.path)  # caches the prompts
            times = [command("morn-predict", "--support", folder, _new_clips(work, n)).seconds for n in (1, 11)]
            further = f"{(times[1] - times[0]) / 10:.2f}"
            rows.append(
                {"examples": f"{classes} x {shots}", "first label, s": times[0], "each further clip, s": further}
            )
    return rows


def _new_clips(work: Path, count: int) -> Path:
    folder = fresh(work, "new")
    for number in range(count):
        making.write_video(folder / f"{number}.mp4", making.pictures(60, list(os.urandom(4)), size=(240, 320)))
    return folder
