"""What training adds on novel classes: `morn-plus` beside `instant` and beside its rivals."""

from itertools import product
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.accuracy import at_both_shots
from benchmarks.development import FEATURES, SETS, SHOTS
from benchmarks.folds import Trainings, folds, shown
from benchmarks.timing import Rows

WITH_RIVALS = ("jhmdb16", "gestures")
GRIDS = {
    "otam": [{"lr": lr, "smoothing": smoothing} for lr, smoothing in product((3e-5, 3e-4), (0.1, 0.5))],
    "clip-fsar": [{"lr": lr, "beta": beta} for lr, beta in product((3e-6, 3e-5), (0, 0.5))],
}
UNTIL_NO_BETTER = {"without_val": "hold-out", "episodes": 8000, "batch": 4, "query": 2}
UNTIL_NO_BETTER |= {"val_every": 100, "val_episodes": 200, "patience": 3}
LEAST_EPISODES = 100
PLUS = {"head": "morn-plus", "width": 8, "tuples": 1}  # its MORN branch is shut here, so a small one saves time


def trained(work: Path) -> Rows:
    """One training serves both shots."""
    begun = {}
    for name, features in [*product(SETS, ["flow"]), *product(WITH_RIVALS, ["frames"])]:
        stores = folds(work, name, FEATURES[features])
        begun[name, features] = Trainings(stores, {"head": "instant"}, SHOTS, 1), Trainings(stores, PLUS, SHOTS)
    return [
        {
            "set": name,
            "features": features,
            "`instant`": at_both_shots([instant.at(shot).tally.accuracy for shot in SHOTS]),
            "`morn-plus`": at_both_shots([plus.at(shot).tally.accuracy for shot in SHOTS]),
            "paired lead": at_both_shots([shown(plus.at(shot).lead(instant.at(shot))) for shot in SHOTS], "{}"),
        }
        for (name, features), (instant, plus) in begun.items()
    ]


def rivals(work: Path) -> Rows:
    """On frames alone, which is all that they read. Validation on jhmdb16's first fold picks each one's settings."""
    stores = {name: folds(work, name, FEATURES["frames"]) for name in WITH_RIVALS}
    tried = {
        head: [(own, Trainings(stores["jhmdb16"][:1], {"head": head} | own | UNTIL_NO_BETTER, (), 1)) for own in grid]
        for head, grid in GRIDS.items()
    }
    chosen = {head: _best(trials) for head, trials in tried.items()}
    begun = {
        (name, head): Trainings(stores[name], {"head": head, "query": 2} | chosen[head], SHOTS)
        for name, head in product(stores, GRIDS)
    }
    rows = []
    for (name, head), rival in begun.items():
        plus = Trainings(stores[name], PLUS, SHOTS)
        rows.append({
            "set": name,
            "rival": f"`{head}`",
            "accuracy": at_both_shots([rival.at(shot).tally.accuracy for shot in SHOTS]),
            "lead of `morn-plus`": at_both_shots([shown(plus.at(shot).lead(rival.at(shot))) for shot in SHOTS], "{}"),
            "settings": ", ".join(f"{key} {value:g}" for key, value in chosen[head].items()),
        })  # fmt: skip
    return rows


def _best(trials: list[tuple[dict[str, Any], Trainings]]) -> dict[str, Any]:
    """With the number of episodes at which validation peaked."""

    def peak(trainings: Trainings) -> float:
        return mean(max(point.val_accuracy for point in curve.history) for curve in trainings.curves)

    settings, trainings = max(trials, key=lambda trial: peak(trial[1]))
    return settings | {"episodes": max(LEAST_EPISODES, median(curve.best_episode for curve in trainings.curves))}
