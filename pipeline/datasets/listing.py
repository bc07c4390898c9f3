"""What every dataset reader returns: clips with their classes and splits."""

from dataclasses import dataclass, field
from pathlib import Path

from morn.pipeline.datasets.files import Survey
from morn.pipeline.errors import MornError, some
from morn.pipeline.media.source import Source

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True, slots=True)
class Clip:
    """One clip. `label` is empty where it has none, and `source` is None where a list names no existing file."""

    id: str
    label: str
    split: str | None
    source: Source | None
    group: str = ""
    origin: str = ""
    """The list and line that name it, for messages."""


@dataclass(frozen=True)
class Request:
    """What a reader is told: where the data is, and any split lists."""

    root: Path
    splits: Path | None = None
    survey: Survey = field(default_factory=Survey)
    """Finds the clips, and keeps what was passed over."""


@dataclass
class Listing:
    """A dataset as found on disk. Paths are stored relative to `root`."""

    root: Path
    clips: list[Clip]
    published: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For a benchmark: each class's split and its number of clips."""

    def class_splits(self) -> dict[str, str | None]:
        """Each class's split. Refuses a class or a clip that stands in two."""
        seen: dict[str, Clip] = {}
        splits: dict[str, str | None] = {}
        shared: dict[str, None] = {}
        for clip in self.clips:
            first = seen.setdefault(clip.id, clip)
            where = f"{clip.origin}: " if clip.origin else ""
            if first.split != clip.split:
                raise MornError(f"{where}Clip {clip.id!r} is in two splits, {first.split} and {clip.split}.")
            if first.label != clip.label:
                raise MornError(f"{where}Clip {clip.id!r} has two labels, {first.label!r} and {clip.label!r}.")
            if clip.label and splits.setdefault(clip.label, clip.split) != clip.split:
                shared[clip.label] = None
        if shared:
            raise MornError(
                f"These classes are in two splits: {some(shared)}. Few-shot splits divide whole classes. "
                "To score a fixed split of the same classes, use: morn-eval --support DIR --test DIR"
            )
        self.clips = list(seen.values())
        return {label: split for label, (split, _) in self.published.items()} | splits
