"""What a table asks for, expanded into one cell for each row, store and point of its grid."""

import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from typing import Any, Literal

from morn.heads.runs.config import gather_settings
from morn.heads.runs.own_heads import short_name
from morn.pipeline import Store, limits
from morn.pipeline.errors import MornError, look_up
from morn.pipeline.records import Record

PAPER_DATASETS = ("hmdb51", "ucf101", "kinetics", "ssv2")
Grid = Mapping[str, Sequence[Any]]


class Row(Record):
    label: str
    set: dict[str, Any]
    against: str | None = None
    encoder: Literal["clip", "other"] = "clip"
    paper: Sequence[float] = ()


class Table(Record):
    title: str
    rows: list[Row]
    set: Mapping[str, Any] = {}
    grid: Grid = {}
    measure: Literal["accuracy", "pride"] = "accuracy"


@dataclass(frozen=True)
class Cell:
    row: Row
    store: Store
    point: dict[str, Any]
    settings: dict[str, Any]

    @property
    def paper(self) -> float | None:
        """The published figure, where the dataset and the shape are the paper's."""
        standard = (self.settings.get("way", 5), self.settings.get("shot", 5)) == (5, 5)
        return (
            dict(zip(PAPER_DATASETS, self.row.paper, strict=False)).get(self.store.catalog.dataset)
            if standard
            else None
        )


def choose_tables(names: Sequence[str], grid: Grid) -> dict[str, Table]:
    """The named tables, each also over `grid`. With no names, the grid alone."""
    known = tomllib.loads((files(__package__) / "tables.toml").read_text(encoding="utf-8"))
    groups = {name: [name] for name in known} | {
        "morn": [name for name in known if name.startswith(("table", "figure"))]
    }
    wanted = [
        member
        for name in names
        for member in look_up("table", f"table{name}" if name.isdigit() else name.lower(), groups)
    ]
    if not wanted:
        first, *rest = grid
        limits.check_range(f"The number of values for {first}", len(grid[first]), 1, limits.GRID_RUNS)
        rows = [
            Row(label=f"{first}={short_name(value) if first == 'head' else value}", set={first: value})
            for value in grid[first]
        ]
        return {"grid": Table(title=f"A grid over {', '.join(grid)}", rows=rows, grid={key: grid[key] for key in rest})}
    return {name: Table(**known[name] | {"grid": known[name].get("grid", {}) | dict(grid)}) for name in wanted}


def cells_of(table: Table, stores: Sequence[Store], settings: Mapping[str, Any], seeds: int) -> Iterator[Cell]:
    """A setting that the user fixes replaces the grid's axis of that name."""
    settings = _flat(settings)
    grid = {key: values for key, values in table.grid.items() if not _flat({key: None}).keys() & settings.keys()}
    runs = math.prod(map(len, grid.values())) * len(table.rows) * len(stores) * seeds
    limits.check_range("The number of runs", runs, 1, limits.GRID_RUNS)
    by_encoder = any(row.encoder == "other" for row in table.rows)
    for values, row, store in product(product(*grid.values()), table.rows, stores):
        if not by_encoder or store.features.aligned == (row.encoder == "clip"):
            point = dict(zip(grid, values, strict=True))
            _check_rows_keep_their_meaning(table, settings | _flat(point))
            own = {**table.set, **settings, **_flat(point), **_flat(row.set)}
            if own.get("unfreeze") == 0 and settings.get("finetune"):  # the user tunes the visual encoder too
                own["unfreeze"] = settings.get("unfreeze", "all")
            yield Cell(row, store, point, own)


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With a preset written out."""
    return gather_settings(settings.get("preset"), None, {k: v for k, v in settings.items() if k != "preset"})


def _check_rows_keep_their_meaning(table: Table, given: Mapping[str, Any]) -> None:
    rows = [_flat(row.set) for row in table.rows]
    for key in given.keys() - {"finetune", "unfreeze"}:  # these add a tuned visual encoder to any row
        if any(key in row for row in rows) and any(row.get(key) != given[key] for row in rows):
            raise MornError(
                f"The rows of '{table.title}' are named for their own {key}, so {key}={given[key]} cannot apply."
            )
