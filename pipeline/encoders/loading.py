"""Building an `ImageModel` from its name."""

import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import timm
from huggingface_hub import snapshot_download
from open_clip.modified_resnet import ModifiedResNet
from open_clip.pretrained import download_pretrained, download_pretrained_from_hf
from open_clip.timm_model import TimmModel
from open_clip.tokenizer import HFTokenizer
from open_clip.transformer import VisionTransformer
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch.overrides import TorchFunctionMode

from morn.pipeline.encoders.hub import fetch
from morn.pipeline.encoders.resnet import ResNetTower
from morn.pipeline.encoders.text import ClipText
from morn.pipeline.encoders.towers import TimmTower, Tower, VitTower
from morn.pipeline.encoders.vision import ImageModel
from morn.pipeline.errors import MornError, gist, look_up
from morn.pipeline.extras import import_extra
from morn.pipeline.features.names import OPEN_CLIP_CONFIG, EncoderName
from morn.pipeline.features.specs import EncoderId
from morn.pipeline.features.tuned import RUN_INFO, TUNED_WEIGHTS
from morn.pipeline.media.inputs import Framing
from morn.pipeline.media.source import digest

CLIP_WEIGHTS = "open_clip_model.safetensors"


class _Uninitialised(TorchFunctionMode):
    """Drawing random weights takes longer than loading the real ones over them."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func.__name__ in ("normal_", "uniform_", "kaiming_uniform_", "erfinv_"):
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **kwargs or {})


def load_image_model(text: str) -> ImageModel:
    """The named encoder, on the CPU. Weights are downloaded once and then found without the network."""
    name = EncoderName.parse(text)
    logging.getLogger("open_clip").setLevel(logging.ERROR)  # it warns of the weights that we load next
    try:
        if name.is_run:
            return _load_tuned(name)
        return _load_timm(name) if name.model.startswith("timm:") else _load_open_clip(name)
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise MornError(
            f"Could not load the encoder {text} ({gist(error)}). Without a network, "
            "pass weights that you have: --encoder RN50@open_clip_model.safetensors"
        ) from error


def _load_tuned(name: EncoderName) -> ImageModel:
    file = str(Path(str(name.path)) / TUNED_WEIGHTS)
    with safe_open(file, "pt") as tensors:
        base = EncoderId(**json.loads(tensors.metadata()["base"]))
    encoder = load_image_model(base.name)
    if encoder.identity.weights != base.weights:
        raise MornError(f"{name} was tuned from other weights than {base.name} has now.")
    if encoder.load_state_dict(load_file(file, backend="pread"), strict=False).unexpected_keys:
        raise MornError(f"{file} does not fit {base.name}.")
    encoder.identity = EncoderId.of_run(Path(file).parent, base.dim)
    encoder.files += [Path(file), Path(file).with_name(RUN_INFO)]
    return encoder


def _load_timm(name: EncoderName) -> ImageModel:
    model = name.model.removeprefix("timm:")
    repository = getattr(timm.get_pretrained_cfg(model), "hf_hub_id", None)
    if repository is None:
        raise MornError(f"timm has no pretrained model {model!r}. Try timm:resnet50.")
    file = name.path or fetch(
        repository, "model.safetensors", partial(download_pretrained_from_hf, repository, "model.safetensors")
    )
    trunk: Any = timm.create_model(model, pretrained=True, num_classes=0, pretrained_cfg_overlay={"file": str(file)})
    config = trunk.pretrained_cfg
    identity = EncoderId(name=str(name), weights=digest(file), dim=trunk.head_hidden_size)
    framing = Framing(size=config["input_size"][-1], filter=config["interpolation"])
    return ImageModel(identity, TimmTower(trunk, framing.size), framing, (config["mean"], config["std"]), file)


def _load_open_clip(name: EncoderName) -> ImageModel:
    file, options = name.local_weights(), dict[str, Any]()
    architecture = name.model or f"local-dir:{name.path}"
    if name.model.startswith("hf-hub:"):
        repository = name.model.removeprefix("hf-hub:")
        file = file or fetch(repository, CLIP_WEIGHTS, partial(download_pretrained_from_hf, repository))
    elif name.model:
        architecture, _, tag = name.model.replace("/", "-").partition(":")
        look_up("encoder", architecture, dict.fromkeys(open_clip.list_models()))
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        if tag or tags or not file:
            tag = tag or ("openai" if "openai" in tags else "".join(tags[:1]))
            look_up(f"set of weights for {architecture}", tag, dict.fromkeys(tags))
            release = open_clip.get_pretrained_cfg(architecture, tag)
            # Without this, open_clip only warns that OpenAI's weights need QuickGELU.
            options = {"force_quick_gelu": release.get("quick_gelu", False), "force_preprocess_cfg": release}
            file = file or fetch(release.get("hf_hub"), CLIP_WEIGHTS, partial(download_pretrained, release))
    with _Uninitialised():
        model = open_clip.create_model(architecture, load_weights=False, pretrained_text=False, **options)
    open_clip.load_checkpoint(model, str(file))
    config, visual = open_clip.get_model_preprocess_cfg(model), model.visual
    height, width = config["size"] if isinstance(config["size"], tuple | list) else (config["size"],) * 2
    if height != width or config["resize_mode"] == "longest":
        raise MornError(f"{name} wants padded or oblong pictures, which MORN does not make.")
    framing = Framing(size=height, squash=config["resize_mode"] == "squash", filter=config["interpolation"])
    del model.visual
    tower = _tower(visual, framing.size)
    dim = tower.dim if isinstance(tower, TimmTower) else visual.output_dim
    identity = EncoderId(name=str(name), weights=digest(str(file)), dim=dim)
    language = ClipText(model, lambda: _tokenizer(architecture))
    loaded = ImageModel(identity, tower, framing, (config["mean"], config["std"]), str(file), language)
    loaded.files += [] if name.model else [Path(str(name.path), OPEN_CLIP_CONFIG)]
    return loaded


def _tower(visual: Any, size: int) -> Tower:
    if isinstance(visual, ModifiedResNet):
        return ResNetTower(visual)
    if isinstance(visual, VisionTransformer):
        return VitTower(visual)
    if isinstance(visual, TimmModel):
        return TimmTower(visual.trunk, size, visual.head)
    raise MornError(f"MORN cannot use an image model of the kind {type(visual).__name__}.")


def _tokenizer(architecture: str) -> Callable:
    text = {} if ":" in architecture else open_clip.get_model_config(architecture).get("text_cfg", {})
    repository = text.get("hf_tokenizer_name")
    if not repository:
        return open_clip.get_tokenizer(architecture)
    # Such a repository may have no config.json, which transformers forgives only in a local folder.
    import_extra("transformers", "hf", f"{architecture}'s tokenizer")
    download = partial(snapshot_download, repository, allow_patterns=["*.json", "*.model", "*.txt"])
    found = fetch(repository, "tokenizer.json", download)
    folder = found if found.is_dir() else found.parent
    return HFTokenizer(str(folder), context_length=text.get("context_length", 77), **text.get("tokenizer_kwargs", {}))
