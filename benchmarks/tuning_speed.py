"""The time of one fine-tuning episode of RN50's last block, with the trunk's cache and without."""

from pathlib import Path

from benchmarks.speed import NO_TESTS
from benchmarks.timing import Rows, command, fresh

CLASS_COUNT = 5
CLIPS_PER_CLASS = 4
SHAPE = ("--head=morn", "--shot=1", "--query=1", "--set=batch=1", "--finetune", "--set=unfreeze=1")
# Two lengths for each value of `cached_views`. The cache is full before the shorter one ends.
EPISODE_COUNTS = {0: (2, 10), 4: (60, 160)}


def finetuning(work: Path, data: Path) -> Rows:
    """The difference between a longer and a shorter `morn-train` leaves out start-up and the filling of the cache."""
    root = fresh(work, "clips")
    for class_directory in sorted(data.glob("ucf20/*/"))[:CLASS_COUNT]:
        (root / "train" / class_directory.name).mkdir(parents=True)
        for path in sorted(class_directory.glob("*.avi"))[:CLIPS_PER_CLASS]:
            (root / "train" / class_directory.name / path.name).symlink_to(path)
    store = fresh(work, "store.zarr")
    command("morn-extract", "--dataset=folder", "--root", root, "--out", store, "--motion=none")
    rows = []
    for cached_views, (short_count, long_count) in EPISODE_COUNTS.items():
        options = ("--features", store, *SHAPE, *NO_TESTS, f"--set=cached_views={cached_views}")
        short_seconds, long_seconds = (
            command("morn-train", *options, "--episodes", count, "--out", fresh(work, "run")).seconds
            for count in (short_count, long_count)
        )
        episode_seconds = (long_seconds - short_seconds) / (long_count - short_count)
        rows.append({
            "`cached_views`": cached_views,
            "seconds an episode": f"{episode_seconds:.2f}",
            "start-up and filling the cache, s": short_seconds - short_count * episode_seconds,
        })  # fmt: skip
    return rows
