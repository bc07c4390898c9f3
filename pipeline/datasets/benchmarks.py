"""The five video benchmarks, as their makers ship them, with the published few-shot splits."""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from morn.pipeline.datasets.files import Found
from morn.pipeline.datasets.listing import Clip, Listing, Request
from morn.pipeline.datasets.names import match_key
from morn.pipeline.datasets.published import download_lists
from morn.pipeline.datasets.splitlists import (
    Entry,
    best_copy,
    class_sizes,
    listed_source,
    match_entries,
    read_split_lists,
)
from morn.pipeline.errors import MornError
from morn.pipeline.textfiles import read_text

# What is left of a clip's name without these endings names its source video.
_UCF_ENDING = re.compile(r"_c\d+$")
_HMDB_ENDING = re.compile(r"_[a-z]_[a-z]{2}_np\d+_[a-z]+_[a-z]+_\d+$")


def published_classes(dataset: str) -> dict[str, tuple[str, int]]:
    """Each class's split and number of clips."""
    facts = tomllib.loads((files(__package__) / "facts" / f"{dataset}.toml").read_text(encoding="utf-8"))
    return {label: (split, size) for split, sizes in facts.items() for label, size in sizes.items()}


def read_hmdb51(request: Request) -> Listing:
    return _whole_classes(
        request, "hmdb51", lambda file: "".join(file.folders[-1:]), lambda name: _HMDB_ENDING.sub("", name)
    )


def read_ucf101(request: Request) -> Listing:
    return _whole_classes(
        request,
        "ucf101",
        lambda file: "".join(re.findall(r"^v_(.+)_g\d+_c\d+$", file.stem)),
        lambda name: _UCF_ENDING.sub("", name),
    )


def read_kinetics(request: Request) -> Listing:
    found = request.survey.find_clips(request.root)
    return _listed(request, _entries(request, found, "kinetics-100"), found, key=lambda name: name[:11])


def read_ssv2_small(request: Request) -> Listing:
    found = request.survey.find_clips(request.root)
    entries = _entries(request, found, "smsm-100")
    if any(re.fullmatch(r"(train|val|test)?\d+", entry.label) for entry in entries):  # numbered classes
        labels = _ssv2_labels(request.root, "train") | _ssv2_labels(request.root, "validation")
        names = {(e.split, e.label): labels[e.name] for e in entries if e.name in labels}
        entries = [replace(entry, label=names.get((entry.split, entry.label), entry.label)) for entry in entries]
    return _listed(request, entries, found, key=str)


def read_ssv2(request: Request) -> Listing:
    if request.splits:
        return read_ssv2_small(request)
    published = published_classes("ssv2")
    entries = [
        Entry(published[label][0], label, name)
        for part, splits in (("train", ("train",)), ("validation", ("val", "test")))
        for name, label in _ssv2_labels(request.root, part).items()
        if label in published and published[label][0] in splits
    ]
    found = request.survey.find_clips(request.root)
    return Listing(request.root, _listed(request, entries, found, key=str).clips, published)


def _whole_classes(
    request: Request, dataset: str, class_of: Callable[[Found], str], group_of: Callable[[str], str]
) -> Listing:
    found = request.survey.find_clips(request.root)
    if request.splits:
        return _listed(request, _entries(request, found, dataset), found, str, group_of)
    published = published_classes(dataset)
    spelling = {match_key(label): label for label in published}
    copies: dict[tuple[str, str], list[Found]] = defaultdict(list)
    for file in found:
        if label := spelling.get(match_key(class_of(file))):
            copies[label, file.stem].append(file)
        else:
            request.survey.pass_over(file.source.path, f"of no class of {dataset}")
    clips = [
        Clip(name, label, published[label][0], best_copy(own).source, group_of(name))
        for (label, name), own in copies.items()
    ]
    return Listing(request.root, clips, published)


def _entries(request: Request, found: list[Found], published: str) -> list[Entry]:
    if request.splits:
        return read_split_lists(request.splits, {file.stem for file in found})
    return download_lists(published)


def _listed(
    request: Request,
    entries: list[Entry],
    found: list[Found],
    key: Callable[[str], str],
    group_of: Callable[[str], str] = lambda _: "",
) -> Listing:
    clips = [
        Clip(key(entry.name), entry.label, entry.split, listed_source(entry, file), group_of(entry.name), entry.origin)
        for entry, file in match_entries(entries, found, key)
    ]
    return Listing(request.root, clips, class_sizes(clips))


def _ssv2_labels(root: Path, part: str) -> dict[str, str]:
    """Each clip's class: its `template` without brackets. Its `label` would leak the clip's objects."""
    if not root.is_dir():
        raise MornError(f"{root} is not a folder. Unpack Something-Something V2 there, or pass --root.")
    names = (f"{part}.json", f"something-something-v2-{part}.json")
    patterns = [f"{folder}{name}" for folder in ("labels/", "", "**/") for name in names]
    path = next((path for pattern in patterns for path in root.glob(pattern)), None)
    if path is None:
        raise MornError(f"No labels/{part}.json below {root}. It comes in the dataset's labels archive.")
    try:
        return {str(row["id"]): re.sub(r"[\[\]]", "", row["template"]) for row in json.loads(read_text(path))}
    except (ValueError, KeyError, TypeError) as error:
        raise MornError(f"{path} is not a list of entries with 'id' and 'template' ({error}).") from error
