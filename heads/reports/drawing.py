"""The one look of every plot. Figures become SVG, whose text a browser sets in any script."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import matplotlib
from matplotlib.figure import Figure

P = ParamSpec("P")
LONGEST_NAME = 36
STYLE: dict = {
    "svg.fonttype": "none",
    "svg.hashsalt": "morn",
    "text.parse_math": False,  # a class name may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def as_svg[**P](draw: Callable[P, Figure]) -> Callable[P, bytes]:
    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            draw(*args, **kwargs).savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue()

    return render


def short(name: str) -> str:
    """A name that fits beside an axis, without the control characters that XML forbids."""
    name = "".join(c if c.isprintable() else " " for c in name)
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"
