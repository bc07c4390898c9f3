"""Time and peak memory of the commands on small and large stores."""

from pathlib import Path

from benchmarks.stores import SSV2_SIZED, synthetic_store
from benchmarks.timing import Rows, command, fresh
from morn.heads.models import HEADS

SMALL = {"train": (20, 16), "val": (5, 16), "test": (20, 16)}
UNTRAINED = ("text", "proto", "proto-text", "instant")
NO_TESTS = ("--val-episodes=0", "--test-episodes=0")
TRAINING, TESTING = 16, 500


def cell(name: str, *arguments: object) -> str:
    cost = command(name, *arguments)
    return f"{cost.seconds:.1f} s, {cost.gigabytes:.1f} GB"


def large_store(work: Path) -> Path:
    return synthetic_store(work / "ssv2-sized.zarr", SSV2_SIZED)


def train_and_test(work: Path, store: Path, head: str, *shape: str, episodes: int = TESTING) -> tuple[str, str]:
    if head in UNTRAINED:
        return "", cell("morn-eval", "--head", head, "--features", store, "--episodes", episodes, *shape)
    run = fresh(work, "run")
    trained = cell(
        "morn-train", "--features", store, "--head", head, "--out", run, "--episodes", TRAINING, *NO_TESTS, *shape
    )
    return trained, cell("morn-eval", run, "--episodes", episodes)


def every_head(work: Path) -> Rows:
    stores, rows = {"small": synthetic_store(work / "small.zarr", SMALL, patches=True), "large": large_store(work)}, []
    for head in HEADS:
        rows.append({"head": head})
        for size, store in stores.items():
            if size == "small" or "strm" not in head:
                rows[-1][f"train, {size}"], rows[-1][f"test, {size}"] = train_and_test(work, store, head)
    return rows


def shapes(work: Path) -> Rows:
    longer = synthetic_store(work / "16-frames.zarr", SSV2_SIZED | {"train": (64, 50)}, frames=16)
    cases = {
        "1-shot": (large_store(work), "--shot=1"),
        "20-way": (large_store(work), "--way=20"),
        "16 frames": (longer, "--way=5"),
    }
    rows = []
    for name, (store, shape) in cases.items():
        trained, tested = train_and_test(work, store, "morn-plus", shape, episodes=100)
        instant = train_and_test(work, store, "instant", shape, episodes=100)[1]
        rows.append({"shape": name, "train morn-plus": trained, "test morn-plus": tested, "test instant": instant})
    return rows


def large_stores(work: Path) -> Rows:
    """The tenfold store has features an eighth as wide, to fit a small disk."""
    tenfold = {split: (classes, 10 * size) for split, (classes, size) in SSV2_SIZED.items()}
    rows: dict[str, dict] = {}
    for size, zarr in (
        ("72,000", large_store(work)),
        ("720,000", synthetic_store(work / "tenfold.zarr", tenfold, dim=128)),
    ):
        hdf5 = fresh(work, "copy.h5")
        rows.setdefault("morn-cache convert", {})[f"{size}, HDF5"] = cell("morn-cache", "convert", zarr, hdf5)
        for column, store in ((f"{size}, Zarr", zarr), (f"{size}, HDF5", hdf5)):
            for verb in ("info", "clips", "verify", "prune"):
                rows.setdefault(f"morn-cache {verb}", {})[column] = cell("morn-cache", verb, store)
            run = fresh(work, "run")
            rows.setdefault("morn-train, to its first step", {})[column] = cell(
                "morn-train", "--features", store, "--out", run, "--episodes=0", *NO_TESTS
            )
            if size == "72,000":
                rows.setdefault("morn-eval --split all", {})[column] = cell(
                    "morn-eval", run, "--split=all", "--episodes=500"
                )
        hdf5.unlink()
    return [{"command": name, **dict(sorted(cells.items()))} for name, cells in rows.items()]
