"""What every command shares: its options, its messages, and how a mistake ends it."""

import gc
import json
import logging
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from morn.pipeline.errors import MornError

PATH = click.Path(path_type=Path)
HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
INTERRUPTED = 130
GC_ALLOCATIONS = 100_000  # between collections. Importing torch makes a million objects, and no garbage

device = click.option("--device", help="cpu, cuda, cuda:1 or mps. Default: CUDA, else MPS, else the CPU.")
way = click.option("--way", type=int, help="Classes in an episode. Default: 5.")
shot = click.option("--shot", type=int, help="Support clips for each class. Default: 5.")
ray = click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster. 'local' starts one.")
root = click.option("--root", type=PATH, help="Where the videos are now, if a tuned encoder must read them.")
encoder = click.option(
    "--encoder",
    help="An open_clip model, MODEL@FILE, timm:MODEL or a fine-tuned run. Default: RN50 for a store, else ViT-B-32.",
)
frames = click.option("--frames", type=int, help="Frames sampled from each clip. Default: 8.")
motion = click.option("--motion", help="flow (the default); vjepa2, which is slower and better; or none.")
precision = click.option(
    "--precision", help="auto (the default): the fastest that the device has. Or float32, bfloat16, float16, int8."
)
workers = click.option("--workers", type=int, help="Decoding processes. Default: to suit the device.")
settings = click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="One setting. Repeatable.")


def seed(purpose: str) -> Callable:
    return click.option("--seed", type=click.IntRange(0, 2**63 - 1), help=purpose)


def guarded(function: Callable[..., None]) -> Callable[..., None]:
    """Adds `--json`, passes on only the options that were given, and turns mistakes into messages."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON value and nothing else.")
    @wraps(function)
    def run(as_json: bool, **options: Any) -> None:
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch asks Linux for huge pages, so faults are fewer
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # a waiting thread soon yields, as a busy machine needs
        gc.set_threshold(GC_ALLOCATIONS)
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        log = logging.getLogger("morn")
        log.handlers, log.propagate = [logging.StreamHandler()], False
        log.setLevel(logging.INFO)
        given = {key: value for key, value in options.items() if value is not None and value is not False}
        try:
            function(as_json, **given)
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # click ends quietly
        except (MornError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except (MemoryError, RuntimeError) as error:  # torch has no one type for this
            if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
                raise
            raise click.ClickException("Out of memory. Ask for fewer ways, shots or frames.") from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Finished work is kept.", err=True)
            sys.exit(INTERRUPTED)

    return run


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, default=str))


def key_values(pairs: Iterable[str]) -> dict[str, str]:
    table = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise MornError(f"Expected KEY=VALUE, and found {pair!r}.")
        table[key.strip()] = value.strip()
    return table


def typed(text: str) -> Any:
    """A value as TOML reads it. A bare word is a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    return {key: typed(value) for key, value in key_values(pairs).items()}
