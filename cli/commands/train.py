"""`morn-train`."""

import logging
import os
from typing import Any

import click

from morn.cli import command, hints
from morn.cli.command import PATH
from morn.cli.display import say, show_evaluation


@click.command(context_settings=command.HELP)
@click.option("--features", type=PATH, help="The store to train on.")
@click.option("--head", help="morn-plus (the default), morn, trx, strm, otam, clip-fsar and others, or FILE.py:CLASS.")
@click.option("--preset", help="A row of the paper, such as trx-c, trx-m, trx-mp or strm-m.")
@click.option("--config", type=PATH, help="A TOML file of settings.")
@command.settings
@click.option("--out", type=PATH, help="The run's folder. Default: runs/STORE-HEAD.")
@command.way
@command.shot
@click.option("--query", type=int, help="Training queries for each class. Default: 5, or as many as fit.")
@click.option("--episodes", type=int, help="Training episodes. Default: to suit the training split.")
@click.option("--val-episodes", type=int, help="Episodes in each validation; 0 skips it. Default: 1000.")
@click.option("--test-episodes", type=int, help="Episodes in the final test; 0 skips it. Default: 10000.")
@click.option("--resume", is_flag=True, help="Continue the run in --out, or the newest.")
@click.option("--finetune", is_flag=True, help="Train the encoder too, from the videos.")
@command.root
@command.workers
@command.device
@command.seed("Decides the starting weights and the training episodes. Default: 0.")
@command.guarded
def main(as_json: bool, settings: tuple[str, ...], **options: Any) -> None:
    """Train a head on a store, choose its best weights on the validation classes, and test it."""
    from morn.heads import train

    speaks = os.environ.get("RANK", "0") == "0"  # under torchrun, only the first process does
    logging.getLogger("morn").disabled = not speaks
    result = train(settings=command.parse_settings(settings), **options)
    if not speaks:
        return
    if as_json:
        command.print_json({"run": result.run, "test": result.test and result.test.summary()})
    else:
        say(f"Run: {result.run}")
        if result.test:
            show_evaluation(result.test)
    if result.test:
        hints.next_step("morn-pride", "report", result.run)
