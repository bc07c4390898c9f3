"""Stage one: datasets -> video -> encoders -> store."""

from typing import TYPE_CHECKING

from morn.pipeline.errors import MornError
from morn.pipeline.lazy import lazy_exports

if TYPE_CHECKING:
    from morn.pipeline.extraction.run import extract
    from morn.pipeline.store.reader import open_store

__all__ = ["MornError", "extract", "open_store"]
__getattr__ = lazy_exports(__name__, {"extract": "extraction.run", "open_store": "store.reader"})
