"""The plots of a report."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from morn.heads.evaluation.hallucination import Hallucinations
from morn.heads.reports.drawing import as_svg, short
from morn.heads.reports.findings import Gains
from morn.heads.results.evaluation import Evaluation
from morn.heads.runs.folder import Metrics

NAMED_CLASSES = 40  # past this, names would not be legible
TSNE_CLIPS = 400


def _by_class(names: Sequence[str], panels: int, width: float = 9) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, 1.2 + 0.26 * min(len(names), NAMED_CLASSES)))
    axes = list(figure.subplots(1, panels, sharey=True, squeeze=False)[0])
    shown = names if len(names) <= NAMED_CLASSES else []
    axes[0].set_yticks(range(len(shown)), map(short, shown))
    axes[0].invert_yaxis()
    return figure, axes


def _scatter(axes: Axes, points: np.ndarray, groups: np.ndarray, names: Sequence[str], legend: bool = True) -> None:
    colours = colormaps["tab10" if len(names) <= 10 else "tab20"]
    marks = [
        axes.scatter(points[groups == g, 0], points[groups == g, 1], s=12, color=colours(g % colours.N), alpha=0.7)
        for g in range(len(names))
    ]
    axes.set(xticks=[], yticks=[])
    if legend and len(names) <= colours.N:
        axes.legend(marks, list(map(short, names)), loc="upper left", bbox_to_anchor=(1, 1))


def _label(axes: Axes, names: Sequence[str], places: Iterable[Sequence[float]]) -> None:
    for name, (x, y) in zip(names, places, strict=True) if len(names) <= NAMED_CLASSES else ():
        axes.annotate(short(name), (x, y), (0, 4), textcoords="offset points", ha="center", size=8)
    axes.margins(0.15)


@as_svg
def per_class(result: Evaluation) -> Figure:
    classes, places = list(result.per_class.values()), np.arange(len(result.per_class))
    figure, axes = _by_class(list(result.per_class), 1 if result.pride is None else 2)
    axes[0].barh(places, [c.accuracy for c in classes], 0.7, color="C7")
    axes[0].set(xlabel="accuracy, %", xlim=(0, 100))
    if result.pride is not None:
        axes[1].barh(places - 0.18, [c.pride or 0 for c in classes], 0.36, label="prototype")
        axes[1].barh(places + 0.18, [c.pride_visual or 0 for c in classes], 0.36, label="its visual part")
        axes[1].set(xlabel="PRIDE x 100")
        figure.legend(loc="outside upper right", ncols=2)
    return figure


@as_svg
def confusion(result: Evaluation) -> Figure:
    names = list(map(short, result.per_class))
    counts = np.zeros((len(names) + 1,) * 2)
    for truth, guess, count in result.details.confusion:
        counts[truth, guess] += count
    shares = 100 * counts[:-1, :-1] / counts[:-1].sum(1, keepdims=True).clip(1)
    side = 3.4 + 0.16 * min(len(names), NAMED_CLASSES)
    figure = Figure((side + 0.4, side))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    axes.set(xlabel="predicted", ylabel="true")
    if len(names) <= NAMED_CLASSES:
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(shares >= 0.5).tolist():
            share = shares[row, column]
            axes.text(
                column,
                row,
                f"{share:.0f}",
                ha="center",
                va="center",
                size=7,
                color="w" if share > 55 else "k",
            )
    return figure


@as_svg
def prototype_map(result: Evaluation) -> Figure:
    figure, points = Figure((5.4, 4)), np.array(result.details.prototype_map)
    axes, names = figure.subplots(), list(result.per_class)
    _scatter(axes, points[:, :2], points[:, 2], names, legend=False)
    drawn = np.unique(points[:, 2]).astype(int)
    _label(axes, [names[c] for c in drawn], [np.median(points[points[:, 2] == c, :2], 0) for c in drawn])
    return figure


@as_svg
def training(metrics: Metrics) -> Figure:
    figure = Figure((9, 2.4))
    titles = {
        "loss": "training loss",
        "val_loss": "validation loss",
        "val_accuracy": "validation accuracy, %",
    }
    for axes, (key, title) in zip(figure.subplots(1, 3, sharex=True), titles.items(), strict=True):
        points = [point for point in metrics.history if getattr(point, key) is not None]
        axes.plot([point.episode for point in points], [getattr(point, key) for point in points], ".-")
        axes.axvline(metrics.best_episode, color="C7", linestyle=":")
        axes.set(title=title, xlabel="episode", visible=bool(points))
    return figure


@as_svg
def gains(found: Gains) -> Figure:
    """The paper's Figure 3."""
    figure, (left, middle, unused) = _by_class(found.classes, 3, width=10)
    left.barh(range(len(found.classes)), found.pride)
    middle.barh(range(len(found.classes)), found.accuracy, color="C7")
    left.set(xlabel="gain in PRIDE")
    middle.set(xlabel="gain in accuracy, points")
    unused.remove()
    right = figure.add_subplot(left.get_gridspec()[0, 2])  # type: ignore[index]
    right.scatter(found.pride, found.accuracy, s=16)
    _label(right, found.classes, zip(found.pride, found.accuracy, strict=True))
    right.set(xlabel="gain in PRIDE", ylabel="gain in accuracy")
    return figure


@as_svg
def hallucinations(study: Hallucinations, modality: str) -> Figure:
    """One t-SNE of real and hallucinated features, coloured by origin and by class."""
    from sklearn.manifold import TSNE

    rows = np.random.default_rng(0).permutation(len(study.labels))[:TSNE_CLIPS]
    both = np.concatenate([study.real[modality][rows], study.made[modality][rows]])
    points = TSNE(perplexity=min(30, len(both) / 4), random_state=0).fit_transform(both)
    figure = Figure((10, 3.4))
    left, right = figure.subplots(1, 2)
    _scatter(left, points, np.repeat([0, 1], len(rows)), ["real", "hallucinated"])
    _scatter(right, points[len(rows) :], study.labels[rows], study.classes)
    left.set(title=f"{modality} features")
    right.set(title="the hallucinated ones, by class")
    return figure
