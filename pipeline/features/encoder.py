"""What computes a kind of feature."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import ConfigDict

from morn.pipeline.media.inputs import Pictures, Sound
from morn.pipeline.records import Record

if TYPE_CHECKING:
    import torch

Precision = Literal["auto", "float32", "bfloat16", "float16", "int8"]


class EncoderSettings(Record):
    """An encoder's settings. A subclass adds its own, and a store never mixes two values of one.

    Args:
        model: The name or path of its weights. Stores compare the weights, so these may move.
        precision: The arithmetic to ask for.
    """

    model_config = ConfigDict(defer_build=False)  # or help() would show no parameters

    model: str = ""
    precision: Precision = "auto"


class Encoder:
    """Turns decoded clips into features. A subclass loads its model in `__init__` and sets the attributes.

    Args:
        settings: An instance of the kind's settings class.
        device: Where to compute.

    Attributes:
        needs: What to decode: `Pictures` or `Sound`.
        shapes: For each kind that it makes, the shape of one view of one clip.
        weights: A hash of the weights, or a version. Change it whenever the features would change.
        precision: The arithmetic that it uses.
        trained_on: Classes that it was fine-tuned on, which no result may call novel.
        worker_functions: For kinds that need no device: a module-level function from one decoded view to its
            features. It runs in the decoding workers, and `encode` is not called for those kinds.
    """

    needs: Pictures | Sound
    shapes: Mapping[str, tuple[int, ...]]
    weights: str = "1"
    precision: Precision = "float32"
    trained_on: Sequence[str] = ()
    worker_functions: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {}

    def __init__(self, settings: Any, device: torch.device) -> None:
        self.settings, self.device = settings, device

    def encode(self, clips: Sequence[Any], kinds: Collection[str]) -> Mapping[str, np.ndarray | torch.Tensor]:
        """Compute features. Several threads may call this at once.

        Args:
            clips: What `needs` describes, for one view of each of some clips.
            kinds: The kinds that are wanted.

        Returns:
            `[clip, *shape]` for each of `kinds`. It is stored as float16.
        """
        raise NotImplementedError
