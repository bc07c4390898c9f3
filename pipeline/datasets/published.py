"""CMN's clip lists (Zhu and Yang, 2018), which are downloaded once and not redistributed."""

import hashlib
import json
from collections.abc import Collection, Iterable
from pathlib import Path

from morn.pipeline.datasets.splitlists import Entry, read_split_list
from morn.pipeline.errors import MornError
from morn.pipeline.usercache import user_cache

BASE_URL = "https://raw.githubusercontent.com/ffmpbgrnn/CMN/23b5ef3e6defd4ee93e97131eb3c0b7926481f56"
SHA256 = {
    "kinetics-100": {
        "train": "d0cbdcaa6fd4a28c8a514e85dd47407a4124ba3d8187aadd0a41c47636d592ae",
        "val": "e3144200327ce31bc5be0e1efb1107c6c7f2912c95eb2457095374b2c22bf74a",
        "test": "9c2351cf070ad7d052f1fb2885e5e4b246da7a38d06cb730bf7473eeb7173d09",
    },
    "smsm-100": {
        "train": "fd15c2eff0065ef3e70a3b4f364b9d7e1c1d2581ce73d22b83d0e4c91e799fb1",
        "val": "aa280e1ece78dc248ae3bda9668bbc549d4837a8dc1e1699f13525d32c1ece43",
        "test": "4e8b9ae7446331c47ece4c342cfe4f67896b717f4dea92ffd7659e72baeeddd6",
    },
}
# What `hash_clips` gives for each published split.
CLIP_HASHES = {
    "kinetics": {"train": "db8a3da111fe26d3", "val": "052eac53916fadfe", "test": "3ceac6811113354a"},
    "ssv2-small": {"train": "02042b2e554afd00", "val": "51f7b6fd4d83e062", "test": "b6340ddbb317266a"},
}


def hash_clips(classes: Iterable[Collection[str]]) -> str:
    """A hash of which clips form a class together, whatever the classes are called."""
    return hashlib.sha256(json.dumps(sorted(map(sorted, classes))).encode()).hexdigest()[:16]


def download_lists(name: str) -> list[Entry]:
    import pooch  # slow to import, and rarely needed

    entries = []
    for split, sha256 in SHA256[name].items():
        url = f"{BASE_URL}/{name}/{split}.list"
        try:
            path = pooch.retrieve(url, f"sha256:{sha256}", fname=f"{split}.list", path=user_cache() / name)
        except (OSError, ValueError) as error:
            cause = "its content is not the pinned list" if isinstance(error, ValueError) else "no answer"
            raise MornError(
                f"Could not download {url} ({cause}). "
                "Put train.list, val.list and test.list in a folder and pass --splits FOLDER."
            ) from error
        entries += read_split_list(Path(path), split)
    return entries
