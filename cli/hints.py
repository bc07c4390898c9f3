"""The suggested next command. It has no blanks to fill in, so it works as it is pasted."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

USUAL_WAY = USUAL_SHOT = 5


def next_step(*words: object) -> None:
    click.echo(f"Next: {shlex.join(map(str, words))}", err=True)


def as_words(options: Mapping[str, Any], *names: str) -> list[str]:
    """Those of `names` that were given, as they would be typed."""
    flags = {f"--{name.replace('_', '-')}": options[name] for name in names if name in options}
    return [word for flag, value in flags.items() for word in ([flag] if value is True else [flag, str(value)])]


def as_argument(path: object) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def review(*words: object) -> None:
    from morn.pipeline.outputs import first_free, is_noted

    next_step("morn-predict", *words, "--out", f"{first_free(Path('review'), ['.html'], is_noted)}.html")


def use_store(path: str | Path) -> None:
    """Train on it if it allows that, or else test on it, with episodes that fit. If none do, say nothing."""
    from morn.pipeline import SPLITS, open_store
    from morn.pipeline.store.maintenance import largest_episode

    with open_store(path) as store:
        splits = {info.split for info in store.catalog.classes}
        trains = {"train", "test"} <= splits
        way, shot = largest_episode(store, SPLITS if trains else ["test"])
        has_text = store.features.text_encoder is not None
    words = ["morn-train", *["--head", "trx"] * (not has_text)] if trains else ["morn-eval", "--head", "instant"]
    if way > 1 and shot:
        sizes = [*["--way", way] * (way < USUAL_WAY), *["--shot", shot] * (shot < USUAL_SHOT)]
        next_step(*words, "--features", path, *sizes)
