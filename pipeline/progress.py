"""Messages and progress bars. Both go to standard error, under the logger named `morn`."""

import logging
import sys

from tqdm import tqdm

log = logging.getLogger("morn")


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """A bar with rate and time left. Work that ends within a second shows none."""
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        delay=1,
        leave=False,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=not log.isEnabledFor(logging.INFO),
    )
