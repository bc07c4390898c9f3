"""`morn-extract`."""

from dataclasses import asdict
from typing import Any

import click

from morn.cli import command, hints
from morn.cli.command import PATH
from morn.cli.display import say, show_coverage
from morn.pipeline.errors import MornError, some

SHOWN_FAILURES = 20


@click.command(context_settings=command.HELP)
@click.option(
    "--dataset",
    required=True,
    help="ssv2, ssv2-small, kinetics, ucf101, hmdb51, advance, audiosetzsl, folder, csv, unlabelled or demo.",
)
@click.option("--root", type=PATH, help="The dataset's folder, or the CSV file. Default: data/DATASET.")
@click.option("--splits", type=PATH, help="A folder of train, val and test lists of class/clip lines.")
@click.option("--out", type=PATH, help="The store, ending in .zarr or .h5. Default: cache/NAME.zarr.")
@command.encoder
@command.frames
@command.motion
@command.precision
@click.option("--views", type=int, help="Views of each clip: the test view, then augmented ones. Default: 1.")
@click.option("--flip", is_flag=True, help="Mirror half of the augmented views of your own data.")
@click.option("--patches", is_flag=True, help="Also cache 4 x 4 patch features, for STRM.")
@click.option("--audio", is_flag=True, help="Also cache each clip's sound, for HAVE-Net.")
@click.option("--kind", "kinds", multiple=True, help="Also cache this kind of feature. Repeatable.")
@click.option("--set", "settings", multiple=True, metavar="KIND.KEY=VALUE", help="A kind's setting. Repeatable.")
@click.option("--audio-encoder", help="A transformers audio model. Default: CLAP.")
@click.option("--text-encoder", help="A transformers text model, in place of CLIP's own.")
@click.option("--templates", type=PATH, help="Prompt templates, one a line, with {} for the class.")
@click.option("--class-names", type=PATH, help="A CSV file (class,name) of the words to use in prompts.")
@click.option("--decoder", help="pyav (the default) or decord.")
@command.workers
@click.option("--timeout", type=float, help="Seconds allowed to decode a clip. Default: 60, plus 1 for each MB.")
@command.ray
@command.device
@command.seed("Splits the classes of data that has no split. Default: 0.")
@command.guarded
def main(as_json: bool, kinds: tuple[str, ...], settings: tuple[str, ...], **options: Any) -> None:
    """Cache the frame, motion and prompt features of a dataset. Run it again to do only what is missing."""
    from morn.pipeline import extract

    chosen: dict[str, dict[str, Any]] = {kind: {} for kind in kinds}
    for name, value in command.parse_settings(settings).items():
        kind, dot, key = name.partition(".")
        if not dot:
            raise MornError(f"Expected KIND.KEY=VALUE, and found {name}={value}.")
        chosen.setdefault(kind, {})[key] = value
    result = extract(kinds=chosen, **options)
    if as_json:
        command.print_json(asdict(result))
    else:
        say(
            f"{result.store}: {result.clips} clips, {result.extracted} extracted, {result.reused} reused, "
            f"{len(result.failed)} failed, in {result.seconds:.1f} s"
        )
        for failure in result.failed[:SHOWN_FAILURES]:
            say(f"Failed: {failure['path']}: {failure['reason']}")
        if len(result.failed) > SHOWN_FAILURES:
            say("morn-cache clips lists the other failures.")
        if result.concealed:
            say(f"Damaged, and used as a player would show them: {some(result.concealed)}")
        if result.unlabelled:
            say(f"{result.unlabelled} clips have no label. They are stored, and take no part in episodes.")
        if result.missing:
            say(f"Listed, but not found: {some(result.missing)}")
        if result.gone:
            say(f"Gone, and kept until morn-cache prune: {some(result.gone)}")
        show_coverage(result.coverage)
    hints.use_store(result.store)
