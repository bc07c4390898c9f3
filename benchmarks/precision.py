"""What `--precision auto` costs in accuracy. It reads `cache/SET-float32.zarr` beside each set's own store."""

from itertools import product
from pathlib import Path

import torch

from benchmarks.accuracy import at_both_shots
from benchmarks.development import FEATURES, HELD_OUT_SETS, SETS, SHOTS
from benchmarks.resplitting import arrays_of, saved
from benchmarks.timing import Rows
from morn.heads import evaluate


def precision(work: Path) -> Rows:
    splits = SETS | HELD_OUT_SETS
    rows = {name: {"set": name + " (held out)" * (name in HELD_OUT_SETS)} for name in splits}
    for name, features in product(splits, ("flow", "frames")):
        stem = f"cache/{name.removesuffix('-test')}"
        fast = arrays_of(Path(f"{stem}.zarr"), splits[name], FEATURES[features])
        exact = fast | arrays_of(Path(f"{stem}-float32.zarr"), splits[name], FEATURES["frames"])
        stores = [saved(work / f"{name}-{features}-{key}.zarr", own) for key, own in (("auto", fast), ("exact", exact))]
        changes = []
        for shot in SHOTS:
            ours, theirs = (evaluate(head="instant", features=store, shot=shot).details.tally for store in stores)
            changes.append("{:+.2f} ± {:.2f}".format(*ours.paired_difference(theirs)))
        cosines = torch.cosine_similarity(*(torch.from_numpy(own["frames"]).float() for own in (fast, exact)), -1)
        rows[name] |= {"mean cosine": f"{cosines.mean():.4f}", f"`instant` on {features}": at_both_shots(changes, "{}")}
    return list(rows.values())
