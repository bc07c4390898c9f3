"""`morn-pride`."""

from pathlib import Path
from typing import Any

import click

from morn.cli import command
from morn.cli.command import PATH
from morn.cli.display import say, show_evaluation, table


@click.group(context_settings=command.HELP)
def main() -> None:
    """Measure prototypes with PRIDE."""


@main.command()
@click.argument("runs", type=PATH, nargs=-1)
@click.option("--out", type=PATH, help="The HTML page. Default: report.html in the last run.")
@command.device
@command.seed("Draws other test episodes than the run's own.")
@command.guarded
def report(as_json: bool, runs: tuple[Path, ...], **options: Any) -> None:
    """Report PRIDE and accuracy for RUNS (by default the newest). Later runs are compared with the first."""
    from morn import heads

    result = heads.report(*runs, **options)
    if as_json:
        command.print_json(result.summary())
    else:
        for run in result.runs:
            say(f"Run: {run.path}")
            show_evaluation(run.test)
            rows = ((name, c.accuracy, c.pride, c.pride_visual) for name, c in run.test.per_class.items())
            click.echo()
            table(("class", "accuracy", "PRIDE", "visual PRIDE"), rows)
            for finding in run.findings():
                say(finding)
            click.echo()
        say(f"Report: {result.path}")
