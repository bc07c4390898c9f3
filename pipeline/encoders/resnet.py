"""CLIP's ResNet, with the same output as open_clip's for less work."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from morn.pipeline.encoders.towers import BlockTower, pool_patches


class ResNetTower(BlockTower):
    def __init__(self, visual: nn.Module) -> None:
        super().__init__()
        self.visual: Any = visual

    def run_stem(self, images: Tensor) -> Tensor:
        return self.visual.stem(images)

    def pool_features(self, hidden: Tensor, patches: bool) -> tuple[Tensor, Tensor | None]:
        pool = dict(self.visual.attnpool.named_parameters())
        features = attention_pool(pool, self.visual.attnpool.num_heads, hidden)
        return features, project_patches(pool, hidden) if patches else None

    def stages(self) -> tuple[list[nn.Module], list[nn.Parameter]]:
        net = self.visual
        return [*net.layer1, *net.layer2, *net.layer3, *net.layer4], list(net.attnpool.parameters())


def attention_pool(pool: Mapping[str, Tensor], heads: int, feature_map: Tensor) -> Tensor:
    """The attention pool, from its weights, for its one used query.

    The key map is applied to that query and the value map to the pooled tokens, so neither touches
    all 50 tokens. The key bias cancels in the softmax.
    """
    tokens = feature_map.flatten(2).mT
    tokens = torch.cat([tokens.mean(1, keepdim=True), tokens], 1) + pool["positional_embedding"]
    query = _project(pool, "q", tokens[:, 0]).unflatten(1, (heads, -1))
    keys, values = (pool[f"{name}_proj.weight"].unflatten(0, (heads, -1)) for name in "kv")
    probe = torch.einsum("nhd,hdc->nhc", query * query.shape[-1] ** -0.5, keys)
    mixed = (probe @ tokens.mT).softmax(-1) @ tokens
    return _project(pool, "c", torch.einsum("nhc,hdc->nhd", mixed, values).flatten(1) + pool["v_proj.bias"])


def project_patches(pool: Mapping[str, Tensor], feature_map: Tensor) -> Tensor:
    return _project(pool, "c", _project(pool, "v", pool_patches(feature_map)))


def _project(pool: Mapping[str, Tensor], name: str, tokens: Tensor) -> Tensor:
    return linear(tokens, pool[f"{name}_proj.weight"], pool[f"{name}_proj.bias"])
