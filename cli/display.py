"""Results for people to read. Names are shown as plain text, whatever they hold."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from morn.pipeline.errors import some

if TYPE_CHECKING:
    from morn.heads.results.evaluation import Evaluation
    from morn.heads.results.events import EventEvaluation


def plain(value: object) -> str:
    """A cell's text. Control characters in a name must not reach the terminal."""
    text = "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str) -> None:
    click.echo(plain(line))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from tabulate import tabulate

    click.echo(tabulate([list(map(plain, row)) for row in rows], header, disable_numparse=True))


def show_coverage(coverage: dict[str, dict[str, Any]]) -> None:
    table(
        ("split", "classes", "clips", "expected", "classes that fall short"),
        (
            (
                name,
                s["classes"],
                s["clips"],
                s["expected"],
                some((f"{c} {n}/{of}" for c, (n, of) in s["short"].items()), 3),
            )
            for name, s in coverage.items()
        ),
    )


def show_evaluation(result: Evaluation) -> None:
    say(f"{result.head}{f' on {" + ".join(result.features)}' * bool(result.features)}, {result.protocol}")
    over_episodes = f" ± {result.ci95:.2f} over episodes," if result.episodes > 1 else ""
    say(f"Accuracy {result.accuracy:.2f}%{over_episodes} ± {result.ci95_clips:.2f} over clips (95%)")
    if result.source_disjoint not in (None, result.accuracy):
        say(f"Source-disjoint accuracy {result.source_disjoint:.2f}%")
    if result.pride is not None:
        say(f"PRIDE {result.pride:.1f}, of the visual part alone {result.pride_visual:.1f}")
    if result.kept is not None:
        refused = "" if result.refused is None else f", and {result.refused:.1f}% of the background's get none"
        say(f"{result.kept:.1f}% of the classes' clips keep a label{refused}")
    say(f"Coverage {result.coverage:.1f}% ({result.clips_used} of {result.clips_expected} clips)")
    for caveat in result.caveats:
        say(caveat)
    if result.baselines:
        rows = ((name, result.baselines[name], f"{gain:+.2f} ± {ci:.2f}") for name, (gain, ci) in result.gains.items())
        table(("baseline", "accuracy", f"lead of {result.head}, paired"), rows)


def show_events(result: EventEvaluation) -> None:
    say(f"Events in {result.seconds:.0f} s of {result.recordings} recordings, at an overlap of 0.5")
    rows = [*result.per_class.items(), ("all", result.events)]
    table(
        ("class", "listed", "found", "precision", "recall", "F1"),
        ((name, own.listed, own.found, own.precision, own.recall, own.f1) for name, own in rows),
    )
