"""A table as papers print it: methods as rows, and data sets by shots as columns."""

from morn.heads.ablation.results import Ablation, Line

CAPTION = (
    "Accuracy in percent. After ± stands the usual 95% interval, which covers only the sampling of episodes. "
    "In brackets stands the 95% interval over clips, which says how far a figure would carry to other footage."
)


def by_dataset(result: Ablation) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. A setting of the grid other than `shot` becomes a part of the row's name."""
    lines = sorted(result.lines, key=lambda line: [other.store for other in result.lines].index(line.store))
    columns = list(dict.fromkeys(map(_column, lines)))
    rows: dict[str, dict[str, str]] = {_row(line): {} for line in result.lines}
    for line in lines:
        rows[_row(line)][_column(line)] = f"{line.accuracy:.1f} ± {line.ci95:.1f} ({line.ci95_clips:.1f})"
    return ["method", *columns], [[name, *(own.get(column, "") for column in columns)] for name, own in rows.items()]


def _column(line: Line) -> str:
    return f"{line.store}, {line.shot}-shot"


def _row(line: Line) -> str:
    return ", ".join([line.label, *(f"{key}={value}" for key, value in line.point.items() if key != "shot")])
