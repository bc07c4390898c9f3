"""Run benchmarks, keep their JSON, and put their tables into the docs."""

import inspect
import json
import os
import re
import tempfile
from importlib import import_module
from pathlib import Path

import click
from tabulate import tabulate

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # the peers get what the commands give themselves
REPOSITORY = Path(__file__).parents[1]
# Each module's benchmarks. A timed one's table is kept apart for each device.
TIMED = {
    "speed": ("heads", "extraction", "busy"),
    "host": ("host",),
    "runtimes": ("runtimes",),
    "tuning_speed": ("finetuning",),
    "motion_speed": ("seconds-a-clip", "vjepa2-speed"),
    "scale": ("every-head", "shapes", "large-stores"),
    "waiting": ("hour", "examples"),
}
SCORED = {
    "accuracy": ("untrained", "order", "encoders", "choice"),
    "priors": ("priors", "unseen-set"),
    "trained": ("trained", "rivals"),
    "claims": ("claims", "claim-rows"),
    "tuning": ("tuning",),
    "precision": ("precision",),
    "flow": ("flow",),
    "width": ("width",),
    "finding": ("rejection", "events", "searches"),
}
MODULES = {name: module for module, names in (TIMED | SCORED).items() for name in names}
NEED_REAL_CLIPS = ("host", "finetuning")
FILES = click.Path(exists=True, path_type=Path)


def publish(name: str, rows: list[dict], machine: str | None) -> None:
    """A docs page marks a table's place with `<!-- name -->` and `<!-- end -->`."""
    results = REPOSITORY / "benchmarks" / "results" / f"{name}.json"
    results.parent.mkdir(exist_ok=True)
    results.write_text(json.dumps({"hardware": machine, "rows": rows}, indent=1) + "\n")
    shown = [{key: f"{value:.1f}" if isinstance(value, float) else value for key, value in row.items()} for row in rows]
    table = tabulate(shown, "keys", "github", disable_numparse=True) + (f"\n\nOn {machine}." if machine else "")
    click.echo(table)
    for page in (REPOSITORY / "docs").glob("*.md"):
        place = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        page.write_text(place.sub(lambda found: f"{found[1]}{table}\n{found[2]}", page.read_text("utf-8")), "utf-8")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(MODULES)))
@click.option("--data", type=FILES, help="The folder of the real sets. Without it, timed clips are generated.")
@click.option("--work", type=click.Path(path_type=Path), help="Keep the stores and runs here, to use again.")
def main(names: tuple[str, ...], data: Path | None, work: Path | None) -> None:
    """Run the benchmarks NAMES (by default, those of speed). docs/accuracy.md names what the others read."""
    from benchmarks import timing

    with tempfile.TemporaryDirectory() as temporary:
        (work := work or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for name in names or TIMED["speed"]:
            measure = getattr(import_module(f"benchmarks.{MODULES[name]}"), name.replace("-", "_"))
            reads_clips, is_timed = "data" in inspect.signature(measure).parameters, MODULES[name] in TIMED
            if reads_clips and not data and (not is_timed or name in NEED_REAL_CLIPS):
                raise click.UsageError(f"{name} needs --data.")
            rows = measure(work.resolve(), *[data and data.resolve()] * reads_clips)
            if is_timed:
                publish(f"{name}-{timing.DEVICE}", rows, timing.hardware())
            elif rows:
                publish(name, rows, None)


if __name__ == "__main__":
    main()
