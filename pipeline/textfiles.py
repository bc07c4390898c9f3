"""Reading the lists and tables that users write, and writing tables for their spreadsheets."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from morn.pipeline import limits
from morn.pipeline.errors import MornError

SEPARATORS = ",;\t|"
_GUARD = re.compile(r"^'(?=[=+@-])")  # the apostrophe that `write_table` adds


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, str]
    """Each column's lower-case name, and its name as written."""
    rows: list[tuple[int, dict[str, str]]]
    """Each row's line, and its cell in every column."""

    def where(self, line: int) -> str:
        return f"{self.path}, line {line}"


def printable(name: str) -> str:
    """A file name need not be UTF-8, but whatever MORN writes must be."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def read_text(path: Path) -> str:
    if not path.is_file():
        raise MornError(f"{path} is not a file.")
    if path.stat().st_size > limits.LIST_BYTES:
        raise MornError(f"{path} is larger than the limit of {limits.LIST_BYTES >> 20} MiB for a list.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise MornError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Numbered lines that hold something, without the quotes and empty cells a spreadsheet adds."""
    lines = []
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        line = raw.strip().strip(",;").strip()
        if len(line) > 1 and line[0] == line[-1] == '"':
            line = line[1:-1].replace('""', '"').strip()
        if line:
            lines.append((number, line))
    return lines


def read_table(path: Path, required: Sequence[str]) -> Table:
    """A CSV file. Its header is the first line that names every `required` column under one of the usual separators."""
    lines = [f"{line}\n" for line in read_text(path).split("\n")]
    first, separator = _find_header(path, lines, required)
    (_, written), *records = _records(path, lines, first, separator)
    names = [name.casefold() or f"column {place}" for place, name in enumerate(written, 1)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise MornError(f"{path}, line {first + 1}: two columns are named {twice[0]!r}.")
    table = Table(path, {name: own or name for name, own in zip(names, written, strict=True)}, [])
    for line, cells in records:
        if any(cells[len(names) :]):
            raise MornError(
                f"{table.where(line)}: more cells than the header has columns. "
                f"Put quotes round a value that holds {separator!r}."
            )
        if any(cells) and cells != written:  # tables that were joined repeat the header
            table.rows.append((line, dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))))
    return table


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str]:
    for place, line in enumerate(lines):
        if all(name in line.casefold() for name in required):
            for separator in SEPARATORS:
                if set(required) <= {cell.strip().strip('"').strip().casefold() for cell in line.split(separator)}:
                    return place, separator
    raise MornError(f"{path} needs a header row with the columns {' and '.join(required)}.")


def _records(path: Path, lines: list[str], first: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record from the header on, with its line. A quote that is never closed would swallow the rows after it."""
    reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=separator != "\t")
    separators, start = lines[first].count(separator), first
    try:
        for cells in reader:
            own = lines[start : first + reader.line_num]
            swallows_rows = len(own) > 1 and all(line.count(separator) >= separators for line in own[:2])
            if swallows_rows or sum(line.count('"') for line in own) % 2:
                raise MornError(f'{path}, line {start + 1}: a quote (") is not closed. Inside quotes, write it twice.')
            yield start + 1, [_GUARD.sub("", cell.strip()) for cell in cells]
            start += len(own)
    except csv.Error as error:
        raise MornError(f"{path}, line {start + 1}: {error}. Is a quote not closed?") from error


def write_table(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """CSV in which text stays text: an apostrophe goes before what a spreadsheet would take for a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    csv.writer(stream, lineterminator="\n").writerows(map(inert, row) for row in rows)
