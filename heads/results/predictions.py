"""What a classifier says of one clip, or of one window."""

from dataclasses import dataclass, field
from typing import Any

from morn.pipeline import Source


@dataclass(frozen=True)
class Prediction:
    """`label` is None for "none of these", or where `error` says why the clip was not read."""

    path: str
    label: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    """Each class's probability, given that the clip shows one of them."""
    start: float | None = None
    end: float | None = None
    error: str | None = None
    concealed: bool | None = None
    """True where the clip is damaged, and was used as a player would show it."""
    score: float = field(default=0, repr=False)
    """As an event's."""
    source: Source = field(default=Source(""), repr=False, compare=False)

    def summary(self) -> dict[str, Any]:
        shown = {key: value for key, value in vars(self).items() if key not in ("score", "source")}
        return {key: value for key, value in shown.items() if value is not None or key == "label"}
