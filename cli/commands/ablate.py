"""`morn-ablate`."""

from pathlib import Path
from typing import Any

import click

from morn.cli import command, hints
from morn.cli.command import PATH
from morn.cli.display import say, table


@click.command(context_settings=command.HELP)
@click.option("--features", type=PATH, multiple=True, required=True, help="A store. Repeatable.")
@click.option(
    "--table",
    "tables",
    multiple=True,
    help="table1 to table6, figure1, figure5, or morn for all of those; methods; have-net, have-net-shots or "
    "have-net-modalities. Repeatable.",
)
@click.option("--grid", multiple=True, metavar="KEY=V1,V2", help="Try each value. Repeatable.")
@command.settings
@click.option("--seeds", type=int, help="Runs for each row. Default: 1.")
@click.option("--episodes", type=int, help="Training episodes. Default: to suit the training split.")
@click.option("--test-episodes", type=int, help="Default: 10000.")
@click.option("--out", type=PATH, help="The folder for runs and tables. Default: ablations.")
@command.ray
@command.device
@command.seed("The first training seed. Default: 0.")
@command.guarded
def main(
    as_json: bool,
    features: tuple[Path, ...],
    grid: tuple[str, ...],
    settings: tuple[str, ...],
    **options: Any,
) -> None:
    """Run a paper's table, or any grid of settings. Run it again to do only what is missing."""
    from morn.heads import ablate

    axes = {key: _values(text) for key, text in command.key_values(grid).items()}
    results = ablate(features, grid=axes, settings=command.parse_settings(settings), **options)
    if as_json:
        command.print_json([result.summary() for result in results])
    else:
        for result in results:
            say(result.title)
            table(*result.cells())
            for note in result.notes():
                say(note)
            say(f"Written to {result.stem}.md, .csv, .tex, .table.tex and .svg")
            click.echo()
    if runs := [run for line in results[0].lines for run in line.runs[:1]]:
        hints.next_step("morn-pride", "report", *runs[:2])


def _values(text: str) -> list[Any]:
    """`1,4,8`, `none,mlp` or `[2],[2,3]`."""
    listed = command.typed(f"[{text}]")
    return listed if isinstance(listed, list) else [command.typed(part.strip()) for part in text.split(",")]
