"""Where MORN keeps what it can make or download again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def user_cache() -> Path:
    """`$MORN_CACHE`, or the platform's cache folder."""
    return Path(os.environ.get("MORN_CACHE") or user_cache_path("morn"))
