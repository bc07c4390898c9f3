"""A user's own folders: one for each class, or any folder of clips with no class."""

from collections import defaultdict
from pathlib import Path

from morn.pipeline.datasets.files import Found, Survey
from morn.pipeline.datasets.listing import SPLIT_NAMES, Clip, Listing, Request
from morn.pipeline.datasets.names import first_spellings
from morn.pipeline.datasets.splitlists import listed_source, match_entries, read_split_lists
from morn.pipeline.errors import MornError, some


def read_folder(request: Request) -> Listing:
    """`<class>/<clip>` or `{train,val,test}/<class>/<clip>`, optionally chosen and split by lists."""
    root, survey = request.root, request.survey
    depth = 2 if _has_split_folders(root, lists=request.splits is not None) else 1
    found = survey.find_clips(root, frames_depth=depth + 1)
    if request.splits:
        return Listing(root, _listed(request.splits, found))
    kept = []
    for file in found:
        if depth == 2 and file.folders and file.folders[0].lower() not in SPLIT_NAMES:
            survey.pass_over(str(root.absolute() / file.folders[0]), "beside the split folders")
        elif len(file.folders) < depth:
            survey.pass_over(file.source.path, "in no class folder")
        else:
            kept.append(file)
    spelling = first_spellings(file.folders[depth - 1] for file in kept)
    splits = [SPLIT_NAMES[file.folders[0].lower()] if depth == 2 else None for file in kept]
    return Listing(
        root, [Clip(f.relative, spelling[f.folders[depth - 1]], s, f.source) for f, s in zip(kept, splits, strict=True)]
    )


def read_unlabelled(request: Request) -> Listing:
    """Every clip below a folder, with no class."""
    found = request.survey.find_clips(request.root)
    return Listing(request.root, [Clip(file.relative, "", None, file.source) for file in found])


def _has_split_folders(root: Path, lists: bool) -> bool:
    """A folder named `train` or `test` is a split, unless it is laid out as the classes beside it are."""
    if not any(path.name.lower() in SPLIT_NAMES for path in root.glob("*")):
        return False
    by_top: dict[str, list[Found]] = defaultdict(list)
    for file in Survey().find_clips(root, frames_depth=3):
        by_top["".join(file.folders[:1])].append(file)
    nested = {top for top, files in by_top.items() if 2 * sum(len(file.folders) > 1 for file in files) > len(files)}
    splits, others = {top for top in nested if top.lower() in SPLIT_NAMES}, by_top.keys() - {""}
    others -= splits
    if len(splits) != 1 or not others:
        return bool(splits)
    if not others <= nested and not lists:
        raise MornError(
            f"{root / splits.pop()} could be a split or a class, beside {some(sorted(others))}. "
            "Move those away if it is a split, or else rename it."
        )
    return False


def _listed(lists: Path, found: list[Found]) -> list[Clip]:
    entries = read_split_lists(lists, {file.stem for file in found})
    spelling, clips = first_spellings(entry.label for entry in entries), []
    for entry, file in match_entries(entries, found):
        source = listed_source(entry, file)
        name, group = file.relative if file else f"{entry.label}/{entry.name}", ""
        if source and source.is_segment:
            name, group = f"{name}#{source.start:g}-{source.end:g}", name
        clips.append(Clip(name, spelling[entry.label], entry.split, source, group, entry.origin))
    return clips
