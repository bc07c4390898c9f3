"""The two flow methods: their cost, and `instant`'s accuracy on each."""

from pathlib import Path

import numpy as np
import torch

from benchmarks.accuracy import at_both_shots
from benchmarks.development import HELD_OUT_SETS, SETS, SHOTS
from benchmarks.host_probe import read_cpu_clocks
from benchmarks.resplitting import arrays_of, saved, select_rows
from benchmarks.timing import Rows
from morn.heads import evaluate
from morn.pipeline import Store, open_store
from morn.pipeline.encoders.flow import FlowEncoder
from morn.pipeline.features.kinds import FlowSettings
from morn.pipeline.media.inputs import Framing, GrayPictures
from morn.pipeline.media.jobs import Decoding, Job
from morn.pipeline.media.worker_pool import DecodePool

MODELS = ("dis", "dis-lk")


def flow(work: Path) -> Rows:
    """Reads the frame features and the videos of `cache/SET.zarr`, and computes flow again by each method."""
    rows = []
    for name, splits in (SETS | HELD_OUT_SETS).items():
        path = Path(f"cache/{name.removesuffix('-test')}.zarr")
        arrays = arrays_of(path, splits, ("frames",))
        store = open_store(path)
        row = {"set": name + " (held out)" * (name in HELD_OUT_SETS)}
        tallies = {}
        milliseconds = {}
        for model in MODELS:
            features, milliseconds[model] = compute_flow(store, select_rows(store, splits).tolist(), model)
            features_path = saved(work / f"{name}-{model}.zarr", arrays | {"flow": features})
            tallies[model] = [evaluate(head="instant", features=features_path, shot=s).details.tally for s in SHOTS]
            row[f"`{model}`"] = at_both_shots([tally.accuracy for tally in tallies[model]])
        differences = [new.paired_difference(old) for old, new in zip(*tallies.values(), strict=True)]
        row["difference"] = at_both_shots(["{:+.1f} ± {:.1f}".format(*pair) for pair in differences], "{}")
        rows.append(row | {"CPU ms a clip": at_both_shots(list(milliseconds.values()), "{:.0f}")})
    return rows


def compute_flow(store: Store, rows: list[int], model: str) -> tuple[np.ndarray, float]:
    """Return the clips' features, and the worker's CPU milliseconds a clip beyond decoding the same frames."""
    encoder = FlowEncoder(FlowSettings(model=model), torch.device("cpu"))
    jobs = [Job(row, store.source(row), (("flow", 0),)) for row in rows]
    smallest_input = GrayPictures(encoder.needs.frames, Framing(size=16, squash=True, filter="area"))
    decodings = (
        Decoding({"flow": smallest_input}),
        Decoding({"flow": encoder.needs}, worker_functions=encoder.worker_functions),
    )
    seconds = []
    with DecodePool(1) as pool:
        list(pool.decode(jobs[:1], decodings[1]))  # the worker's imports
        for decoding in decodings:
            start = read_cpu_clocks()["workers"]
            results = list(pool.decode(jobs, decoding))
            seconds.append(read_cpu_clocks()["workers"] - start)
    return np.stack([result.arrays["flow", 0] for result in results]), 1000 * (seconds[1] - seconds[0]) / len(jobs)
