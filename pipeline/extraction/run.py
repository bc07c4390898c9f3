"""`extract`: from a dataset's name to a finished store."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from morn.pipeline.datasets import DATASETS
from morn.pipeline.datasets.files import Survey
from morn.pipeline.datasets.listing import Listing, Request
from morn.pipeline.errors import MornError, look_up
from morn.pipeline.extraction.local import Extractor
from morn.pipeline.extraction.options import ExtractOptions
from morn.pipeline.extraction.update import failures, update_store
from morn.pipeline.features.choice import FeatureChoice, Kinds, with_settings
from morn.pipeline.store.formats import check_suffix
from morn.pipeline.store.maintenance import coverage
from morn.pipeline.store.reader import Store
from morn.pipeline.store.staging import current, write_lock
from morn.pipeline.textfiles import printable

OWN_DATA = ("folder", "csv", "unlabelled")


@dataclass(frozen=True)
class Extraction:
    """What `extract` did.

    Attributes:
        store: The store's path.
        clips: The dataset's clips that have a file.
        extracted: Clips of which something was computed.
        reused: Clips that were finished already.
        unlabelled: Clips with no class. They are stored, and take no part in episodes.
        failed: The `path` and `reason` of each clip that could not be read.
        concealed: Clips with damage that the decoder painted over. They are used.
        passed_over: The `path` and `reason` of everything below the root that is no clip.
        gone: Stored clips whose files have vanished.
        missing: Listed clips that have no file.
        coverage: For each split, its classes and its clips done and expected.
        seconds: How long it took.
    """

    store: str
    clips: int
    extracted: int
    reused: int
    unlabelled: int
    failed: list[dict[str, str]]
    concealed: list[str]
    passed_over: list[dict[str, str]]
    gone: list[str]
    missing: list[str]
    coverage: dict[str, dict[str, Any]]
    seconds: float


def extract(
    dataset: str,
    *,
    root: str | Path | None = None,
    splits: str | Path | None = None,
    out: str | Path | None = None,
    encoder: str = "RN50",
    frames: int = 8,
    motion: str | None = None,
    precision: str = "auto",
    views: int = 1,
    flip: bool = False,
    patches: bool = False,
    audio: bool = False,
    kinds: Kinds = (),
    audio_encoder: str | None = None,
    text_encoder: str | None = None,
    templates: str | Path | None = None,
    class_names: str | Path | None = None,
    decoder: str = "pyav",
    workers: int | None = None,
    timeout: float | None = None,
    ray: str | None = None,
    device: str | None = None,
    seed: int | None = None,
) -> Extraction:
    """Cache the features of a dataset. Called again, it does only the missing work.

    Args:
        dataset: A benchmark such as `ssv2`; `folder`, `csv` or `unlabelled` for your own clips; or `demo`.
        root: The dataset's folder, or the CSV file. Default: `data/DATASET`.
        splits: A folder of train, val and test lists.
        out: The store, ending in `.zarr` or `.h5`. Default: `cache/NAME.zarr`.
        encoder: The frame encoder: an open_clip model, `MODEL@FILE`, `timm:MODEL` or a fine-tuned run.
        frames: Frames sampled from each clip.
        motion: `flow`; `vjepa2`, a video model, together with flow; or `none`. Default: `flow`, unless the store
            was made with `none`.
        precision: The encoders' arithmetic: `auto` for the fastest that the device has, or `float32`, `bfloat16`,
            `float16` or `int8`. A store is continued in its own.
        views: Views of each clip: the test view, then augmented ones.
        flip: Mirror half of the augmented views.
        patches: Add the kind `patches`, for STRM.
        audio: Add the kind `audio`, for HAVE-Net.
        kinds: Further kinds of feature: their names, or a mapping from each name to its settings.
        audio_encoder: A transformers audio model. Default: CLAP.
        text_encoder: A transformers text model, in place of CLIP's own.
        templates: A file of prompt templates, one a line, with `{}` for the class.
        class_names: A CSV file with the columns `class` and `name`, of the words to use in prompts.
        decoder: `pyav` or `decord`.
        workers: Decoding processes. Default: to suit the device.
        timeout: Seconds allowed to decode a clip. Default: 60, plus 1 for each MB.
        ray: The address of a Ray cluster to run on, or `local` to start one.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. Default: CUDA, else MPS, else the CPU.
        seed: Splits the classes of data that has no split. Default: the store's, or 0.
    """
    began, arguments = time.monotonic(), locals()
    reader = look_up("dataset", dataset, DATASETS)
    if root is None and dataset in OWN_DATA:
        raise MornError(f"--dataset {dataset} needs --root, the {'CSV file' if dataset == 'csv' else 'folder'}.")
    if decoder == "decord" and not find_spec("decord"):
        raise MornError("decord has no build for this platform. Leave out --decoder to use PyAV.")
    options = ExtractOptions.checked(
        {name: arguments[name] for name in ExtractOptions.model_fields}
        | {"root": root or Path("data", dataset), "flip": flip or reader.flip}
    )
    path = Path(out) if out else _default_store(options)
    check_suffix(path)
    path = path.resolve() if path.is_symlink() else path
    kinds = with_settings(["patches"] * patches + ["audio"] * (audio or reader.audio)) | with_settings(kinds)

    def choose(store: Store | None) -> FeatureChoice:
        return FeatureChoice.from_options(
            kinds,
            encoder=encoder,
            frames=frames,
            motion=motion or ("none" if store and "--motion" in store.catalog.command else "flow"),
            precision=precision,
            decoder=decoder,
            text_encoder=text_encoder,
            audio_encoder=audio_encoder,
            stored=None if store is None else store.features.choice,
        )

    choose(None)  # a wrong setting is refused before any folder is read
    request = Request(options.root, options.splits)
    listing = reader.read(request)
    request.survey.report()
    class_splits = listing.class_splits()
    if not any(clip.source for clip in listing.clips):
        example = f" The first listed is {listing.clips[0].id}." if listing.clips else ""
        raise MornError(f"Found no {dataset} clips in {options.root}.{example} Check --root.")
    with (
        write_lock(path),
        Store(path) if current(path) else nullcontext() as old,
        _extractor(choose(old), device, options) as extractor,
    ):
        extracted = update_store(path, old, extractor, options, listing, class_splits)
    return _summarise(path, listing, request.survey, extracted, time.monotonic() - began)


def _extractor(choice: FeatureChoice, device: str | None, options: ExtractOptions) -> Extractor:
    if not options.ray:
        return Extractor(choice, device, options.workers, options.timeout)
    from morn.pipeline.extraction.cluster import ClusterExtractor

    return ClusterExtractor(choice, device, options.timeout, options.ray)


def _default_store(options: ExtractOptions) -> Path:
    own_name = options.root.stem if options.dataset == "csv" else options.root.resolve().name
    return Path("cache", f"{own_name if options.dataset in OWN_DATA else options.dataset}.zarr")


def _summarise(path: Path, listing: Listing, survey: Survey, extracted: int, seconds: float) -> Extraction:
    with Store(path) as store:
        clips, status = store.catalog.clips, store.status()
        return Extraction(
            store=str(path),
            clips=int(np.isin(status, ("done", "failed")).sum()),
            extracted=extracted,
            reused=int((status == "done").sum()) - extracted,
            unlabelled=sum(not clip.label for clip in listing.clips),
            failed=failures(store.catalog),
            concealed=[clips.path[row] for row in np.flatnonzero(store.concealed & (status == "done"))],
            passed_over=[{"path": path, "reason": reason} for path, reason in survey.passed_over.items()],
            gone=[clips.path[row] for row in np.flatnonzero(status == "gone")],
            missing=[printable(clip.id) for clip in listing.clips if clip.source is None],
            coverage=coverage(store),
            seconds=round(seconds, 2),
        )
