"""V-JEPA 2's encoder (Assran et al., 2025), on the weights that its authors publish for transformers.

That library's own model is silently wrong at any other size than it was trained at, and computes its rotary angles
in the model's dtype, which is too coarse in bfloat16. This one takes any size, and needs no extra.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morn.pipeline.encoders.engines.layers import Activation, Dense, attend
from morn.pipeline.encoders.precision import Rounder


def _dense(weights: Mapping[str, Tensor], names: list[str], rounded: Rounder, activation: Activation = "none") -> Dense:
    """The named linear layers side by side."""
    weight = torch.cat([weights[f"{name}.weight"].flatten(1) for name in names])
    return Dense(rounded(weight), rounded(torch.cat([weights[f"{name}.bias"] for name in names])), activation)


def _layer_norm(weights: Mapping[str, Tensor], name: str, config: Mapping[str, Any]) -> nn.LayerNorm:
    norm = nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"])
    norm.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")})
    return norm


class Block(nn.Module):
    """Its sums and norms stay in float32."""

    def __init__(self, weights: Mapping[str, Tensor], name: str, config: Mapping[str, Any], rounded: Rounder) -> None:
        super().__init__()
        self.heads = config["num_attention_heads"]
        self.norm1, self.norm2 = (_layer_norm(weights, f"{name}.norm{n}", config) for n in (1, 2))
        self.qkv = _dense(weights, [f"{name}.attention.{part}" for part in ("query", "key", "value")], rounded)
        self.out, self.contract = (
            _dense(weights, [f"{name}.{part}"], rounded) for part in ("attention.proj", "mlp.fc2")
        )
        self.expand = _dense(weights, [f"{name}.mlp.fc1"], rounded, "gelu")

    def forward(self, tokens: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        unturned = qkv[:2]  # queries and keys, [2, clip, head, token, channel]
        queries, keys = unturned * cos + unturned.unflatten(-1, (-1, 2)).flip(-1).flatten(-2) * sin
        tokens = tokens + self.out(attend(queries, keys, qkv[2]).transpose(1, 2).flatten(2))
        return tokens + self.contract(self.expand(self.norm2(tokens)))


class VideoTransformer(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], config: Mapping[str, Any], rounded: Rounder) -> None:
        super().__init__()
        half = rounded(torch.zeros(()))
        self.tubelet, self.patch, self.dtype = config["tubelet_size"], config["patch_size"], half.dtype
        self.channels = config["hidden_size"] // config["num_attention_heads"]
        self.embed = _dense(weights, ["encoder.embeddings.patch_embeddings.proj"], lambda own: own.to(half.device))
        layers = range(config["num_hidden_layers"])
        self.blocks = nn.ModuleList(Block(weights, f"encoder.layer.{n}", config, rounded) for n in layers)
        self.norm = _layer_norm(weights, "encoder.layernorm", config)

    def forward(self, video: Tensor) -> Tensor:
        """Normalised `[clip, frame, height, width, 3]` to tokens `[clip, step, row, column, dim]`."""
        cut = video.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch)).unflatten(1, (-1, self.tubelet))
        tubelets = cut.permute(0, 1, 3, 5, 7, 2, 4, 6).flatten(4)  # [clip, step, row, column, number]
        grid = tubelets.shape[1:4]
        tokens = self.embed(tubelets.flatten(1, 3))
        cos, sin = (part.to(video.device, self.dtype) for part in self._rotation(grid))
        for block in self.blocks:
            tokens = block(tokens, cos, sin)
        return self.norm(tokens).unflatten(1, grid)

    def _rotation(self, grid: torch.Size) -> tuple[Tensor, Tensor]:
        """`[token, channel]` factors of a channel and of its neighbour. Time, row and column each turn a third."""
        pairs = self.channels // 6
        positions = torch.cartesian_prod(*map(torch.arange, grid)).float()
        angles = positions[..., None] * 10_000 ** -(torch.arange(pairs) / pairs)  # [token, axis, pair]
        # The frequencies follow one another twice, and are not interleaved: that is how the model was trained.
        angles = F.pad(angles.repeat(1, 1, 2).flatten(1), (0, self.channels - 6 * pairs))
        return angles.cos(), angles.sin() * torch.tensor([-1.0, 1.0]).repeat(self.channels // 2)
