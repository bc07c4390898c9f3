"""The development sets, as stores of just the features that a measurement is to see."""

from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.resplitting import arrays_of, saved
from morn.pipeline import TEMPLATES, FeatureCache, FeatureChoice

SHOTS = (1, 5)
SETS = {"gestures": ("test",), "weizmann": ("test",), "jhmdb16": ("test",), "ucf20": ("train", "val")}
HELD_OUT_SETS = {"ucf20-test": ("test",), "lsa64": ("test",), "hand-skeletons": ("test",)}  # used for no choice
GENERATED = {"demo": ("train", "val")}  # its classes differ in both object and direction, as none of the real sets' do
FEATURES = {"frames": ("frames",), "flow": ("frames", "flow"), "vjepa2": ("frames", "flow", "vjepa2")}


def development(work: Path, name: str, features: str, numbered: bool = False, encoder: str = "RN50") -> Path:
    """From `cache/NAME.zarr`, with the frames of `cache/NAME-ENCODER.zarr` for another encoder than RN50."""
    path = work / f"{name}-{encoder}-{features}{'-numbered' * numbered}.zarr"
    if path.exists():
        return path
    splits = (SETS | GENERATED)[name]
    arrays = arrays_of(Path(f"cache/{name}.zarr"), splits, FEATURES[features])
    if encoder != "RN50":
        arrays |= arrays_of(Path(f"cache/{name}-{encoder}.zarr"), splits, FEATURES["frames"])
    if numbered:
        arrays["text"] = numbered_prompts(encoder)[: len(arrays["classes"])]
    return saved(path, arrays)


@cache
def numbered_prompts(encoder: str) -> np.ndarray:
    """Of classes named `class_01`, `class_02` and so on."""
    features = FeatureCache(FeatureChoice.from_options(encoder=encoder))
    features.close()
    return features.encode_classes([f"class_{number:02}" for number in range(1, 21)], TEMPLATES)
