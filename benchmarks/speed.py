"""Ours beside the peers. Ours is timed through the installed commands, start-up included."""

import os
import re
import subprocess
import sys
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks import stock
from benchmarks.stores import HMDB_SIZED, synthetic_store
from benchmarks.timing import CUDA, DEVICE, Rows, command, fresh, seconds_of
from morn.heads.data.features import FeatureSource
from morn.heads.data.sampler import Shape, sample_episodes
from morn.heads.data.split import select_split
from morn.heads.runs.folder import open_run
from morn.pipeline import open_store
from morn.pipeline.matmul import has_bfloat16
from reference import literal, making

TEST_EPISODES = 10_000
TRAINING_EPISODES = 75_000 if CUDA else 1920
FULL_WIDTH = 1024
NO_TESTS = ("--val-episodes=0", "--test-episodes=0")
LITERAL_RIVALS = {"otam": literal.otam, "clip-fsar": literal.clip_fsar}
# Each encoder's names in open_clip, and the clips that it is timed on.
ENCODERS = {
    "RN50": ("RN50-quickgelu", "openai", 318),
    "ViT-B-32": ("ViT-B-32-quickgelu", "openai", 160),
    "ViT-B-16-SigLIP2": ("ViT-B-16-SigLIP2", "webli", 48),
}
MORE_ON_CUDA, PEER_SHARE = 25, 1 / 4 if CUDA else 1 / 12
PEER_CHOICES = [f"{batch},{os.cpu_count()}" for batch in (8, 32)] if CUDA else ["1,0", "1,1", "2,1"]  # batch, workers


def row(work: str, unit: str, ours: float, peer: float) -> dict:
    return {"work": work, "unit": unit, "MORN": f"{ours:.4g}", "peer": f"{peer:.3g}", "ratio": ours / peer}


def literal_rate(run: Path, store: Path, training: bool) -> float:
    """Episodes a second of the literal head, on features that are already on the device."""
    head, rival = open_run(run).load_head().to(DEVICE), LITERAL_RIVALS.get(run.name)
    source = FeatureSource(select_split(open_store(store), "test", ["frames"], 10), ["frames"], torch.device(DEVICE))
    source.hold()
    episodes = 100 if CUDA else 6 if training else 16
    sampled = sample_episodes(source.split, Shape(5, 5, 5 if training else 1), episodes, (0,), False)

    def one(number: int) -> None:
        support, query = (source.take(clips[number].ravel()).frames for clips in (sampled.support, sampled.query))
        given = (
            head,
            support.unflatten(0, (5, 5)),
            query,
            source.prompts(sampled.classes)[0].mean[sampled.classes[number]],
        )
        with torch.set_grad_enabled(training):
            logits = rival(*given) if rival else literal.episode(*given, 0.1 * training)[0]
            if training:
                labels = torch.from_numpy(sampled.labels[number]).to(DEVICE)
                torch.nn.functional.cross_entropy(logits, labels).backward()

    return 1 / median(seconds_of(partial(one, number)) for number in range(len(sampled)))


