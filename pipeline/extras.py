"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from morn.pipeline.errors import MornError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MornError(
            f"{purpose} needs the '{extra}' extra. In a clone of MORN, run: pip install \".[{extra}]\""
        ) from error
