"""`search`: the moments of some videos that match a phrase, or one example."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from morn.heads.models.episode import Embeddings, Features, Prompts
from morn.heads.prediction.cuts import shot_edges
from morn.heads.prediction.labelling import event_of, timelines
from morn.heads.prediction.model import DEFAULT_ENCODER, Model
from morn.heads.prediction.resemblance import WAYS, best_way, resemblance
from morn.heads.prediction.windows import Windows, check_window
from morn.heads.results.events import Event
from morn.pipeline import FeatureChoice, Source, Timeline, given, is_stills, limits
from morn.pipeline.errors import ClipError, MornError, look_up
from morn.pipeline.progress import log

DEFAULT_SECONDS = 4.0
STRETCHES = (2**-0.5, 1, 2**0.5)  # of an example's length
WHOLE_SHOT = 3  # up to this many such lengths a shot is not divided, since a part of one action can look like another
NEARLY_AS_GOOD = 0.25  # a moment goes on while it loses no more than this share of its lead over the median


@dataclass(frozen=True)
class Searched:
    clip: given.Input
    timeline: Timeline
    windows: Windows


def search(
    recordings: given.Inputs,
    *,
    text: str | None = None,
    like: str | Path | None = None,
    start: float | None = None,
    end: float | None = None,
    by: str | None = None,
    window: float | None = None,
    top: int = 20,
    encoder: str = DEFAULT_ENCODER,
    frames: int = 8,
    motion: str = "flow",
    precision: str = "auto",
    workers: int | None = None,
    device: str | None = None,
    seed: int = 0,
) -> list[Event]:
    """Rank the moments of some videos, best first. Moments do not overlap, and the example's own is left out.

    Args:
        recordings: Paths of videos, or of folders that hold them.
        text: What to look for, in words.
        like: What to look for, as a clip or a picture.
        start: Where the example starts in its file, in seconds.
        end: Where it ends.
        by: What of the example must match: its `path` through the picture, its actor's `gait`, or its `scene`.
            Default: the first of gait and path that some moment matches closely, or else the scene.
        window: A moment's length, in seconds. Default: about the example's, or 4.
        top: How many moments to give.
        encoder: The frame encoder, as for `FewShotClassifier`.
        frames: Frames sampled from each window.
        motion: `flow`, `vjepa2` or `none`.
        precision: The encoders' arithmetic, as for `extract`.
        workers: Decoding processes. Default: to suit the device.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. Default: CUDA, else MPS, else the CPU.
        seed: Accepted like every command's. Nothing here is random.
    """
    if (text is None) == (like is None) or not (like or str(text).strip()):
        raise MornError("Say what to look for, with either --text or --like.")
    if text and (start, end, by) != (None, None, None):
        raise MornError("--start, --end and --by go with --like.")
    check_window(window)
    limits.check_range("top", top, 1, limits.WINDOWS)
    look_up("way to match", by or "scene", WAYS)
    inputs, example = given.expand(recordings), like and _example(like, start, end)
    choice = FeatureChoice.from_options(encoder=encoder, frames=frames, motion=motion, precision=precision)
    model = Model.untrained("instant", {}, choice, device, workers)
    try:
        if example:
            searched, scores = _match_example(model, inputs, example, window, by)
        else:
            searched, scores = _match_text(model, inputs, str(text), window)
    finally:
        model.cache.close()
    return _best_moments(searched, scores, top)


def _example(like: str | Path, start: float | None, end: float | None) -> Source:
    clip, *more = given.expand(like)
    if more:
        raise MornError(f"--like takes one clip, and {like} holds {1 + len(more)}. For several, use morn-predict.")
    if not 0 <= (start or 0) < (np.inf if end is None else end):
        raise MornError("The example must start at 0 or later, and end after its start.")
    return replace(clip.source, start=start, end=end)


def _match_text(
    model: Model, inputs: Sequence[given.Input], text: str, window: float | None
) -> tuple[list[Searched], list[np.ndarray]]:
    if not model.head.dims.aligned or (prompts := model.text([text])) is None:
        raise MornError("--text needs a CLIP model, whose prompts can be compared with frames.")
    prompt, searched = Prompts.of(prompts.float()).mean[0], _cut(model, inputs, [window or DEFAULT_SECONDS])
    scores = _for_each_window(model, searched, lambda own: normalize(own["appearance"], dim=-1) @ prompt)
    return searched, scores


def _match_example(
    model: Model, inputs: Sequence[given.Input], source: Source, window: float | None, by: str | None
) -> tuple[list[Searched], list[np.ndarray]]:
    (clip,) = model.encode([source])
    if clip.error:
        raise ClipError(f"{source.path}: {clip.error}.")
    example, first, last = _embed(model, model.stack([clip])), source.start or 0, DEFAULT_SECONDS
    if not is_stills(source.path):
        first, last = source.within(model.cache.recordings.extent(source).seconds)
    if by not in (None, "scene") and "gait" not in example:
        raise MornError(f"--by {by} needs motion features. Leave out --motion none.")
    lengths = [window] if window else [(last - first) * own for own in STRETCHES]
    searched = _cut(model, inputs, lengths, 0 if window else WHOLE_SHOT * (last - first))
    frames = [normalize(torch.from_numpy(own.timeline.arrays["frames"]).float(), dim=-1).sum(0) for own in searched]
    usual = torch.cat(frames).sum(0) / sum(own.timeline.arrays["frames"][..., 0].size for own in searched)
    found = _for_each_window(model, searched, lambda windows: resemblance(windows, example, usual))
    for own, scores in zip(searched, found, strict=True):
        if Path(own.clip.source.path).samefile(source.path):
            scores[(own.windows.starts < last) & (own.windows.ends > first)] = -np.inf
    by = by or best_way(np.concatenate(found))
    log.info("Matching the example's %s. --by chooses among %s.", by, ", ".join(WAYS))
    return searched, [scores[:, WAYS[by]] for scores in found]


def _cut(
    model: Model, inputs: Sequence[given.Input], lengths: Sequence[float], whole_up_to: float = 0
) -> list[Searched]:
    return [
        Searched(clip, own, Windows.sliding(shot_edges(own), lengths, whole_up_to))
        for clip, own in timelines(model, inputs)
    ]


def _embed(model: Model, features: Features) -> Embeddings:
    return model.head.embed(features.map(torch.Tensor.float))


def _for_each_window(model: Model, searched: list[Searched], score: Callable[[Embeddings], Tensor]) -> list[np.ndarray]:
    return [
        np.concatenate([score(_embed(model, model.spans(own.timeline, *piece))) for piece in own.windows.pieces()])
        for own in searched
    ]


def _best_moments(searched: list[Searched], scores: list[np.ndarray], top: int) -> list[Event]:
    """The best window that is left becomes a moment, together with its neighbours that are nearly as good."""
    every = np.concatenate(scores)
    recording_of = np.repeat(np.arange(len(scores)), [len(own) for own in scores])
    firsts, is_left = np.searchsorted(recording_of, np.arange(len(scores) + 1)), np.isfinite(every)
    usual, moments = np.median(every[is_left]) if is_left.any() else 0, list[Event]()
    for best in np.argsort(-every, kind="stable").tolist():
        if len(moments) < top and is_left[best]:
            number = recording_of[best]
            own, windows = slice(firsts[number], firsts[number + 1]), searched[number].windows
            is_good = is_left[own] & (every[own] >= every[best] - NEARLY_AS_GOOD * abs(every[best] - usual))
            start, end = windows.run_through(best - own.start, is_good)
            is_left[own] &= (windows.starts >= end) | (windows.ends <= start)
            start, end = searched[number].timeline.less_idle_ends(start, end)
            moments.append(event_of(searched[number].clip, start, end, None, float(every[best])))
    return moments
