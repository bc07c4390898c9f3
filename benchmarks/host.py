"""The host's share of extraction, which sets the pace on a GPU: CPU time for each clip, over all processes."""

import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from unittest.mock import patch

import av
import open_clip
import torch

from benchmarks import host_probe, stock
from benchmarks.timing import Rows, command, fresh
from reference import making

ROUND_COUNT = 3
CLIP_COUNTS = {"UCF101": 318, "SSv2": 200, "Kinetics": 80, "1080p": 8}
# RN50's input size and feature width, for a few million multiplications.
CHEAP_ENCODER = {
    "embed_dim": 1024,
    "vision_cfg": {"image_size": 224, "patch_size": 56, "width": 8, "head_width": 8, "layers": 1},
    "text_cfg": making.TEXT_TOWER,
}


def host(work: Path, data: Path) -> Rows:
    """Each figure is the median of rounds in which the script and both settings take turns."""
    encoder = making.open_clip_folder(work / "cheap-encoder", CHEAP_ENCODER)
    kinetics = sorted(data.glob("videos/kinetics_*"))
    sources = {
        "UCF101": sorted(data.glob("ucf20/*/*.avi")),
        "SSv2": sorted(data.glob("videos/ssv2_*")),
        "Kinetics": kinetics,
        "1080p": [write_1080p(path, work / f"1080p-{path.name}") for path in kinetics],
    }
    rows = []
    for name, paths in sources.items():
        root = link_clips(work, paths, CLIP_COUNTS[name])
        rounds = [
            (measure_script(root), {motion: measure_ours(work, root, encoder, motion) for motion in ("flow", "none")})
            for _ in range(ROUND_COUNT)
        ]
        script = median(script for script, _ in rounds)
        for motion in ("flow", "none"):
            ours = {part: median(ours[motion][part] for _, ours in rounds) for part in ("workers", "main", "device")}
            ratio = (ours["workers"] + ours["main"]) / script
            rows.append({"clips": name, "`--motion`": motion, "script": script, **ours, "ratio": f"{ratio:.2f}"})
    return rows


def measure_ours(work: Path, root: Path, encoder: str, motion: str) -> dict[str, float]:
    """Return milliseconds a clip. With one torch thread, the encoding thread's clock covers all the device's work."""
    options = ["--dataset=folder", "--root", root, "--out", fresh(work, "s.zarr"), "--encoder", encoder]
    with patch.dict(os.environ, OMP_NUM_THREADS="1"):
        cost = command("python", host_probe.__file__, *options, "--motion", motion, "--device=cpu")
    clip_count = len(list(root.glob("*/*")))
    return {part: 1000 * seconds / clip_count for part, seconds in json.loads(cost.messages.splitlines()[-1]).items()}


def measure_script(root: Path) -> float:
    """Return milliseconds a clip for decoding and the transform. The DataLoader's collating and IPC are left out."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:  # The allocator's state must be fresh.
        return executor.submit(time_script_clips, sorted(root.glob("*/*"))).result()


def time_script_clips(paths: list[Path]) -> float:
    torch.set_num_threads(1)  # as in a DataLoader's worker
    clips = stock.Clips(paths, open_clip.image_transform(224, is_train=False))
    clips[0]
    start = time.process_time()
    for index in range(len(clips)):
        clips[index]
    return 1000 * (time.process_time() - start) / len(clips)


def link_clips(work: Path, paths: list[Path], clip_count: int) -> Path:
    """Return a dataset root with `clip_count` links, which cycle through `paths`."""
    root = fresh(work, "clips")
    (root / "action").mkdir(parents=True)
    for number, path in enumerate(islice(cycle(paths), clip_count)):
        (root / "action" / f"{number:05}{path.suffix}").symlink_to(path.resolve())
    return root


def write_1080p(source: Path, path: Path) -> Path:
    """Enlarge `source`, and encode it with x264's default settings."""
    if not path.exists():
        with av.open(source) as small, av.open(path, "w") as large:
            stream = large.add_stream("libx264", rate=30, width=1920, height=1080)
            for frame in small.decode(video=0):
                large.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))))
            large.mux(stream.encode())
    return path
