"""The largest inputs that MORN accepts. docs/limits.md lists them for users."""

from morn.pipeline.errors import MornError

FRAMES = 64
VIEWS = 64
WORKERS = 1024
PIXELS = 8192 * 8192
ASPECT = 50
TEMPLATES = 256
LIST_BYTES = 256 * 2**20
WAY = 1000
SHOT = 100
SUPPORT = 5000
EPISODES = 10_000_000
SCORES = 100_000_000
TUPLES = 5000
ATTENTION = 200_000_000
GRID_RUNS = 10_000
WINDOWS = 2_000_000
HOURS = 48
REVIEWED = 10_000


def check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise MornError(f"{name} is {value:,}; it must be from {least:,} to {most:,}.")


def check_scores(episodes: int, way: int, shot: int) -> None:
    """An evaluation keeps a few numbers for each of these."""
    check_range("way x shot", way * shot, 0, SUPPORT)
    check_range("episodes x way x (way + shot)", episodes * way * (way + shot), 0, SCORES)
