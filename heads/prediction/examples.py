"""From the clips that a user names to a support set."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from statistics import median

import numpy as np

from morn.heads.prediction.model import Model
from morn.heads.prediction.sources import find_sources
from morn.heads.prediction.support import Support, check_size, is_background
from morn.pipeline import Source, is_stills, match_key
from morn.pipeline.errors import ClipError, MornError
from morn.pipeline.progress import log
from morn.pipeline.textfiles import printable

TIMED_EXAMPLES = 9  # of a class
DEFAULT_SECONDS = 3.0


def gather_support(
    model: Model, examples: Mapping[str, list[Source]], names: Iterable[str]
) -> tuple[Support, list[Source]]:
    """Also returns the clips that could be read, in the support's order. `names` are classes with no examples."""
    sources = {printable(str(name)): clips for name, clips in examples.items()}
    taken = set(map(match_key, sources))
    for name in filter(None, (str(name).strip() for name in names)):
        if match_key(name) not in taken and not is_background(name):
            sources[name] = []
            taken.add(match_key(name))
    if len(sources) < 2 or all(map(is_background, sources)):
        raise MornError(
            f"Two or more classes are needed, and there are {len(sources)}. Add examples of another, or of the "
            "background under the label none, or give further names with --classes."
        )
    check_size([len(clips) for clips in sources.values()])
    results = iter(model.encode([source for clips in sources.values() for source in clips]))
    kept, sizes = [], []
    for name, clips in sources.items():
        own = list(islice(results, len(clips)))
        for result in own:
            if result.error:
                log.warning("Left out of the support: %s: %s.", result.source.path, result.error)
        readable = [result for result in own if not result.error]
        if clips and not readable:
            raise MornError(f"No clip of the class {name!r} could be read.")
        kept += readable
        sizes.append(len(readable))
    if not all(sizes) and not model.head.dims.aligned:
        raise MornError("A class with no clips needs a CLIP model, whose prompts can be compared with frames.")
    recordings = find_sources(kept, np.repeat(np.arange(len(sizes)), sizes)) if kept else []
    is_range = [clip.source.is_segment for clip in kept]
    support = Support(list(sources), sizes, model.stack(kept), model.text(list(sources)), recordings, is_range)
    return support, [clip.source for clip in kept]


def typical_seconds(model: Model, support: Support, examples: Sequence[Source]) -> list[float]:
    """The median length of each class's examples. A class with no videos gets the others' median."""
    medians = []
    for place in support.named:
        lengths = []
        for source in [examples[row] for row in support.members[place][:TIMED_EXAMPLES] if examples]:
            with suppress(ClipError):  # it may be sound alone
                if not is_stills(source.path):
                    start, end = source.within(model.cache.recordings.extent(source).seconds)
                    lengths.append(end - start)
        medians.append(median(lengths or [0]))
    usual = median([own for own in medians if own] or [DEFAULT_SECONDS])
    return [own or usual for own in medians]
