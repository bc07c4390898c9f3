"""How far an accuracy can be trusted. Everything is in percent."""

from dataclasses import dataclass

import numpy as np

RESAMPLES = 2000
NORMAL_FROM = 5000  # with this many units the bootstrap has reached its normal limit


@dataclass(frozen=True)
class Tally:
    """Right answers and queries for each unit: a clip, or a group of clips from one source."""

    hits: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, correct: np.ndarray, units: np.ndarray) -> Tally:
        places = np.unique(units, return_inverse=True)[1].ravel()
        return cls(np.bincount(places, correct.ravel()), np.bincount(places))

    @property
    def accuracy(self) -> float:
        return float(100 * self.hits.sum() / self.counts.sum())

    def paired_difference(self, other: Tally) -> tuple[float, float]:
        """The paired difference from another head on the same episodes, and its interval."""
        difference = Tally(self.hits - other.hits, self.counts)
        return difference.accuracy, difference.ci95()

    def ci95(self) -> float:
        """Half the width of the central 95% of a bootstrap over units."""
        if len(self.counts) >= NORMAL_FROM:
            residuals = self.hits - self.counts * self.accuracy / 100
            return float(196 * np.linalg.norm(residuals) / self.counts.sum())
        drawn = np.random.default_rng(0).integers(len(self.counts), size=(RESAMPLES, len(self.counts)))
        low, high = np.percentile(self.hits[drawn].sum(1) / self.counts[drawn].sum(1), [2.5, 97.5])
        return float(50 * (high - low))


def ci95_episodes(correct: np.ndarray) -> float:
    """The field's interval, from `[episode, query]`. It covers only the sampling of episodes."""
    return float(196 * correct.mean(1).std() / np.sqrt(len(correct)))


def ci95_count(hits: float, total: int) -> float:
    """Agresti and Coull's interval, which stays wide where a few clips are all right."""
    share = (hits + 2) / (total + 4)
    return float(196 * np.sqrt(share * (1 - share) / (total + 4)))


def calibration_error(confidence: np.ndarray, correct: np.ndarray, bins: int = 15) -> float:
    """Expected calibration error of the top class, from 0 to 1, in bins of equal width."""
    places = np.minimum((confidence.ravel() * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(places, confidence.ravel() - correct.ravel())).sum() / confidence.size)
