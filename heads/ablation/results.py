"""A finished table: each row's mean over seeds, and its paired lead over the row it is held against."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from morn.heads.ablation.tables import Cell, Table
from morn.heads.ablation.trials import Trial
from morn.heads.results.evaluation import Evaluation
from morn.heads.results.intervals import Tally
from morn.heads.runs.folder import INFO, open_run
from morn.pipeline.errors import some


@dataclass(frozen=True)
class Line:
    """Percent, and PRIDE times 100. Intervals are 95%, and but for `ci95` over clips."""

    label: str
    store: str
    point: dict[str, Any]
    encoder: str
    shot: int
    accuracy: float
    ci95: float
    """Over episodes."""
    ci95_clips: float
    seed_deviation: float | None
    against: str | None
    lead: float | None
    lead_ci95: float | None
    pride: float | None
    pride_visual: float | None
    paper: float | None
    coverage: float
    runs: list[str]
    kept_episodes: list[int]
    """For each run, the episode whose weights validation kept. At 0, variants of one head are the same."""


@dataclass(frozen=True)
class Ablation:
    name: str
    title: str
    measure: str
    stem: Path
    """The files' path, less their suffix."""
    lines: list[Line]
    caveats: list[str]
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """For each reason, the rows that could not run."""

    def summary(self) -> dict[str, Any]:
        return asdict(self)

    def notes(self) -> list[str]:
        untrained = [line.label for line in self.lines if 0 in line.kept_episodes]
        said = [f"Validation kept the untrained weights, in some run, of: {some(dict.fromkeys(untrained))}."]
        return (
            self.caveats
            + said * bool(untrained)
            + [f"{len(rows)} rows not run: {reason}" for reason, rows in self.skipped.items()]
        )

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows as text, less the columns that say nothing."""
        rows = [
            {
                "row": line.label,
                "store": line.store if len({other.store for other in self.lines}) > 1 else "",
                **{key: str(value) for key, value in line.point.items()},
                "accuracy": f"{line.accuracy:.1f} ± {line.ci95_clips:.1f}",
                "sd over seeds": _text(line.seed_deviation),
                "paired lead": "" if line.lead is None else f"{line.lead:+.1f} ± {line.lead_ci95:.1f}",
                "over": line.against or "",
                "PRIDE": _text(line.pride),
                "visual PRIDE": _text(line.pride_visual),
                "kept episode": ", ".join(map(str, sorted(set(line.kept_episodes)))),
                "coverage": _text(line.coverage) if any(other.coverage < 100 for other in self.lines) else "",
                "encoder": line.encoder,
                f"paper's {self.measure} (tuned encoder)": _text(line.paper),
            }
            for line in self.lines
        ]
        header = [key for key in (rows[0] if rows else ["row"]) if not rows or any(row[key] for row in rows)]
        return header, [[row[key] for key in header] for row in rows]


def _text(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def collect(
    name: str, table: Table, plan: Sequence[tuple[Cell, list[Trial]]], faults: Mapping[Trial, str], out: Path
) -> Ablation:
    finished, skipped = [], dict[str, list[str]]()
    for cell, trials in plan:
        if fault := next(filter(None, map(faults.get, trials)), None):
            skipped.setdefault(fault, []).append(
                " ".join([cell.row.label, *(f"{k}={v}" for k, v in cell.point.items())])
            )
        else:
            finished.append((cell, trials, [result for trial in trials if (result := trial.result())]))
    lines, paths = [], {cell.store.path for cell, _ in plan}
    names = {path: path.name if len({own.name for own in paths}) == len(paths) else str(path) for path in paths}
    for cell, trials, results in finished:
        label, tally = cell.row.against or table.rows[0].label, _pooled(results)
        rivals = [
            (other.store is not cell.store, _pooled(theirs))
            for other, _, theirs in finished
            if other.row.label == label != cell.row.label
            and other.point == cell.point
            and results[0].pairs_with(theirs[0])
        ]
        lead = tally.paired_difference(min(rivals, key=lambda rival: rival[0])[1]) if rivals else (None, None)
        runs = [trial.path for trial in trials if (trial.path / INFO).exists()]
        lines.append(
            Line(
                label=cell.row.label,
                store=names[cell.store.path],
                point=cell.point,
                encoder=_encoder_state(trials[0].settings),
                shot=results[0].shot,
                accuracy=tally.accuracy,
                ci95=float(np.mean([result.ci95 for result in results])),
                ci95_clips=tally.ci95(),
                seed_deviation=float(np.std([r.accuracy for r in results], ddof=1)) if len(results) > 1 else None,
                against=label if rivals else None,
                lead=lead[0],
                lead_ci95=lead[1],
                pride=_mean([r.pride for r in results]),
                pride_visual=_mean([r.pride_visual for r in results]),
                paper=cell.paper,
                coverage=results[0].coverage,
                runs=list(map(str, runs)),
                kept_episodes=[run.metrics().best_episode for run in map(open_run, runs) if run.episodes_trained()],
            )
        )
    caveats = {
        f"{cell.store.path.name}: {caveat}": None
        for cell, _, (result, *_) in finished
        for caveat in [
            f"{result.episodes:,} test episodes.",
            *result.model_copy(update={"kept_untrained": False}).caveats,  # a column says that of each row
        ]
    }
    return Ablation(name, table.title, table.measure, out / name, lines, list(caveats), skipped)


def _pooled(results: Sequence[Evaluation]) -> Tally:
    """Every seed is tested on the same episodes."""
    return Tally(np.mean([result.details.hits for result in results], axis=0), results[0].details.tally.counts)


def _mean(values: Sequence[float | None]) -> float | None:
    return None if None in values else float(np.mean(np.array(values)))


def _encoder_state(settings: Mapping[str, Any]) -> str:
    return "frozen" if not settings["finetune"] else "text tuned" if settings["unfreeze"] == 0 else "tuned"
