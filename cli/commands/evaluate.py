"""`morn-eval`."""

from typing import Any

import click

from morn.cli import command, hints
from morn.cli.command import PATH
from morn.cli.display import show_evaluation, show_events
from morn.pipeline.errors import MornError

FOR_EPISODES = {"features", "split", "way", "shot", "episodes", "modality", "pride", "root"}
FOR_CLIPS = {"encoder", "frames", "motion", "precision", "window"}
MOST_NAMED = 10  # files in a hint


@click.command(context_settings=command.HELP)
@click.argument("run", type=PATH, required=False)
@click.option("--head", help="In place of a run: text, proto, proto-text, instant or FILE.py:CLASS.")
@command.settings
@click.option("--features", type=PATH, help="The store. Default: the run's own.")
@click.option("--split", help="train, val, test (the default) or all.")
@command.way
@command.shot
@click.option("--episodes", type=int, help="Default: 10000.")
@click.option("--modality", help="What the clips have: both (the default), visual or audio.")
@click.option("--pride", is_flag=True, help="Also measure PRIDE.")
@click.option("--support", type=PATH, help="For a fixed split: examples as for morn-predict, or a saved classifier.")
@click.option("--test", type=PATH, help="For a fixed split: class folders or a CSV file. Rows with times are events.")
@click.option("--window", type=float, metavar="SECONDS", help="For events. Default: about the examples' length.")
@command.encoder
@command.frames
@command.motion
@command.precision
@command.root
@command.device
@command.seed("Decides the episodes. Default: 0.")
@command.guarded
def main(as_json: bool, settings: tuple[str, ...], **options: Any) -> None:
    """Test RUN (by default the newest) or a head that needs no training, beside three baselines."""
    if ("support" in options) != ("test" in options):
        raise MornError("A fixed split needs both --support DIR and --test DIR.")
    if wrong := sorted(options.keys() & (FOR_EPISODES if "support" in options else FOR_CLIPS)):
        raise MornError(f"--{wrong[0]} goes only with {'a store' if 'support' in options else '--support and --test'}.")
    from morn import heads

    measure = heads.evaluate_fixed if "support" in options else heads.evaluate
    result = measure(settings=command.parse_settings(settings), **options)
    has_events = hasattr(result, "events")
    if as_json:
        command.print_json(result.summary())
    else:
        (show_events if has_events else show_evaluation)(result)  # type: ignore[arg-type]
    if "support" in options and "head" not in options and not settings:
        _suggest_review(options, has_events)
    elif "support" not in options and "head" not in options:
        hints.next_step("morn-pride", "report", *([options["run"]] if "run" in options else []))


def _suggest_review(options: dict[str, Any], has_events: bool) -> None:
    from morn.pipeline import given

    test = options["test"]
    paths = [test] if test.is_dir() else list(dict.fromkeys(source.path for _, source in given.by_row(test)))
    if len(paths) <= MOST_NAMED:
        same = hints.as_words(options, "support", "run", *sorted(FOR_CLIPS), "device")
        hints.review(*same, *["--events"] * has_events, *map(hints.as_argument, paths))
