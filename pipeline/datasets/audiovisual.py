"""HAVE-Net's datasets: ADVANCE (Hu et al., 2020) and AudioSetZSL (Parida et al., 2020)."""

from dataclasses import replace

from morn.pipeline.datasets.files import Found
from morn.pipeline.datasets.listing import Clip, Listing, Request
from morn.pipeline.datasets.names import match_key
from morn.pipeline.datasets.splitlists import class_sizes
from morn.pipeline.errors import MornError, some
from morn.pipeline.media.source import Source
from morn.pipeline.progress import log
from morn.pipeline.textfiles import read_lines

# The paper's division of ADVANCE's 13 classes is unknown. These five are ours; the other eight train.
ADVANCE_TEST = ("beach", "farmland", "lake", "residential", "train station")
ZSL_SPLITS = {
    "train": (
        *("dog", "cat", "horse", "cattle", "bird", "thunderstorm", "ocean", "car", "truck", "motorcycle"),
        *("train", "bicycle", "sewing", "cashbox", "hammer", "sawing", "fireworks", "boom"),
    ),
    "val": ("goat", "rain", "ambulance", "skateboard", "camera"),
    "test": (
        *("pig", "panther", "stream", "bus", "aircraft"),
        *("clock", "fan", "printer", "church-bell", "gunshot"),
    ),
}


def read_advance(request: Request) -> Listing:
    """`vision/<class>/*.jpg` and `sound/<class>/*.wav`, paired by name."""
    pictures, sounds = (_by_class_and_name(request, part) for part in ("vision", "sound"))
    if unpaired := [(pictures | sounds)[key].source.path for key in sorted(pictures.keys() ^ sounds.keys())]:
        log.warning("%d files have no partner: %s.", len(unpaired), some(unpaired, 50))
    test = set(map(match_key, ADVANCE_TEST))
    clips = []
    for (label, name), file in sorted((sounds | pictures).items()):
        source = file.source
        if (label, name) in pictures and (label, name) in sounds:
            source = replace(source, sound=sounds[label, name].source.path)
        clips.append(Clip(f"{label}/{name}", label, "test" if match_key(label) in test else "train", source))
    return Listing(request.root, clips)


def _by_class_and_name(request: Request, part: str) -> dict[tuple[str, str], Found]:
    root = request.root
    folder = next((path for path in root.glob(f"**/{part}") if path.is_dir()), None)
    if folder is None:
        raise MornError(f"No {part}/ folder below {root}. Unpack both of ADVANCE's archives there.")
    return {(file.folders[-1], file.stem): file for file in request.survey.find_clips(folder, 2) if file.folders}


def read_audiosetzsl(request: Request) -> Listing:
    """Downloads named by YouTube id, and the lists `youtube-id/{trn,val,tst}/<class>.txt`."""
    lists = sorted((request.splits or request.root).glob("**/youtube-id/*/*.txt"))
    if not lists:
        raise MornError(f"No youtube-id/trn/<class>.txt below {request.splits or request.root}.")
    split_of = {match_key(label): split for split, labels in ZSL_SPLITS.items() for label in labels}
    downloads = {file.stem[:11]: file.source for file in request.survey.find_clips(request.root)}
    clips = []
    for path in lists:
        if (split := split_of.get(match_key(path.stem))) is None:
            continue
        for number, line in read_lines(path):
            if line.startswith("#"):
                continue
            try:
                _, name, start, end, *_ = (cell.strip() for cell in line.split(","))
                span = float(start), float(end)
            except ValueError as error:
                raise MornError(f"{path}, line {number}: expected index, id, start, end.") from error
            source = _excerpt(downloads[name], *span) if name in downloads else None
            clips.append(Clip(name, path.stem, split, source))
    return Listing(request.root, clips, class_sizes(clips))


def _excerpt(source: Source, start: float, end: float) -> Source:
    """The listed span of a whole download. A file no longer than the span is already cut to it."""
    from morn.pipeline.media.container import duration  # PyAV is slow to import

    return source if duration(source.path) <= end - start + 1 else replace(source, start=start, end=end)
