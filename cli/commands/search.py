"""`morn-search`."""

from pathlib import Path
from typing import Any

import click

from morn.cli import command
from morn.cli.command import PATH
from morn.cli.display import table


@click.command(context_settings=command.HELP)
@click.argument("recordings", type=PATH, nargs=-1, required=True, metavar="FILE_OR_DIR...")
@click.option("--text", metavar="PHRASE", help="What to look for, in words.")
@click.option("--like", type=PATH, metavar="CLIP", help="What to look for, as an example.")
@click.option("--start", metavar="TIME", help="Where the example starts in its file, as 62.5 or 1:02.5.")
@click.option("--end", metavar="TIME", help="Where it ends.")
@click.option("--by", help="What of the example must match: path, gait or scene. Default: what matches best.")
@click.option("--window", type=float, metavar="SECONDS", help="A moment's length. Default: about the example's, or 4.")
@click.option("--top", type=int, help="How many moments to list. Default: 20.")
@command.encoder
@command.frames
@command.motion
@command.precision
@command.workers
@command.device
@command.seed("Has no effect: a search draws no random numbers.")
@command.guarded
def main(as_json: bool, recordings: tuple[Path, ...], **options: Any) -> None:
    """Rank the moments of some videos, which need no labels, by how well they match a phrase or an example."""
    from morn.heads import search
    from morn.pipeline.datasets.times import to_seconds

    options |= {side: to_seconds(options[side], 1, f"--{side}") for side in ("start", "end") if side in options}
    moments = [moment.summary() for moment in search(recordings, **options)]
    if as_json:
        command.print_json(moments)
    else:
        table(("path", "start", "end", "score"), (list(moment.values()) for moment in moments))
