"""A finished table as Markdown, CSV, LaTeX and a plot. Users' names stay text in each."""

import io
import re
from dataclasses import asdict, replace
from pathlib import Path

from matplotlib.figure import Figure
from tabulate import LATEX_ESCAPE_RULES, tabulate

from morn.heads.ablation.by_dataset import CAPTION, by_dataset
from morn.heads.ablation.results import Ablation
from morn.heads.reports.drawing import as_svg, short
from morn.pipeline.outputs import first_free, replacing
from morn.pipeline.textfiles import write_table

MOST_PLOTTED = 120
LATEX_ESCAPES = str.maketrans(LATEX_ESCAPE_RULES | {"±": r"$\pm$", "|": r"\textbar{}"})


def write_files(result: Ablation) -> Ablation:
    """No file is replaced by other content: a table that differs gets the next free number."""
    full, short_form = result.cells(), by_dataset(result)
    markdown = [
        _markdown_table(*short_form),
        _markdown(CAPTION),
        _markdown_table(*full),
        *map(_markdown, result.notes()),
    ]
    floating = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(result.title)}. {_latex(CAPTION)}}}"]
    contents = {
        ".md": "\n\n".join([f"## {_markdown(result.title)}", *markdown]).encode() + b"\n",
        ".tex": _latex_table(*full).encode(),
        ".table.tex": "\n".join([*floating, _latex_table(*short_form) + r"\end{table}", ""]).encode(),
        ".csv": _csv(result).encode(),
        ".svg": _plot(result),
    }
    stem = first_free(result.stem, list(contents), lambda file: file.read_bytes() in contents.values())
    for suffix, content in contents.items():
        with replacing(Path(f"{stem}{suffix}")) as place:
            place.write_bytes(content)
    return replace(result, stem=stem)


def _markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return tabulate(
        [map(_markdown, row) for row in rows], list(map(_markdown, header)), "github", disable_numparse=True
    )


def _latex_table(header: list[str], rows: list[list[str]]) -> str:
    """It needs the package booktabs. Braces keep a row's first bracket or star from joining the command before it."""
    head, *body = (" & ".join(f"{{{_latex(cell)}}}" for cell in row) + r" \\" for row in (header, *rows))
    begin = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(LATEX_ESCAPES)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def _csv(result: Ablation) -> str:
    rows = [
        line.point | {k: v for k, v in asdict(line).items() if k not in ("point", "runs", "kept_episodes")}
        for line in result.lines
    ]
    text = io.StringIO()
    write_table(text, [*rows[:1], *(row.values() for row in rows)])
    return text.getvalue()


@as_svg
def _plot(result: Ablation) -> Figure:
    """Curves over the grid's last axis where that is a number, else one point for each line."""
    lines, measure = result.lines[:MOST_PLOTTED], result.measure
    axis = next(reversed(lines[0].point), None) if lines else None
    curved = axis is not None and all(type(line.point[axis]) in (int, float) for line in lines)
    several = len({line.store for line in lines}) > 1
    series: dict[str, list] = {}
    for line in lines:
        rest = [f"{key}={value}" for key, value in line.point.items() if not (curved and key == axis)]
        series.setdefault(", ".join(map(short, [line.label, *[line.store] * several, *rest])), []).append(line)
    figure = Figure((8, max(3.2 * curved, 1.2 + 0.25 * len(series))))
    axes = figure.subplots()
    for place, (name, members) in enumerate(series.items()):
        values = [getattr(line, measure) or 0 for line in members]
        errors = [line.ci95_clips * (measure == "accuracy") for line in members]
        if curved:
            axes.errorbar([line.point[axis] for line in members], values, errors, marker="o", capsize=2, label=name)
        else:
            axes.errorbar(values, [place] * len(values), xerr=errors, fmt="o", color="C0", capsize=2)
    label = "accuracy, % (95% over clips)" if measure == "accuracy" else "PRIDE x 100"
    if curved:
        axes.set(xlabel=axis, ylabel=label)
        figure.legend(loc="outside right center")
    else:
        axes.set_yticks(range(len(series)), series)
        axes.set(xlabel=label, ylim=(len(series) - 0.4, -0.6))
    figure.suptitle(result.title)
    return figure
