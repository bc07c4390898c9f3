"""Dataset readers. A new dataset is one function and one line in `DATASETS`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from morn.pipeline.datasets import audiovisual, benchmarks, demo, folders, given, published, tables
from morn.pipeline.datasets.listing import Listing, Request
from morn.pipeline.datasets.names import match_key

__all__ = ["DATASETS", "Dataset", "given", "is_published_benchmark", "is_published_split"]


@dataclass(frozen=True)
class Dataset:
    read: Callable[[Request], Listing]
    flip: bool = False
    """Whether mirroring a clip is known to keep its class."""
    audio: bool = False
    """Whether sound is extracted without being asked for."""
    published: bool = False
    """Whether papers report figures on it."""


DATASETS = {
    "ssv2": Dataset(benchmarks.read_ssv2, published=True),
    "ssv2-small": Dataset(benchmarks.read_ssv2_small, published=True),
    "kinetics": Dataset(benchmarks.read_kinetics, flip=True, published=True),
    "ucf101": Dataset(benchmarks.read_ucf101, flip=True, published=True),
    "hmdb51": Dataset(benchmarks.read_hmdb51, flip=True, published=True),
    "advance": Dataset(audiovisual.read_advance, flip=True, audio=True),
    "audiosetzsl": Dataset(audiovisual.read_audiosetzsl, flip=True, audio=True),
    "folder": Dataset(folders.read_folder),
    "csv": Dataset(tables.read_csv),
    "unlabelled": Dataset(folders.read_unlabelled),
    "demo": Dataset(demo.read_demo),
}


def is_published_benchmark(name: str) -> bool:
    """Whether papers report figures on the dataset `name`."""
    return name in DATASETS and DATASETS[name].published


def is_published_split(dataset: str, split: str, clips_by_class: Mapping[str, Collection[str]]) -> bool:
    """Whether these clip ids are the whole of a benchmark's published `split`."""
    if dataset in published.CLIP_HASHES:
        return published.hash_clips(clips_by_class.values()) == published.CLIP_HASHES[dataset].get(split)
    if not is_published_benchmark(dataset):
        return False
    facts = benchmarks.published_classes(dataset)
    sizes = {match_key(label): size for label, (own, size) in facts.items() if own == split}
    return sizes == {match_key(label): len(clips) for label, clips in clips_by_class.items()} != {}
