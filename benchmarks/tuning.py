"""Fine-tuning RN50's last block against frozen features, on the first fold of jhmdb16."""

import csv
import shutil
from pathlib import Path

from benchmarks.folds import EPISODES, folds, shown
from benchmarks.footage import clips_of
from benchmarks.timing import CUDA, Rows
from morn.heads import evaluate, train
from morn.pipeline import extract, open_store

TRAINING = {"head": "morn", "shot": 1, "query": 1, "batch": 1, "val_episodes": 0, "test_episodes": 0}
TUNED = {"finetune": True, "unfreeze": 1, "encoder_lr": 1e-5, "chunk": 64 if CUDA else 8}
TRAINING_EPISODES = 4000 if CUDA else 256


def tuning(work: Path, data: Path) -> Rows:
    """Both runs see the same episodes. The tuned one sees fresh views of their clips."""
    split_of = {info.name: info.split for info in open_store(folds(work, "jhmdb16", ("frames",))[0]).catalog.classes}
    with (work / "fold.csv").open("w", newline="") as file:
        rows = [(clip.path, clip.label, clip.group, split_of[clip.label]) for clip in clips_of(data, "jhmdb16")]
        csv.writer(file).writerows([("path", "label", "group", "split"), *rows])
    if not (store := work / "fold.zarr").exists():
        shutil.copytree("cache/jhmdb16.zarr", store)
    extract("csv", root=work / "fold.csv", out=store)
    tallies = []
    for name, settings in (("frozen", {}), ("tuned", TUNED)):
        run = train(store, out=work / name, resume=True, episodes=TRAINING_EPISODES, settings=TRAINING | settings).run
        tallies.append(evaluate(run, shot=5, episodes=EPISODES).details.tally)
    frozen, tuned = tallies
    lead = shown(tuned.paired_difference(frozen))
    return [{"episodes": TRAINING_EPISODES, "frozen": frozen.accuracy, "tuned": tuned.accuracy, "paired lead": lead}]
