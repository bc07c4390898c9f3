"""The exceptions that MORN raises for problems a user can fix."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class MornError(Exception):
    """A request that cannot be met. The message names the cause and the fix."""


class ClipError(MornError):
    """One clip cannot be read. An extraction lists it and carries on."""


class StoreError(MornError):
    """A store is absent, damaged, unfinished, in use, or made with other settings."""


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def gist(error: BaseException) -> str:
    """The first sentence of a library's error."""
    return re.split(r"\.\s|\n", str(error))[0][:200]


def look_up[T](kind: str, name: str, registry: Mapping[str, T]) -> T:
    """`registry[name]`, where a miss lists the keys."""
    if name in registry:
        return registry[name]
    closest = get_close_matches(name, registry, n=len(registry) or 1, cutoff=0)
    raise MornError(f"Unknown {kind} {name!r}. Choose from: {some(closest, 40)}.")
