"""The MORN paper's claims about HMDB51, tested on folds of jhmdb16."""

from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.folds import Pooled, Trainings, folds, shown
from benchmarks.timing import CUDA, Rows
from benchmarks.trained import UNTIL_NO_BETTER

SHOT = 5
DIM, SEEDS, RATE = (None, 3, 3e-5) if CUDA else (128, 1, 3e-4)  # a CPU would take days over the full width
MORN = {"head": "morn"}
ROWS = {
    "TRX": {"head": "trx"},
    "MORN": MORN,
    "MORN with the PRIDE loss": MORN | {"pride_loss": True},
    "no SE": MORN | {"se": "none"},
    "SE by MLP": MORN | {"se": "mlp"},
    **{f"SE of {heads} head{'s' * (heads > 1)}": MORN | {"se_heads": heads} for heads in (1, 8)},
    **{f"lambda {share}": MORN | {"lambda": share} for share in (0.2, 0.8)},
    "text in the features": MORN | {"mpe": "feature"},
    "MPE by concat + MLP": MORN | {"mpe": "concat-mlp"},
    "MPE by MLP + concat": MORN | {"mpe": "mlp-concat"},
    **{f"MPE of {n} head{'s' * (n > 1)}": MORN | {"mpe": "attention", "mpe_heads": n} for n in (1, 4, 8)},
    "STRM": {"head": "strm"},
    "MORN on STRM": {"head": "morn-strm"},
    "MORN on STRM with the PRIDE loss": {"head": "morn-strm", "pride_loss": True},
}
# Where the paper says it, the better row, the worse, and its lead in points where it prints one.
CLAIMS = [
    ("Table 1", "MORN", "TRX", 8.4),
    ("Table 1", "MORN on STRM", "STRM", 5.1),
    ("Table 3", "MORN with the PRIDE loss", "MORN", 0.1),
    ("Table 3", "MORN on STRM with the PRIDE loss", "MORN on STRM", 1.1),
    ("Table 5", "MORN", "MPE by concat + MLP", 24.3),
    ("Table 5", "MORN", "MPE by MLP + concat", 13.9),
    ("Table 5", "MORN", "MPE of 1 head", 5.3),
    ("Table 5", "MORN", "MPE of 4 heads", 1.2),
    ("Table 5", "MPE of 8 heads", "MORN", 0.8),
    ("Table 6", "MORN", "no SE", 2.4),
    ("Figure 1", "MORN", "text in the features", None),
    *(("Figure 5", "MORN", row, None) for row in ROWS if row.startswith(("SE", "lambda"))),
]
PRIDE_CLAIMS = [("MORN", "TRX", 10.0), ("MORN on STRM", "STRM", 7.1)]


def begin(work: Path, rows: list[str]) -> dict[str, Trainings]:
    kinds = {row: ("frames", "patches") if "STRM" in row else ("frames",) for row in rows}
    stores = {own: folds(work, "jhmdb16", own, DIM) for own in set(kinds.values())}
    return {
        row: Trainings(stores[kinds[row]], ROWS[row] | UNTIL_NO_BETTER | {"lr": RATE}, (SHOT,), SEEDS) for row in rows
    }


def verdict(low: float, high: float, claimed: float | None) -> str:
    """From the 95% interval of a lead."""
    return "held" if low > 0 else "not held" if high < (claimed or 0) else "undecided"


def claim_rows(work: Path) -> Rows:
    rows = []
    for row, trainings in begin(work, list(ROWS)).items():
        result, kept = trainings.at(SHOT), [curve.best_episode for curve in trainings.curves]
        rows.append({
            "row": row,
            "accuracy": f"{result.tally.accuracy:.1f} ± {result.tally.ci95():.1f}",
            "PRIDE": float(result.by_class("pride").mean()),
            "episode kept": f"{min(kept)} to {max(kept)}",
        })  # fmt: skip
    return rows


def claims(work: Path) -> Rows:
    results, rows = {row: trainings.at(SHOT) for row, trainings in begin(work, list(ROWS)).items()}, []

    def add(where: str, claim: str, claimed: float | None, lead: tuple[float, float]) -> None:
        paper, judged = "" if claimed is None else f"{claimed:+.1f}", verdict(lead[0] - lead[1], sum(lead), claimed)
        rows.append({"where": where, "claim": claim, "paper": paper, "ours": shown(lead), "verdict": judged})

    for where, better, worse, claimed in CLAIMS:
        add(where, f"{better} beats {worse}", claimed, results[better].lead(results[worse]))
    for better, worse, claimed in PRIDE_CLAIMS:
        gains = _gains(results[better], results[worse], "pride")
        half_width = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        add("Table 2", f"{better} has a higher PRIDE than {worse}", claimed, (gains.mean(), half_width))
    found = stats.pearsonr(*(_gains(results["MORN"], results["TRX"], field) for field in ("pride", "accuracy")))
    low, high = found.confidence_interval()
    claim = "a class's gains in PRIDE and in accuracy are correlated"
    ours = f"r = {found.statistic:.2f} ({low:.2f} to {high:.2f})"
    return [
        *rows,
        {"where": "Figure 3", "claim": claim, "paper": "", "ours": ours, "verdict": verdict(low, high, None)},
    ]


def _gains(better: Pooled, worse: Pooled, field: str) -> np.ndarray:
    return better.by_class(field) - worse.by_class(field)
