"""Loading a text or audio model from transformers (extra `hf`)."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from morn.pipeline.encoders.hub import check_hub
from morn.pipeline.errors import MornError, gist
from morn.pipeline.extras import import_extra


def load_pretrained(name: str, option: str, preprocessor: str) -> tuple[Any, Any]:
    """The frozen model, and its preprocessor of the named class. `option` is how the user chose it."""
    transformers = import_extra("transformers", "hf", name)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def load(cached: bool) -> tuple[Any, Any]:
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, local_files_only=cached)
        prepare = getattr(transformers, preprocessor).from_pretrained(name, local_files_only=cached)
        return model.eval().requires_grad_(False), prepare

    try:
        with suppress(OSError):  # a cached model needs no network, and does not change under a store
            return load(cached=True)
        if not Path(name).exists():
            check_hub()
        return load(cached=False)
    except (OSError, ValueError) as error:
        raise MornError(
            f"Could not load {name} ({gist(error)}). "
            f"{option} takes a model on huggingface.co, or a folder that holds one."
        ) from error


def hash_weights(model: nn.Module) -> str:
    total = hashlib.sha256()
    for key, tensor in sorted(model.state_dict().items()):
        if not key.startswith("pooler."):  # unused, and random where the checkpoint has none
            total.update(tensor.contiguous().numpy())
    return total.hexdigest()[:24]
