"""The accuracy of `trx` and `morn` on principal axes, against the features' full width."""

from itertools import product
from pathlib import Path

from benchmarks.accuracy import at_both_shots
from benchmarks.development import SHOTS
from benchmarks.folds import Trainings, folds, shown
from benchmarks.timing import Rows
from morn.heads.models.trx import Trx

FULL_WIDTH = 1024
WIDTHS = (32, Trx.DEFAULT_WIDTH, 128)


def width(work: Path) -> Rows:
    """Default training settings and one seed. The width and the learning rate were chosen on the first two sets."""
    stores = {name: folds(work, name, ("frames",)) for name in ("jhmdb16", "ucf20")}
    stores |= {f"{name} (held out)": folds(work, name, ("frames",)) for name in ("lsa64",)}
    stores["ucf20-test (held out)"] = [work / "ucf20.zarr"]
    if not (work / "ucf20.zarr").exists():
        (work / "ucf20.zarr").symlink_to(Path("cache/ucf20.zarr").resolve())
    trainings = {
        (name, head, size): Trainings(stores[name], {"head": head, "width": size}, SHOTS, seeds=1)
        for name, head, size in product(stores, ("trx", "morn"), (FULL_WIDTH, *WIDTHS))
    }
    rows = []
    for name, head in product(stores, ("trx", "morn")):
        full = [trainings[name, head, FULL_WIDTH].at(shot) for shot in SHOTS]
        row = {"set": name, "head": f"`{head}`", "full width": at_both_shots([r.tally.accuracy for r in full])}
        for size in WIDTHS:
            narrow = [trainings[name, head, size].at(shot) for shot in SHOTS]
            row[f"{size} axes"] = at_both_shots([shown(a.lead(b)) for a, b in zip(narrow, full, strict=True)], "{}")
        rows.append(row)
    return rows
