"""The result of an evaluation. A run keeps its own in `test.json`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from morn.heads.results.intervals import Tally
from morn.pipeline import is_published_benchmark
from morn.pipeline.errors import some
from morn.pipeline.records import Record

FIXED = "fixed"  # the `split` of a result on a user's own support and test folders


class ClassResult(Record):
    accuracy: float
    pride: float | None = None
    pride_visual: float | None = None


class WorstClip(Record):
    id: str
    label: str
    taken_for: str
    """Most often."""
    mistakes: int
    queries: int


class Details(Record):
    """What reports and paired comparisons need, and a summary leaves out."""

    episodes: str = ""
    """A hash of the episodes, by clip id."""
    hits: Sequence[float] = ()
    counts: Sequence[int] = ()
    confusion: Sequence[tuple[int, int, int]] = ()
    """True class, predicted class and count, by place in `per_class`."""
    prototype_map: Sequence[tuple[float, float, int]] = ()
    worst: Sequence[WorstClip] = ()

    @property
    def tally(self) -> Tally:
        return Tally(np.array(self.hits), np.array(self.counts))


class Evaluation(Record):
    """Accuracies, intervals and coverage are in percent; PRIDE is times 100."""

    head: str
    accuracy: float
    ci95: float
    ci95_clips: float
    source_disjoint: float | None = None
    """The accuracy where no query shares a source with its class's support, if sources are known."""
    coverage: float
    clips_used: int
    clips_expected: int
    concealed: int = 0
    """Of the clips used, those with damage that the decoder painted over."""
    comparable: bool = False
    """Whether this is a whole published benchmark's test split."""
    episodes: int
    way: int
    shot: int
    split: str
    dataset: str
    modality: str = "both"
    features: dict[str, str] = {}
    """The kinds that the head read, each with its model's name, if it has one."""
    seen_classes: list[str] = []
    """Classes in this result that training or validation used. If there are any, it is not a novel-class figure."""
    baselines: dict[str, float]
    gains: dict[str, tuple[float, float]]
    """The lead over each baseline, and its paired 95% interval over clips."""
    calibration_error: float
    pride: float | None = None
    pride_visual: float | None = None
    pride_centred: float | None = None
    """In the head's own space, where the frozen recipe centres the features. Format 1 has None, and that as `pride`."""
    kept_untrained: bool = False
    """Whether validation preferred the weights from before the first episode."""
    kept: float | None = None
    """Of a fixed split: the clips of its classes that keep a label."""
    refused: float | None = None
    """Of a fixed split: the clips labelled `none` that get none."""
    per_class: dict[str, ClassResult]
    details: Details = Details()

    @property
    def protocol(self) -> str:
        if self.split == FIXED:
            return f"a fixed split of {self.way} classes"
        only = "" if self.modality == "both" else f", {self.modality} only"
        return f"{self.way}-way {self.shot}-shot, {self.episodes:,} episodes of the {self.split} split{only}"

    @property
    def has_old_pride(self) -> bool:
        return self.pride is not None and self.pride_centred is None

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before quoting the figure."""
        found = []
        if self.dataset == "demo":
            found.append("The demo data is synthetic.")
        if is_published_benchmark(self.dataset) and not self.comparable:
            found.append(
                "Not comparable with published figures: training or testing did not use the whole published split."
            )
        if "vjepa2" in self.features and self.dataset.startswith(("ssv2", "kinetics")):
            found.append("V-JEPA 2 was pretrained, without labels, on this benchmark's videos.")
        if self.concealed:
            found.append(f"{self.concealed} of the clips are damaged, and are used as a player would show them.")
        if self.kept_untrained:
            found.append("Validation kept the untrained weights, from before the first episode: no episode helped.")
        if self.has_old_pride:
            found.append("This PRIDE is of centred features, and not on the paper's scale. A new test gives that.")
        if self.seen_classes:
            found.append(f"Not a novel-class figure: training has seen {some(self.seen_classes)}.")
        return found

    def pairs_with(self, other: Evaluation) -> bool:
        return self.details.episodes == other.details.episodes != ""

    def summary(self) -> dict[str, Any]:
        return self.model_dump(exclude={"details"})
