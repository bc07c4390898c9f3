"""A table's start and end times, as annotation tools and data sets name and spell them."""

import math
import re
from dataclasses import dataclass

from morn.pipeline.datasets.names import plain_words
from morn.pipeline.errors import MornError
from morn.pipeline.textfiles import Table

_ROLES = {
    **dict.fromkeys(("start", "starts", "begin", "beginning", "onset", "init", "from", "in"), "start"),
    **dict.fromkeys(("end", "ends", "ending", "stop", "finish", "until", "to", "out"), "end"),
    **dict.fromkeys(("duration", "dur", "length", "len"), "duration"),
}
_SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "microseconds"), 1e-6),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
}
_TIME_WORDS = {"t", "ts", "time", "times", "timestamp", "timecode", "tc", "offset", "position", "point", "at"}
_SPAN_WORDS = {"segment", "seg", "span", "range", "interval", "temporal"}
_OTHER_WORDS = {"action", "annotation", "clip", "event", "label", "of", "the"}
_KNOWN_WORDS = sorted(
    {*_ROLES, *_SECONDS_IN, *_TIME_WORDS, *_SPAN_WORDS, *_OTHER_WORDS, "frame"}, key=len, reverse=True
)
_WORD = re.compile("|".join(_KNOWN_WORDS))
_CLOCK_HINT = re.compile(r"\b(?:h+:)?m+:s+\S*|\bss\.\w+")  # as in ELAN's "Begin Time - hh:mm:ss.ms"
_NUMBER = r"(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?"
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d*)?)")
_AMOUNT = re.compile(rf"({_NUMBER}) *({'|'.join(sorted(_SECONDS_IN, key=len, reverse=True))}) *")
_ADVICE = "Name the times 'start' and 'end', in seconds, or remove the column."


@dataclass(frozen=True)
class _Column:
    name: str
    role: str
    unit: float


class TimeColumns:
    """Finds a table's time columns, and refuses one that looks like a time and is not understood."""

    def __init__(self, table: Table, others: set[str]) -> None:
        """`others` are the columns that are known to hold something else."""
        self.table = table
        words = {name: _words(written) for name, written in table.columns.items() if name not in others}
        words = {name: own for name, own in words.items() if any(row[name] for _, row in table.rows)}
        found = [column for name, own in words.items() if (column := _understand(name, own, words))]
        self.by_role = {role: [c for c in found if c.role == role] for role in ("start", "end", "duration")}
        if self.by_role["end"] or not self.by_role["start"]:  # a duration is then the whole file's, or says nothing new
            self.by_role["duration"] = []
        if not (self.by_role["start"] and (self.by_role["end"] or self.by_role["duration"])):
            for name in words.keys() - {column.name for column in found}:
                self._refuse_if_a_time(name, words[name])

    def span(self, line: int, row: dict[str, str]) -> tuple[float | None, float | None]:
        """A row's start and end, in seconds."""
        start, end, duration = (self._agreed(line, row, role) for role in ("start", "end", "duration"))
        if duration is not None:
            end = round((start or 0) + duration, 9)
        if end is not None and end <= (start or 0):
            raise MornError(f"{self.table.where(line)}: the segment ends at {end:g} s, which is not after its start.")
        return start, end

    def _agreed(self, line: int, row: dict[str, str], role: str) -> float | None:
        """Some tools write each time in several formats."""
        where, columns = self.table.where(line), [column for column in self.by_role[role] if row[column.name]]
        times = [to_seconds(row[column.name], column.unit, f"{where}, {column.name}") for column in columns]
        if times and max(times) - min(times) > 1:
            raise MornError(f"{where}: {columns[0].name!r} and {columns[-1].name!r} disagree on the {role}. Keep one.")
        return times[0] if times else None

    def _refuse_if_a_time(self, name: str, words: list[str]) -> None:
        line, value = next((line, row[name]) for line, row in self.table.rows if row[name])
        parts = [part for part in re.split(r"[\s\[\]();,-]+|\bto\b", value.casefold()) if part]
        numeric = 1 <= len(parts) <= 2 and all(re.fullmatch(r"[\d.:]+[a-z]{0,3}", part) for part in parts)
        telling = {*_ROLES, *_TIME_WORDS, *_SECONDS_IN, "frame"} - {"s", "m", "h", "in", "to", "out", "at", "min"}
        about_file = {"id", "fps", "rate", "count", "total", "num", "video", "file"} & set(words)
        named_so = (telling & set(words) and not about_file) or (_SPAN_WORDS & set(words) and len(parts) == 2)
        if numeric and (named_so or all(map(_CLOCK.fullmatch, parts))):
            raise MornError(
                f"{self.table.where(line)}: the column {self.table.columns[name]!r} looks like a time ({value!r}), "
                f"but MORN cannot tell which. {_ADVICE}"
            )


def _words(header: str) -> list[str]:
    """`StartTime (ms)`, `start_time_ms` and `starttimems` are all start, time and ms."""
    words = []
    for word in re.findall(r"[^\W\d_]+", plain_words(_CLOCK_HINT.sub("", header))):
        known = _WORD.findall(word)
        words += known if "".join(known) == word and _ROLES.keys() & known else [word]
    return words


def _understand(name: str, words: list[str], all_words: dict[str, list[str]]) -> _Column | None:
    if len(words) > 1 and "in" in words and (_ROLES.keys() - {"in"}) & set(words):  # "start in seconds"
        words = [word for word in words if word != "in"]
    roles = {_ROLES[word] for word in words if word in _ROLES}
    if not roles and "offset" in words and any("onset" in other for other in all_words.values()):
        roles = {"end"}
    units = {_SECONDS_IN[word] for word in words if word in _SECONDS_IN}
    if len(roles) != 1 or len(units) > 1 or "frame" in words or not set(words) <= set(_KNOWN_WORDS):
        return None
    return _Column(name, roles.pop(), units.pop() if units else 1.0)


def to_seconds(text: str, unit: float, where: str) -> float:
    """`12.5` or `12,5` in the column's `unit`, `1:02.5` or `0:01:02,500` as on a clock, or `1m 2.5s`."""
    plain = text.casefold().removeprefix("+")
    if re.search(r"(?<![\d:])[1-9]\d{0,2},\d{3}(?!\d)", plain) or (
        unit < 1 and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", plain)
    ):
        raise MornError(f"{where}: the mark in {text!r} could be of decimals or thousands. Write it without.")
    amounts = []
    if re.fullmatch(_NUMBER, plain):
        amounts = [(plain, unit)]
    elif clock := _CLOCK.fullmatch(plain):
        amounts = list(zip(clock.groups("0"), (3600.0, 60.0, 1.0), strict=True))
    elif not _AMOUNT.sub("", plain):
        amounts = [(number, _SECONDS_IN[own]) for number, own in _AMOUNT.findall(plain)]
    seconds = sum(float(number.replace(",", ".")) * own for number, own in amounts)
    if not amounts or not math.isfinite(seconds):
        raise MornError(f"{where}: {text!r} is not a time. Give seconds, such as 62.5 or 1:02.5.")
    return seconds if unit == 1 else round(seconds, 9)
