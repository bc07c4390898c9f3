"""From class names to the prompts that a text encoder reads."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from morn.pipeline import limits
from morn.pipeline.errors import MornError, some
from morn.pipeline.textfiles import read_lines, read_table

TEMPLATES = (
    "{}",
    "a video of {}.",
    "a photo of {}.",
    "a video of a person {}.",
    "a photo of a person {}.",
    "a frame from a video of {}.",
    "a short clip that shows {}.",
    "a home video of {}.",
    "footage of someone {}.",
    "someone is {}.",
    "a person doing {}.",
    "a person practising {}.",
    "a demonstration of {}.",
    "the action in this scene is {}.",
    "a blurry still of {}.",
    "{}, caught on camera.",
)
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # full-width forms of ASCII


def match_key(name: str) -> str:
    """What stays the same across spellings of one class: `Brush Hair`, `brush_hair`, `brush-hair`, `BrushHair`.

    Only letter case, letter width, a closing full stop and the gaps between words are dropped, so marks and signs
    keep names apart, as a gap between two digits does.
    """
    name = re.sub(r"(?<=[^\W\d])\.$", "", name.translate(_NARROW))
    spaced = re.sub(r"(?<=[^\W\d])-(?=\w)|[\s_]+", " ", unicodedata.normalize("NFC", name).lower())
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced) or name


def first_spellings(names: Iterable[str]) -> dict[str, str]:
    """Map the spellings of each name to the first of them."""
    first: dict[str, str] = {}
    tidy = {name: " ".join(name.split()) for name in names}
    return {name: first.setdefault(match_key(own), own) for name, own in tidy.items()}


def plain_words(name: str) -> str:
    """`ApplyEyeMakeup` or `apply_eye_makeup` as `apply eye makeup`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", " ", name)
    return " ".join(spaced.lower().split())


def prompts(words: Sequence[str], templates: Sequence[str]) -> list[str]:
    """Every template for every class, class by class."""
    return [template.replace("{}", phrase) for phrase in words for template in templates]


def read_templates(path: Path) -> list[str]:
    """One template a line, with `{}` where the class goes."""
    lines = read_lines(path)
    for number, line in lines:
        if "{}" not in line:
            raise MornError(f"{path}, line {number}: {line!r} has no {{}} to hold the class name.")
    limits.check_range(f"The number of templates in {path}", len(lines), 1, limits.TEMPLATES)
    return [line for _, line in lines]


def read_class_names(path: Path, classes: Collection[str]) -> dict[str, str]:
    """The words to use in prompts for some of `classes`, from a CSV with the columns `class` and `name`."""
    known = {match_key(label): label for label in classes}
    words: dict[str, str] = {}
    for number, row in read_table(path, ("class", "name")).rows:
        given, name = row["class"], " ".join(row["name"].split())
        label = given if given in classes else known.get(match_key(given))
        if label is None:
            raise MornError(f"{path}, line {number}: no class {given!r}. The classes are {some(classes)}.")
        if not name or words.setdefault(label, name) != name:
            raise MornError(f"{path}, line {number}: class {given!r} needs exactly one name.")
    return words
