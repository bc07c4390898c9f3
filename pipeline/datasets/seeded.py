"""Dividing classes into splits where the data comes with none."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping

WAY = 5  # every split that exists can fill a default episode


def split_by_seed(labels: Collection[str], seed: int, placed: Mapping[str, str]) -> dict[str, str]:
    """A split for each class: about 64% train, 12% val and 24% test, as in Kinetics' few-shot split.

    Classes in `placed` stay where they are. Under 15 classes leave none for validation, and under 10
    none for training.
    """
    total = len(labels)
    wanted = {"test": total, "val": 0, "train": 0}
    if total >= 2 * WAY:
        wanted["test"] = max(WAY, round(0.24 * total))
        wanted["val"] = max(WAY, round(0.12 * total)) if total >= 3 * WAY else 0
        wanted["train"] = total - wanted["test"] - wanted["val"]
    splits = {label: placed[label] for label in labels if label in placed}
    have = Counter(splits.values())
    for label in sorted(set(labels) - set(splits), key=lambda name: _lot(name, seed)):
        splits[label] = next(split for split in ("test", "train", "val") if have[split] < wanted[split])
        have[splits[label]] += 1
    return splits


def _lot(label: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}:{label}".encode()).digest()
