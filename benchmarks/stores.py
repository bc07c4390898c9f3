"""Stores of synthetic features. Timings do not depend on what features mean."""

from pathlib import Path

import numpy as np

from reference.making import store_of

HMDB_SIZED = {"train": (31, 138), "val": (10, 120), "test": (10, 130)}
SSV2_SIZED = {"train": (64, 1050), "val": (12, 160), "test": (24, 120)}


def synthetic_store(
    path: Path, splits: dict[str, tuple[int, int]], frames: int = 8, dim: int = 1024, patches: bool = False
) -> Path:
    """`splits` gives each split's classes and the clips in each. Made once."""
    if path.exists():
        return path
    rng = np.random.default_rng(0)
    split_of = [split for split, (classes, _) in splits.items() for _ in range(classes)]
    labels = np.repeat(np.arange(len(split_of)), [splits[split][1] for split in split_of])
    centres = 0.15 * rng.standard_normal((len(split_of), dim), np.float32)
    names = np.array([f"action {number}" for number in range(len(split_of))])
    features = np.empty((len(labels), frames, dim), np.float16)
    for rows in np.array_split(np.arange(len(labels)), 1 + len(labels) // 2000):
        clips = centres[labels[rows], None] + rng.standard_normal((len(rows), 1, dim), np.float32)
        features[rows] = clips + 0.5 * rng.standard_normal((len(rows), frames, dim), np.float32)
    arrays = {
        "frames": features,
        "audio": features[:, 0, : dim // 2],
        "text": centres[:, None] + 0.3 * rng.standard_normal((len(names), 16, dim), np.float32),
        "classes": names,
        "labels": names[labels],
        "split": np.array(split_of)[labels],
    }
    if patches:
        arrays["patches"] = features[:, :, None] + rng.standard_normal((1, frames, 16, dim)).astype(np.float16)
    store_of(path, arrays).with_suffix(".npz").unlink()
    return path
