"""CLIP's ResNet, with each BatchNorm, ReLU and sum folded into a convolution."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from morn.pipeline.encoders.engines.layers import Convolution, Int8Convolution, Weights, to_int8
from morn.pipeline.encoders.engines.winograd import WinogradConvolution
from morn.pipeline.encoders.precision import arithmetic_for, get_compute_dtype, rounder
from morn.pipeline.encoders.resnet import attention_pool, project_patches
from morn.pipeline.features.encoder import Precision

type Layer = Callable[..., Tensor]

USUAL_REACH = 6  # of a channel after its BatchNorm, in deviations


def export(visual: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The settings and the weights, from open_clip's `ModifiedResNet`."""
    weights = {f"pool.{name}": tensor for name, tensor in visual.attnpool.state_dict().items()}

    def add(name: str, conv: Any, norm: Any, before: Tensor | None = None, even_out: bool = False) -> Tensor:
        """Channels whose ranges differ a hundredfold cannot share 8 bits, so half of that moves into the next layer."""
        weight, bias = fuse_conv_bn_weights(
            conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        reach = (norm.bias + USUAL_REACH * norm.weight.abs()).clamp_min(0)
        scale = (reach + 0.02 * reach.max() + 1e-6).sqrt() if even_out else torch.ones_like(reach)
        scaled = weight if before is None else weight * before[:, None, None]
        weights[f"{name}.weight"], weights[f"{name}.bias"] = scaled / scale[:, None, None, None], bias / scale
        return scale

    for number in (1, 2, 3):
        add(f"stem{number}", getattr(visual, f"conv{number}"), getattr(visual, f"bn{number}"))
    blocks = [*visual.layer1, *visual.layer2, *visual.layer3, *visual.layer4]
    for number, block in enumerate(blocks):
        scale = add(f"{number}.narrow", block.conv1, block.bn1, even_out=True)
        scale = add(f"{number}.mix", block.conv2, block.bn2, scale, even_out=True)
        add(f"{number}.widen", block.conv3, block.bn3, scale)
        if block.downsample:
            add(f"{number}.shortcut", *block.downsample[1:])
    return {"strides": [block.stride for block in blocks], "heads": visual.attnpool.num_heads}, weights


class Bottleneck:
    """In int8, the two layers that read the block's own narrow channels. What passes between blocks stays wide."""

    def __init__(self, layer: Callable[..., Layer], stride: int, has_shortcut: bool) -> None:
        self.narrow, self.mix, self.widen = layer("narrow"), layer("mix", int8=True), layer("widen", int8=True)
        self.shortcut = layer("shortcut", relu=False) if has_shortcut else None
        self.stride = stride

    def __call__(self, images: Tensor) -> Tensor:
        inner = self.mix(self.narrow(images))
        if self.stride > 1:
            inner, images = F.avg_pool2d(inner, self.stride), F.avg_pool2d(images, self.stride)
        return self.widen(inner, self.shortcut(images) if self.shortcut else images)


class Engine:
    def __init__(self, settings: dict[str, Any], weights: Weights, precision: Precision, device: torch.device) -> None:
        arithmetic, rounded = arithmetic_for(precision, device), rounder(precision, device)

        def layer(prefix: str, name: str, int8: bool = False, **options: Any) -> Layer:
            weight, bias = weights[f"{prefix}{name}.weight"], weights[f"{prefix}{name}.bias"]
            if not (int8 and precision == "int8"):
                weight, bias = rounded(weight), rounded(bias)
                if name == "mix" and WinogradConvolution.suits(weight):
                    return WinogradConvolution(weight, bias)
                return Convolution(weight, bias, **options)
            if arithmetic == "int8":
                return Int8Convolution(weight, bias)
            levels, scales = to_int8(weight)
            return Convolution((levels * scales[:, None, None, None]).to(device, self.dtype), bias)

        self.dtype, self.heads = get_compute_dtype(precision, device), settings["heads"]
        self.stem = [layer("stem", "1", stride=2), layer("stem", "2"), layer("stem", "3")]
        self.blocks = [
            Bottleneck(partial(layer, f"{number}."), stride, f"{number}.shortcut.bias" in weights)
            for number, stride in enumerate(settings["strides"])
        ]
        self.pool = {name[5:]: own.to(device, copy=True) for name, own in weights.items() if name.startswith("pool.")}

    def __call__(self, images: Tensor, patches: bool) -> tuple[Tensor, Tensor | None]:
        feature_map = self.run_blocks(images, len(self.blocks)).float()
        features = attention_pool(self.pool, self.heads, feature_map)
        return features, project_patches(self.pool, feature_map) if patches else None

    def run_blocks(self, images: Tensor, block_count: int) -> Tensor:
        """Return the feature map after the stem and the first `block_count` blocks."""
        images = images.to(self.dtype)
        for layer in self.stem:
            images = layer(images)
        images = F.avg_pool2d(images, 2)
        for block in self.blocks[:block_count]:
            images = block(images)
        return images
