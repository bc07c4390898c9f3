"""The heads. Each is a pure function of tensors, in one file, with one line in `HEADS`."""

from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from morn.pipeline.errors import look_up

if TYPE_CHECKING:
    from morn.heads.models.base import Head

HEADS = {
    "text": "simple:Text",
    "proto": "simple:Proto",
    "proto-text": "simple:ProtoText",
    "instant": "instant:Instant",
    "trx": "trx:Trx",
    "strm": "strm:Strm",
    "morn": "morn:Morn",
    "morn-strm": "morn:MornStrm",
    "morn-plus": "morn_plus:MornPlus",
    "otam": "otam:Otam",
    "clip-fsar": "clip_fsar:ClipFsar",
    "have-net": "have_net:HaveNet",
    "protonet": "comparisons:ProtoNet",
    "matching": "comparisons:MatchingNet",
    "relation": "comparisons:RelationNet",
    "maml": "comparisons:Maml",
}
BASELINES = ("text", "proto", "proto-text")
ENTRY_POINTS = "morn.heads"


def head_class(name: str) -> type[Head]:
    """A built-in head, or one that another package registers."""
    heads = {key: EntryPoint(key, f"{__name__}.{place}", ENTRY_POINTS) for key, place in HEADS.items()}
    if name not in heads:
        heads |= {point.name: point for point in entry_points(group=ENTRY_POINTS)}
    return look_up("head", name, heads).load()
