"""The base of every setting and every document that MORN saves."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from morn.pipeline.errors import MornError


class Record(BaseModel):
    """A typed, immutable record that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Build from a user's values, or say which is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, e['loc']))} = {e['input']!r:.60}: {e['msg']}." for e in error.errors()]
            raise MornError("\n".join(faults[:5])) from error


def without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that a caller gave, where None stands for a default that is decided elsewhere."""
    return {name: value for name, value in values.items() if value is not None}
