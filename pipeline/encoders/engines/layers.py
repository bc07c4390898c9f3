"""Layers for inference. On an x86 CPU, each is one oneDNN call on weights that were laid out for it beforehand."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from morn.pipeline import matmul

type Weights = Mapping[str, Tensor]
type Activation = Literal["none", "relu", "gelu", "swish"]

ACTIVATIONS = {"none": lambda x: x, "relu": F.relu_, "gelu": F.gelu, "swish": F.silu}
HEADS_AT_ONCE_BYTES = 2**19  # of attention scores on a CPU, so that they stay in cache
LAYOUTS_KEPT = 2  # oneDNN lays weights out for one size of input; nearly every batch has the same


def fuses(weight: Tensor) -> bool:
    if not (weight.is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()):
        return False
    return weight.dtype == torch.float32 or (
        weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


class Dense:
    def __init__(self, weight: Tensor, bias: Tensor, activation: Activation = "none") -> None:
        self.weight, self.bias, self.activation = weight, bias.to(weight), activation
        self.fused = fuses(weight) and (weight.dtype != torch.float32 or matmul.PREFERS_ONEDNN)
        if self.fused:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 512)

    def __call__(self, tokens: Tensor) -> Tensor:
        tokens = tokens.to(self.bias.dtype)
        if self.fused:
            return torch.ops.mkldnn._linear_pointwise(tokens, self.weight, self.bias, self.activation, [], "none")
        return ACTIVATIONS[self.activation](F.linear(tokens, self.weight, self.bias))


class Convolution:
    """With "same" padding and a ReLU, before which a `shortcut` is added. The shortcut is overwritten."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int = 1, relu: bool = True) -> None:
        self.weight, self.bias = weight.contiguous(memory_format=torch.channels_last), bias.to(weight)
        self.stride, self.padding = (stride,) * 2, (weight.shape[-1] // 2,) * 2
        self.activation = "relu" if relu else "none"
        self.laid_out = lru_cache(LAYOUTS_KEPT)(self._lay_out)

    def __call__(self, images: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if not fuses(self.weight):
            result = F.conv2d(images, self.weight, self.bias, self.stride, self.padding)
            return ACTIVATIONS[self.activation](result if shortcut is None else result.add_(shortcut))
        layer = (self.laid_out(images.shape), self.bias, self.padding, self.stride, (1, 1), 1)
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise(images, *layer, self.activation, [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(shortcut, images, *layer, "add", 1.0, "relu", [], "")

    def _lay_out(self, shape: torch.Size) -> Tensor:
        return torch.ops.mkldnn._reorder_convolution_weight(self.weight, self.padding, self.stride, (1, 1), 1, shape)


def to_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    """A convolution's weight in 8 bits, and each output channel's scale."""
    scales = weight.abs().amax((1, 2, 3)).clamp_min(1e-12) / 127
    return (weight / scales[:, None, None, None]).round().to(torch.int8), scales


class Int8Convolution:
    """The same for inputs that a ReLU gave, multiplied in 8 bits. They are overwritten. The result has their dtype.

    Each batch is scaled by its own largest value, so nothing is ever clipped, whatever the footage.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, self.scales = to_int8(weight)
        self.bias, self.zeros = bias.float(), torch.zeros(len(weight), dtype=torch.long)
        # Without VNNI, two products are added in 16 bits, which 8-bit inputs could overflow.
        capabilities = torch.cpu.get_capabilities()
        self.max_level = 254 if capabilities.get("avx512_vnni") or capabilities.get("avx_vnni") else 127
        self.geometry = ((1, 1), (weight.shape[-1] // 2,) * 2, (1, 1), 1)
        self.laid_out = lru_cache(LAYOUTS_KEPT)(self._lay_out)

    def __call__(self, images: Tensor, shortcut: Tensor | None = None) -> Tensor:
        step = max(float(images.permute(0, 2, 3, 1).max()), 1e-6) / self.max_level
        whole = images.mul_(1 / step).round_().to(torch.int16).numpy()
        levels = torch.from_numpy(whole.astype("uint8"))  # torch's own cast to uint8 takes six times as long
        product = (levels, step, 0, self.laid_out(images.shape), self.scales, self.zeros)
        result = (self.bias, *self.geometry, 1.0, 0, images.dtype)
        if shortcut is None:
            return torch.ops.onednn.qconv2d_pointwise(*product, *result, "relu", [], "")
        return torch.ops.onednn.qconv2d_pointwise.binary(
            *product, shortcut, *result, 1.0, 0, "sum", 1.0, "relu", [], ""
        )

    def _lay_out(self, shape: torch.Size) -> Tensor:
        return torch.ops.onednn.qconv_prepack(self.weight, self.scales, 1.0, 0, *self.geometry, shape)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """On `[clip, head, token, channel]`. torch's fused CPU kernel does not use a processor's bfloat16 units."""
    if not (queries.is_cpu and queries.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(queries, keys, values)
    scaled = queries * queries.shape[-1] ** -0.5
    keys = keys - keys.mean(2, keepdim=True)  # the softmax is the same, and smaller scores are rounded less
    at_once = max(2, HEADS_AT_ONCE_BYTES // (2 * queries.shape[2] * keys.shape[2]))
    parts = zip(*(x.flatten(0, 1).contiguous().split(at_once) for x in (scaled, keys, values)), strict=True)
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in parts]).view(queries.shape)