def heads(work: Path) -> Rows:
    """`trx` and `morn` at their default width against both literal heads, and at the full width against that one."""
    store, rows = synthetic_store(work / "hmdb-sized.zarr", HMDB_SIZED), []
    for head in ("trx", "morn"):
        default = measure_head(work, store, head, TRAINING_EPISODES)
        full = measure_head(work, store, head, TRAINING_EPISODES // 4, f"--set=width={FULL_WIDTH}")
        pairs = {"default, full": (default, full), "both full": (full, full), "both default": (default, default)}
        for stage, (widths, (ours, peer)) in product(default, pairs.items()):
            rows.append({"widths": widths} | row(f"{stage} {head}", "episodes/s", ours[stage][0], peer[stage][1]))
    for head in LITERAL_RIVALS:
        rates = measure_head(work, store, head, 0)["evaluate"]
        rows.append({"widths": "both full"} | row(f"evaluate {head}", "episodes/s", *rates))
    return sorted(rows, key=lambda result: result["work"].split()[0])


def measure_head(work: Path, store: Path, head: str, episodes: int, *options: str) -> dict[str, tuple[float, float]]:
    """Return, for "train" and "evaluate", the episodes a second of our command and of the literal head."""
    run = fresh(work, head)
    arguments = ["--features", store, "--head", head, "--out", run, "--episodes", episodes, *NO_TESTS, *options]
    training_seconds = command("morn-train", *arguments).seconds
    rates = {"train": (episodes / training_seconds, literal_rate(run, store, True))} if episodes else {}
    return rates | {"evaluate": (TEST_EPISODES / command("morn-eval", run).seconds, literal_rate(run, store, False))}


def clips_folder(work: Path, data: Path | None, count: int) -> Path:
    """Links to clips of UCF101, or to a generated stand-in of that size and codec."""
    folder, real = fresh(work, "clips"), sorted(data.glob("ucf20/*/*.avi")) if data else []
    if not real:
        texture = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)
        moving = [np.roll(texture.repeat(4, 0).repeat(4, 1), step, 1) for step in range(180)]
        real = [making.write_video(fresh(work, "stand-in.mp4"), moving, "mpeg4", {"g": "12"}, rate=30)]
    (folder / "action").mkdir(parents=True)
    for number, place in enumerate(islice(cycle(np.random.default_rng(0).permutation(len(real))), count)):
        (folder / "action" / f"{number:05}{real[place].suffix}").symlink_to(real[place].resolve())
    return folder


def extraction_rate(work: Path, folder: Path, *options: str) -> float:
    cost = command("morn-extract", "--dataset=folder", "--root", folder, "--out", fresh(work, "s.zarr"), *options)
    return len(list(folder.glob("*/*"))) / cost.seconds


def stock_rate(folder: Path, encoder: str, autocast: bool) -> float:
    """Start-up, and the best of its settings on a part of the clips, scaled up to all."""
    clips = len(list(folder.glob("*/*")))
    timed = round(PEER_SHARE * clips)
    cost = command("python", stock.__file__, folder, timed, *ENCODERS[encoder][:2], DEVICE, autocast, *PEER_CHOICES)
    times = [float(seconds) for seconds in re.findall(r"^seconds (\S+)", cost.messages, re.MULTILINE)]
    start_up = cost.seconds - sum(times) - 2 * min(times) / timed  # it warms up on two clips
    return clips / (start_up + min(times) * clips / timed)


def extraction(work: Path, data: Path | None) -> Rows:
    rows, is_halved = [], has_bfloat16(torch.device(DEVICE))
    for encoder, (*_, clips) in ENCODERS.items():
        folder, ours = clips_folder(work, data, clips * (MORE_ON_CUDA if CUDA else 1)), f"--encoder={encoder}"
        extraction_rate(work, clips_folder(work, data, 1), ours)  # the first use downloads the weights
        plain, peer = extraction_rate(work, folder, ours, "--motion=none"), stock_rate(folder, encoder, False)
        rows.append(row(f"{encoder}, `--motion none`", "clips/s", plain, peer))
        if is_halved:
            rows.append(row("against the script under autocast", "clips/s", plain, stock_rate(folder, encoder, True)))
        if encoder == "RN50":
            rows.append(row("RN50, default settings", "clips/s", extraction_rate(work, folder), peer))
        if encoder == "RN50" and not CUDA:
            exact = extraction_rate(work, folder, "--motion=none", "--precision=float32")
            rows.append(row("RN50, `--motion none --precision float32`", "clips/s", exact, peer))
    return rows


def busy(work: Path, data: Path | None) -> Rows:
    """Alone, and then beside a process that keeps one core busy."""
    store, folder = synthetic_store(work / "hmdb-sized.zarr", HMDB_SIZED), clips_folder(work, data, 48)
    training = ("morn-train", "--features", store, "--head=morn", "--episodes=120", *NO_TESTS)
    jobs = {
        "morn-extract": lambda: extraction_rate(work, folder),
        "morn-train": lambda: 1 / command(*training, "--out", fresh(work, "run")).seconds,
    }
    rows = []
    for name, rate in jobs.items():
        quiet = rate()
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                rows.append({"command": f"`{name}`", "percent of its quiet speed": 100 * rate() / quiet})
            finally:
                other.kill()
    return rows
