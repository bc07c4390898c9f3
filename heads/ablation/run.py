"""`ablate`: run the rows of some tables that are not yet finished, and write the tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from morn.heads.ablation.results import Ablation, collect
from morn.heads.ablation.tables import Grid, cells_of, choose_tables
from morn.heads.ablation.trials import Trial, run_trials
from morn.heads.ablation.writing import write_files
from morn.heads.runs.config import setting_names
from morn.heads.runs.own_heads import name_head
from morn.pipeline import limits, open_store
from morn.pipeline.errors import MornError, look_up
from morn.pipeline.progress import log
from morn.pipeline.records import without_none


def ablate(
    features: str | Path | Sequence[str | Path],
    *,
    tables: Sequence[str] = (),
    grid: Grid | None = None,
    settings: Mapping[str, Any] | None = None,
    seeds: int = 1,
    seed: int = 0,
    episodes: int | None = None,
    test_episodes: int | None = None,
    out: str | Path = "ablations",
    ray: str | None = None,
    device: str | None = None,
) -> list[Ablation]:
    """Run a paper's table, or any grid of settings. Called again, it runs only the rows that are missing.

    Args:
        features: A store, or several.
        tables: Names such as `table5`, `figure1` or `have-net`; `morn` is all of MORN's.
        grid: For each of some settings, the values to try.
        settings: Settings of `train`, for every row whose head has them.
        seeds: Runs for each row.
        seed: The first training seed.
        episodes: Training episodes. Default: to suit the training split.
        test_episodes: Default: 10,000.
        out: The folder for runs and tables.
        ray: The address of a Ray cluster to run on, or `local` to start one.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. Default: CUDA, else MPS, else the CPU.

    Returns:
        One result for each table, which lists any rows that could not run.
    """
    settings = {**(settings or {}), **without_none({"episodes": episodes, "test_episodes": test_episodes})}
    if "head" in settings:
        settings["head"] = name_head(settings["head"])
    if grid and "head" in grid:
        grid = {**grid, "head": list(map(name_head, grid["head"]))}
    if not tables and not grid:
        raise MornError("Name a --table, such as table5, or a --grid, such as lambda=0.2,0.5,0.8.")
    limits.check_range("--seeds", seeds, 1, limits.GRID_RUNS)
    stores = [open_store(path) for path in dict.fromkeys([features] if isinstance(features, str | Path) else features)]
    chosen, out = choose_tables([tables] if isinstance(tables, str) else tables, grid or {}), Path(out)
    cells = {name: list(cells_of(table, stores, settings, seeds)) for name, table in chosen.items()}
    every = [cell.settings for own in cells.values() for cell in own]
    known = dict.fromkeys(sorted({name for values in every for name in setting_names(values)}))
    for key in {key for values in every for key in values}:
        look_up("setting", key, known)
    plans = {
        name: [(c, [Trial.plan(out, c.store, {"seed": seed + n} | c.settings) for n in range(seeds)]) for c in own]
        for name, own in cells.items()
    }
    out.mkdir(parents=True, exist_ok=True)
    trials = dict.fromkeys(trial for plan in plans.values() for _, own in plan for trial in own)
    todo, faults = [trial for trial in trials if trial.result() is None], {}
    log.info("%d runs, of which %d are finished.", len(trials), len(trials) - len(todo))
    for number, (trial, fault) in enumerate(zip(todo, run_trials(todo, device, ray), strict=True), 1):
        log.info("Run %d of %d, %s: %s", number, len(todo), trial.path.name, fault or "finished.")
        faults[trial] = fault
    results = [collect(name, table, plans[name], faults, out) for name, table in chosen.items()]
    if not any(result.lines for result in results):
        raise MornError(f"No row could run. {next(iter(faults.values()), 'No store suits the table.')}")
    return [write_files(result) for result in results]
