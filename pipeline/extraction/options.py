"""The arguments of `extract` that are not about features, checked."""

from pathlib import Path

from pydantic import Field

from morn.pipeline import limits
from morn.pipeline.records import Record


class ExtractOptions(Record):
    dataset: str
    root: Path
    splits: Path | None
    views: int = Field(ge=1, le=limits.VIEWS)
    flip: bool
    templates: Path | None
    class_names: Path | None
    workers: int | None = Field(ge=1, le=limits.WORKERS)
    timeout: float | None = Field(gt=0)
    ray: str | None
    device: str | None
    seed: int | None = Field(ge=0)
