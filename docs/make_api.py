"""Write docs/api.md from the docstrings of the public names."""

import annotationlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

import docstring_parser

PAGE = Path(__file__).with_name("api.md")
# Each public name, with the methods that users call or define.
PUBLIC = {
    "morn.pipeline.extract": "",
    "morn.pipeline.open_store": "",
    "morn.pipeline.Store": "read text",
    "morn.heads.train": "",
    "morn.heads.evaluate": "",
    "morn.heads.report": "",
    "morn.heads.ablate": "",
    "morn.heads.FewShotClassifier": "fit predict predict_proba label events leave_one_out save load close",
    "morn.heads.evaluate_fixed": "",
    "morn.heads.search": "",
    "morn.pipeline.FeatureKind": "",
    "morn.pipeline.Encoder": "encode",
    "morn.pipeline.EncoderSettings": "",
    "morn.pipeline.Pictures": "",
    "morn.pipeline.Framing": "",
    "morn.pipeline.Sound": "",
    "morn.heads.Head": "embed forward prepare learn controls precompute reads queries_at_once training_defaults",
    "morn.heads.Dims": "",
    "morn.heads.BaseClasses": "",
    "morn.heads.Features": "",
    "morn.heads.Episode": "of_support of_query shot_weights class_means text once",
    "morn.heads.Output": "",
}
INTRODUCTION = """# API reference

`make docs` writes this page from the docstrings, which `help()` shows with their types.
[Commands](commands.md#python) has an example, and [extending](extending.md) one of the classes from `FeatureKind` on.
"""


def public_callables() -> list[tuple[str, Callable]]:
    names = [f"{name}{suffix}" for name, own in PUBLIC.items() for suffix in ("", *(f".{m}" for m in own.split()))]
    return [(name, resolve_name(name)) for name in names]


def signature_of(thing: Callable) -> inspect.Signature:
    """Without `self` or types."""
    parameters = inspect.signature(thing, annotation_format=annotationlib.Format.STRING).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])


def section(name: str, thing: Callable) -> str:
    parsed = docstring_parser.parse(thing.__doc__, docstring_parser.Style.GOOGLE)
    defaults = {p.name: p.default for p in signature_of(thing).parameters.values()}
    title = f"## `{name}`" if name in PUBLIC else f"### `{name.split('.', 2)[2]}`"
    parts = [title, parsed.short_description, parsed.long_description]
    for role, heading in (("param", "parameter"), ("attribute", "attribute")):
        rows = []
        for param in (param for param in parsed.params if param.args[0] == role):
            default = defaults.get(param.arg_name) if role == "param" else None
            shown = f"={default!r}" if isinstance(default, str | int | float) else ""
            rows.append(f"| `{param.arg_name}{shown}` | {re.sub(r'\s+', ' ', param.description)} |")
        parts.append("\n".join([f"| {heading} | |", "|---|---|", *rows]) if rows else None)
    parts.append(parsed.returns and f"Returns: {parsed.returns.description}")
    return "\n\n".join(filter(None, parts)) + "\n"


def render() -> str:
    return "\n".join([INTRODUCTION, *(section(name, thing) for name, thing in public_callables())])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
