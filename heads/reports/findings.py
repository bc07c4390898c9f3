"""What a report says about each run, in the terminal and on the page alike."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from morn.heads.evaluation.hallucination import Hallucinations
from morn.heads.results.evaluation import Evaluation
from morn.heads.runs.folder import Metrics


@dataclass(frozen=True)
class Gains:
    """A run's lead over the report's first, for each class that both have PRIDE for."""

    over: Path
    classes: list[str]
    pride: list[float]
    accuracy: list[float]

    @classmethod
    def between(cls, result: Evaluation, first: RunReport) -> Gains | None:
        pairs = {name: (own, first.test.per_class.get(name)) for name, own in result.per_class.items()}
        rows = [
            (name, own.pride - other.pride, own.accuracy - other.accuracy)
            for name, (own, other) in pairs.items()
            if other and own.pride is not None and other.pride is not None
        ]
        return cls(first.path, [r[0] for r in rows], [r[1] for r in rows], [r[2] for r in rows]) if rows else None

    @property
    def correlation(self) -> float | None:
        varied = len(self.classes) > 2 and np.ptp(self.pride) > 0 and np.ptp(self.accuracy) > 0
        return float(np.corrcoef(self.pride, self.accuracy)[0, 1]) if varied else None


@dataclass(frozen=True)
class RunReport:
    path: Path
    test: Evaluation
    metrics: Metrics
    first: RunReport | None = None
    """The run that this one is compared with."""
    hallucinations: Hallucinations | None = None
    pictures: dict[str, bytes] = field(default_factory=dict)
    """A JPEG of each of the worst clips that could be read, by its id."""

    @property
    def gains(self) -> Gains | None:
        return Gains.between(self.test, self.first) if self.first else None

    def findings(self) -> list[str]:
        lines = []
        if self.first and self.test.pairs_with(self.first.test):
            lead, interval = self.test.details.tally.paired_difference(self.first.test.details.tally)
            lines.append(f"Lead over {self.first.path}: {lead:+.2f} ± {interval:.2f} points, paired over clips.")
        elif self.first:
            lines.append(f"{self.first.path} was tested on other episodes, so there is no paired comparison.")
        if (gains := self.gains) and gains.correlation is not None:
            lines.append(
                f"Over {len(gains.classes)} classes, the gains in PRIDE and in accuracy have a correlation of "
                f"{gains.correlation:+.2f}."
            )
        for shift in self.hallucinations.shifts if self.hallucinations else []:
            lines.append(
                f"With {shift.missing} features missing, a {shift.shot}-shot prototype lies {shift.without:.3f} from "
                f"its class's centre; with them hallucinated {shift.hallucinated:.3f} ({abs(shift.closer):.1f}% "
                f"{'closer' if shift.closer > 0 else 'farther'}); with them real {shift.real:.3f}."
            )
        return lines

    def summary(self) -> dict[str, Any]:
        gains, study = self.gains, self.hallucinations
        return {
            "run": str(self.path),
            **self.test.summary(),
            "over_first": gains and asdict(gains) | {"correlation": gains.correlation},
            "prototype_shift": study and [asdict(shift) | {"closer": shift.closer} for shift in study.shifts],
        }
