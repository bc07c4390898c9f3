"""`morn-cache`."""

import sys
from pathlib import Path

import click

from morn.cli import command, hints
from morn.cli.command import PATH
from morn.cli.display import plain, say, show_coverage
from morn.pipeline.errors import some

store_argument = click.argument("store", type=PATH)


@click.group(context_settings=command.HELP)
def main() -> None:
    """Inspect and maintain feature stores."""


@main.command()
@store_argument
@command.guarded
def info(as_json: bool, store: Path) -> None:
    """Show a store's settings, splits and coverage."""
    from morn.pipeline.store.maintenance import describe

    facts = describe(store)
    if as_json:
        command.print_json(facts)
    else:
        features = facts["features"]
        say(f"{store}: {facts['dataset']}, {facts['clips']} clips in {facts['classes']} classes")
        for kind, spec in features["kinds"].items():
            say(f"{kind} {list(spec['shape'])}: {_encoder(spec['encoder'])}, {spec['precision']}")
        if features["text_encoder"]:
            say(f"text: {_encoder(features['text_encoder'])}")
        say(f"views: {facts['views']}, decoder: {features['decoder']}")
        say("clips: " + ", ".join(f"{count} {status}" for status, count in facts["status"].items()))
        if facts["concealed"]:
            say(f"{facts['concealed']} clips have damage that the decoder painted over")
        for name, count in facts["without"].items():
            if count:
                say(f"{count} clips have no {name}")
        show_coverage(facts["coverage"])
    if "pending" in facts["status"]:
        click.echo(f"Next: {facts['update']}", err=True)
    else:
        hints.use_store(store)


@main.command()
@store_argument
@command.guarded
def clips(as_json: bool, store: Path) -> None:
    """List every clip, in row order, with its status."""
    from morn.pipeline.store.maintenance import list_clips

    rows, columns = list_clips(store), ("id", "class", "split", "group", "status", "reason")
    if as_json:
        command.print_json(rows)
    else:
        click.echo("\n".join(["\t".join(columns), *("\t".join(plain(row[c]) for c in columns) for row in rows)]))


@main.command()
@store_argument
@command.guarded
def verify(as_json: bool, store: Path) -> None:
    """Read every feature back and check it. Fails if any is damaged or not yet extracted."""
    from morn.pipeline.store import maintenance

    result = maintenance.verify(store)
    if as_json:
        command.print_json(result)
    else:
        say(f"{store}: {result['clips']} clips, {len(result['damaged'])} damaged pieces, {result['pending']} pending")
        if result["damaged"]:
            say(f"Damaged: {some(piece['id'] or piece['array'] for piece in result['damaged'])}")
    if not result["ok"]:
        click.echo(f"Next: {result['repair']}", err=True)
        sys.exit(1)
    hints.use_store(store)


@main.command()
@store_argument
@command.guarded
def prune(as_json: bool, store: Path) -> None:
    """Remove the features of clips that are gone or no longer listed."""
    from morn.pipeline.store import maintenance

    result = maintenance.prune(store)
    _finish(as_json, result, f"{len(result['removed'])} removed")


@main.command()
@click.argument("source", type=PATH)
@click.argument("target", type=PATH)
@command.guarded
def convert(as_json: bool, source: Path, target: Path) -> None:
    """Copy a store to a new one. TARGET's suffix, .zarr or .h5, decides the format."""
    from morn.pipeline.store import maintenance

    _finish(as_json, maintenance.convert(source, target), "converted")


@main.command("import")
@click.argument("file", type=PATH)
@click.argument("target", type=PATH)
@click.option(
    "--name", help="What made the features. A run moves between imports of one name, or of the same features."
)
@command.guarded
def import_(as_json: bool, file: Path, target: Path, **options: str) -> None:
    """Make a store from a .npz FILE of frames and labels."""
    from morn.pipeline.store.importing import import_features

    _finish(as_json, import_features(file, target, **options), "imported")


def _encoder(identity: dict) -> str:
    return f"{identity['name']} (weights {identity['weights'][:8]})".strip()


def _finish(as_json: bool, result: dict, outcome: str) -> None:
    if as_json:
        command.print_json(result)
    else:
        say(f"{result['store']}: {result['clips']} clips, {outcome}")
    hints.next_step("morn-cache", "info", result["store"])
