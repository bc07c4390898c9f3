"""A vision transformer: CLIP's, which reads its class token, or SigLIP's, which pools by attention."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from morn.pipeline.encoders.engines.layers import Activation, Dense, Weights, attend
from morn.pipeline.encoders.precision import rounder
from morn.pipeline.encoders.towers import pool_patches
from morn.pipeline.features.encoder import Precision

QUICK_GELU = 1.702  # x sigmoid(1.702 x) is swish, with that factor moved into the weights on either side
# From open_clip's names to timm's.
_NAMES = {
    r"^transformer\.resblocks": "blocks",
    r"\.ln_(\d)": r".norm\1",
    r"in_proj_": "qkv.",
    r"out_proj": "proj",
    r"c_fc": "fc1",
    r"c_proj": "fc2",
    r"^conv1": "patch_embed.proj",
    r"^ln_pre": "norm_pre",
    r"^ln_post": "norm",
    r"^positional_embedding": "pos_embed",
}


def export(model: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The settings and the weights, from open_clip's `VisionTransformer` or from timm's."""
    weights = {}
    for name, tensor in model.state_dict().items():
        for pattern, replacement in _NAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    blocks = model.blocks if hasattr(model, "blocks") else model.transformer.resblocks
    quick = any(type(module).__name__ == "QuickGELU" for module in model.modules())
    for name in list(weights) if quick else ():
        factor = QUICK_GELU if ".fc1." in name else 1 / QUICK_GELU if name.endswith(".fc2.weight") else 1
        weights[name] = weights[name] * factor
    eps = next(module.eps for module in model.modules() if isinstance(module, torch.nn.LayerNorm))
    settings = {"blocks": len(blocks), "heads": blocks[0].attn.num_heads, "eps": eps}
    return settings | {"activation": "swish" if quick else "gelu"}, weights


class Engine:
    """Sums and norms stay in float32."""

    def __init__(self, settings: dict[str, Any], weights: Weights, precision: Precision, device: torch.device) -> None:
        rounded = rounder(precision, device)
        self.blocks, self.heads, self.eps = settings["blocks"], settings["heads"], settings["eps"]
        self.patch = weights["patch_embed.proj.weight"].shape[-1]
        self.layers: dict[str, Dense] = {}
        self.small: dict[str, Tensor] = {}
        for name, weight in weights.items():
            layer, _, part = name.rpartition(".")
            if part == "weight" and weight.ndim > 1:
                bias = weights.get(f"{layer}.bias", weight.new_zeros(len(weight)))
                activation: Activation = settings["activation"] if layer.endswith("fc1") else "none"
                self.layers[layer] = Dense(rounded(weight.flatten(1)), rounded(bias), activation)
            else:
                self.small[name] = weight.to(device, copy=True)

    def __call__(self, images: Tensor, patches: bool) -> tuple[Tensor, Tensor | None]:
        cut = images.unfold(2, self.patch, self.patch).unfold(3, self.patch, self.patch).permute(0, 2, 3, 1, 4, 5)
        grid, reads_class = cut.shape[1:3], "class_embedding" in self.small
        tokens = self.layers["patch_embed.proj"](cut.flatten(3).flatten(1, 2)).float()
        if reads_class:
            tokens = torch.cat([self.small["class_embedding"].expand(len(tokens), 1, -1), tokens], 1)
        tokens = tokens + self.small["pos_embed"]
        if "norm_pre.weight" in self.small:
            tokens = self._norm("norm_pre", tokens)
        for number in range(self.blocks):
            only_class = reads_class and not patches and number == self.blocks - 1
            tokens = self._block(f"blocks.{number}", tokens, slice(1 if only_class else None))
        tokens = self._norm("norm", tokens)
        pooled = pool_patches(tokens[:, -grid.numel() :].mT.unflatten(2, grid)) if patches else None
        if not reads_class:
            return self._pool(tokens), pooled
        return tokens[:, 0] @ self.small["proj"], None if pooled is None else pooled @ self.small["proj"]

    def _block(self, name: str, tokens: Tensor, wanted: slice) -> Tensor:
        queries, keys, values = self._heads(self.layers[f"{name}.attn.qkv"](self._norm(f"{name}.norm1", tokens)), 3)
        mixed = attend(queries[:, :, wanted], keys, values).transpose(1, 2).flatten(2)
        tokens = tokens[:, wanted].add_(self.layers[f"{name}.attn.proj"](mixed))
        return tokens.add_(self._mlp(name, self._norm(f"{name}.norm2", tokens)))

    def _pool(self, tokens: Tensor) -> Tensor:
        (query,) = self._heads(self.layers["attn_pool.q"](self.small["attn_pool.latent"].expand(len(tokens), 1, -1)), 1)
        mixed = attend(query, *self._heads(self.layers["attn_pool.kv"](tokens), 2))
        pooled = self.layers["attn_pool.proj"](mixed.flatten(1)).float()
        return pooled + self._mlp("attn_pool", self._norm("attn_pool.norm", pooled))

    def _heads(self, tokens: Tensor, parts: int) -> Tensor:
        """`[part, image, head, token, channel]`."""
        return tokens.unflatten(-1, (parts, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def _mlp(self, name: str, tokens: Tensor) -> Tensor:
        return self.layers[f"{name}.mlp.fc2"](self.layers[f"{name}.mlp.fc1"](tokens))

    def _norm(self, name: str, tokens: Tensor) -> Tensor:
        return F.layer_norm(
            tokens, tokens.shape[-1:], self.small[f"{name}.weight"], self.small[f"{name}.bias"], self.eps
        )
