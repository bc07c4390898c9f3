"""`morn-predict`."""

import csv
import sys
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from morn.cli import command, hints
from morn.cli.command import PATH
from morn.cli.display import plain, table
from morn.pipeline.errors import MornError
from morn.pipeline.textfiles import write_table

if TYPE_CHECKING:
    from morn.heads.prediction.classifier import FewShotClassifier
    from morn.heads.results.events import Event
    from morn.heads.results.predictions import Prediction

NONE = "(none of these)"
KEPT_IN_HINT = "support classes run events window always_label threshold encoder frames motion precision device"


@click.command(context_settings=command.HELP)
@click.argument("clips", type=PATH, nargs=-1, metavar="CLIP_OR_DIR...")
@click.option(
    "--support", type=PATH, help="Examples: class folders, a CSV file (path,label,start,end) or a saved file."
)
@click.option("--classes", help='Classes that have only a name: "a,b,c".')
@click.option("--run", type=PATH, help="A trained run to use in place of the instant head.")
@click.option("--save", type=PATH, help="Write the classifier to this file, for a later --support.")
@click.option("--events", is_flag=True, help="Find where each class occurs in long recordings.")
@click.option("--window", type=float, metavar="SECONDS", help="Label consecutive windows; with --events, their length.")
@click.option("--always-label", is_flag=True, help='Never answer "none of these".')
@click.option("--threshold", type=float, help="The least probability for a label, in place of the test of likeness.")
@click.option("--out", type=PATH, help="Also write .csv, .json, .vtt, .eaf, .ls.json, or the review page: .html.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every class's probability.")
@command.encoder
@command.frames
@command.motion
@command.precision
@command.workers
@command.device
@command.seed("Has no effect: prediction draws no random numbers.")
@command.guarded
def main(as_json: bool, clips: tuple[Path, ...], as_csv: bool = False, **options: Any) -> None:
    """Label clips, or find events in recordings, from a few examples of each class, from class names, or from both."""
    if as_json and as_csv:
        raise MornError("Choose one of --json and --csv.")
    same = hints.as_words(options, *KEPT_IN_HINT.split())
    support, names, save = options.pop("support", None), options.pop("classes", ""), options.pop("save", None)
    finds_events = options.pop("events", False)
    asked = {key: options.pop(key) for key in ("window", "threshold", "always_label", "out") if key in options}
    if not clips and ("out" in asked or not (support or save)):
        raise MornError("Name the clips to label, after the options.")
    from morn.pipeline import given

    files = given.expand(clips)  # a wrong path is refused before any model loads
    from morn.heads.prediction.classifier import open_classifier

    classes = next(csv.reader([names.replace("\n", ",")], skipinitialspace=True))
    with open_classifier(support, classes, **options) as classifier:
        _show_check(classifier)
        if save:
            classifier.save(save)
        found = (classifier.events if finds_events else classifier.label)(files, **asked)
    if as_json:
        command.print_json([own.summary() for own in found])
    elif finds_events:
        _print_events(found, as_csv)  # type: ignore[arg-type]
    else:
        _print_predictions(found, classifier.classes, as_csv, "window" in asked)  # type: ignore[arg-type]
    if found and all("error" in own.summary() for own in found):
        raise MornError(f"No clip could be read. {found[0].path}: {found[0].summary()['error']}")
    if clips and "out" not in asked:
        hints.review(*same, *map(hints.as_argument, clips))


def _print_events(events: list[Event], as_csv: bool) -> None:
    header, rows = ("path", "start", "end", "label", "score"), [list(event.summary().values()) for event in events]
    if as_csv:
        write_table(sys.stdout, [header, *rows])
    elif rows:
        table(header, rows)
    else:
        click.echo("No events were found.")


def _print_predictions(predictions: list[Prediction], classes: list[str], as_csv: bool, timeline: bool) -> None:
    if as_csv:
        _print_csv(predictions, classes, timeline)
    elif predictions:
        _print_table(predictions, timeline)


def _show_check(classifier: FewShotClassifier) -> None:
    if check := classifier.leave_one_out():
        apart = f" from {check.sources} recordings" if check.sources < check.clips else ""
        click.echo(
            f"Leave-one-out accuracy: {check.accuracy:.1f}% ± {check.ci95:.1f} on {check.clips} support clips{apart}",
            err=True,
        )
        for truth, guess, count in check.confused[:3]:
            click.echo(plain(f"  {truth} taken for {guess}: {count}"), err=True)
        if check.is_near_chance:
            lacks_model = "vjepa2" not in classifier.model.spec.features.kinds
            click.echo(
                f"That is near chance ({check.chance:.0f}%), so do not trust the labels. "
                "Cut each example to its action, "
                "check the labels of the confused classes, or add examples"
                f"{'. If the classes differ in how things move, use --motion vjepa2' * lacks_model}.",
                err=True,
            )
    elif sum(size > 1 for size in classifier.support.sizes) > 1:
        click.echo(
            "No leave-one-out accuracy: each class's examples are copies, or cuts of one recording. "
            "Add examples from other recordings.",
            err=True,
        )


def _print_table(predictions: list[Prediction], timeline: bool) -> None:
    """In a timeline, neighbouring windows with one label share a row."""
    rows = []
    for _, same in groupby(enumerate(predictions), lambda p: (p[1].path, p[1].label, p[1].error) if timeline else p[0]):
        run = [prediction for _, prediction in same]
        first = run[0]
        chance = None if first.error or not first.label else sum(max(p.scores.values()) for p in run) / len(run)
        label = f"(failed: {first.error})" if first.error else first.label or NONE
        rows.append((first.path, *[first.start, run[-1].end] * timeline, label, chance))
    table(("path", *["start", "end"] * timeline, "label", "probability"), rows)


def _print_csv(predictions: list[Prediction], classes: list[str], timeline: bool) -> None:
    header = ["path", *["start", "end"] * timeline, "label", *(f"p({name})" for name in classes), "error"]
    rows = [[p.path, *[p.start, p.end] * timeline, p.label, *map(p.scores.get, classes), p.error] for p in predictions]
    write_table(sys.stdout, [header, *rows])
