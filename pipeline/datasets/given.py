"""From the paths that a user gives to the clips that they mean."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from morn.pipeline.datasets.files import Survey
from morn.pipeline.datasets.folders import read_folder
from morn.pipeline.datasets.listing import Request
from morn.pipeline.datasets.tables import check_segments, read_csv
from morn.pipeline.errors import MornError
from morn.pipeline.media.source import Source

PathLike = str | Path


@dataclass(frozen=True)
class Input:
    """A clip, and the path to show for it."""

    path: str
    source: Source


Inputs = PathLike | Iterable[PathLike | Input]
Examples = PathLike | Mapping[str, Inputs]


def expand(paths: Inputs, frames_depth: int = 0) -> list[Input]:
    """A file is a clip, as is a folder of frames. Any other folder stands for the clips below it."""
    found, survey = [], Survey()
    for given in [paths] if isinstance(paths, str | Path) else paths:
        if isinstance(given, Input):
            found.append(given)
        elif (path := Path(given)).is_dir():
            below = survey.find_clips(path, frames_depth)
            if not below:
                raise MornError(f"{path} holds no clips.")
            found += [Input(str(path / file.relative), file.source) for file in below]
        elif path.exists():
            found.append(Input(str(given), Source(str(path.absolute()))))
        else:
            raise MornError(f"{path} does not exist.")
    survey.report()
    return found


def by_class(examples: Examples) -> dict[str, list[Source]]:
    """From a folder that holds a folder for each class, a CSV file, or each class's own folder or list of paths.

    Each image that lies directly in a class's folder is an example.
    """
    if isinstance(examples, Mapping):
        return {
            label: [clip.source for clip in expand(paths, frames_depth=int(isinstance(paths, str | Path)))]
            for label, paths in examples.items()
        }
    found: dict[str, list[Source]] = {}
    if Path(examples).is_file():
        for label, source in by_row(Path(examples)):
            found.setdefault(label, []).append(source)
        if not found:
            raise MornError(f"{examples} has no row with a path and a label.")
        return found
    request = Request(Path(examples))
    for clip in read_folder(request).clips:
        if clip.split:
            raise MornError(f"{examples} holds split folders. Name one of them, such as {Path(examples, 'train')}.")
        assert clip.source
        found.setdefault(clip.label, []).append(clip.source)
    request.survey.report()
    if not found:
        raise MornError(
            f"{examples} holds no class folders with clips. Expected {Path(examples, 'CLASS', 'clip.mp4')}."
        )
    return found


def by_label(paths: Sequence[PathLike | Input], labels: Iterable[object] | None) -> dict[str, list[Source]]:
    """From paths, and the class of each."""
    names = [] if labels is None or isinstance(labels, str) else [str(label) for label in labels]
    if len(names) != len(paths):
        raise MornError(f"A list of {len(paths)} examples needs a list of as many labels, and there are {len(names)}.")
    found: dict[str, list[Source]] = {}
    for path, name in zip(paths, names, strict=True):
        found.setdefault(name, []).extend(clip.source for clip in expand([path]))
    return found


def by_row(file: Path) -> list[tuple[str, Source]]:
    """The labelled rows of a CSV file of clips."""
    clips = read_csv(Request(file)).clips
    if lost := next((clip for clip in clips if clip.label and clip.source is None), None):
        raise MornError(
            f"{lost.origin}: {lost.id.partition('#')[0]} does not exist. Paths start from the file's own folder."
        )
    labels: dict[str, str] = {}
    for clip in clips:
        if labels.setdefault(clip.id, clip.label) != clip.label:
            raise MornError(f"{clip.origin}: this clip is also listed as {labels[clip.id]!r}.")
    check_segments(clips)
    return list(dict.fromkeys((clip.label, clip.source) for clip in clips if clip.label and clip.source))
