"""The real clips by class and source, and recordings joined from them. docs/accuracy.md names the sets."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from morn.heads.results.events import Event

SIZE, RATE, FADE = (320, 240), 25, 12  # the fade is in frames
SHOTS = 5


@dataclass(frozen=True)
class Clip:
    path: Path
    label: str
    group: str


def clips_of(data: Path, name: str) -> list[Clip]:
    """`ucf20` is its development classes, and `ucf20-all` has its test classes too."""
    if name == "gestures-other":
        return [Clip(path, "none", path.name) for path in sorted((data / name).rglob("*.mp4"))]
    if name.startswith("ucf20"):
        held_out = {line.split("/")[0] for line in (data / "splits/ucf20/test.txt").read_text().split()}
        paths = sorted(data.glob("ucf20/*/*.avi"))
        return [Clip(p, p.parent.name, p.name) for p in paths if name != "ucf20" or p.parent.name not in held_out]
    with (data / f"{name}.csv").open() as file:
        return [Clip(data / row["path"], row["label"], row["group"]) for row in csv.DictReader(file)]


def divide(clips: Sequence[Clip], rng: np.random.Generator) -> tuple[dict[str, list[Path]], list[Clip]]:
    """Five examples of each class, and the clips of the sources that gave no example."""
    groups = rng.permutation(sorted({clip.group for clip in clips})).tolist()
    examples: dict[str, dict[str, Path]] = {clip.label: {} for clip in clips}
    for clip in sorted(clips, key=lambda clip: groups.index(clip.group)):
        if len(examples[clip.label]) < SHOTS:
            examples[clip.label].setdefault(clip.group, clip.path)
    used = {group for own in examples.values() for group in own}
    return {label: list(own.values()) for label, own in examples.items()}, [c for c in clips if c.group not in used]


def join(path: Path, clips: Sequence[Clip], fade: bool) -> list[Event]:
    """Writes the clips one after another, with cuts or with cross-fades of half a second. Returns where each is."""
    events, written, tail = [], 0, list[np.ndarray]()
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=RATE, options={"preset": "veryfast", "crf": "20"})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for clip in clips:
            frames = list(_frames(clip.path))
            for number, earlier in enumerate(tail[: len(frames)]):
                frames[number] = (
                    earlier + (frames[number] - earlier.astype(float)) * (number + 1) / (FADE + 1)
                ).astype(np.uint8)
            start, tail = written + len(tail) / 2, frames[-FADE:] if fade else []
            for frame in frames[: len(frames) - len(tail)]:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
                written += 1
            events.append(Event(str(path), start / RATE, (written + len(tail) / 2) / RATE, clip.label, 1))
        container.mux(stream.encode())
    return events


def _frames(path: Path) -> Iterator[np.ndarray]:
    """At the recording's size and rate."""
    with av.open(path) as container:
        rate, given = float(container.streams.video[0].average_rate), 0
        for number, frame in enumerate(container.decode(video=0)):
            while given / RATE < (number + 1) / rate:
                given += 1
                yield frame.to_ndarray(width=SIZE[0], height=SIZE[1], format="rgb24")
