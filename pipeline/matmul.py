"""Large matrix products: in bfloat16 where a device has it, and in float32 on a CPU through oneDNN.

PyTorch sends `linear` to MKL, which leaves half of an AMD processor's AVX-512 width unused. It sends convolutions
to oneDNN, which does not, and a 1 x 1 convolution is the same product. With AVX2 alone, MKL is the faster.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_LEAST_ROWS = 128  # below this, laying out the weights costs more than is gained
PREFERS_ONEDNN = torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Cards before Ampere, and most processors, only emulate it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    has = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(has.get("avx512_bf16") or has.get("amx_bf16"))


def in_bfloat16(device: torch.device, wanted: bool) -> AbstractContextManager:
    """Within this context, products are in bfloat16 if that is `wanted` and the device has it."""
    return torch.autocast(device.type, torch.bfloat16, wanted) if has_bfloat16(device) else nullcontext()


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, gradients included."""
    rows = input.numel() // input.shape[-1]
    if not (PREFERS_ONEDNN and input.is_cpu and input.dtype == torch.float32 and rows >= _LEAST_ROWS):
        return F.linear(input, weight, bias)
    image = input.reshape(1, rows, 1, -1).permute(0, 3, 1, 2)
    product = F.conv2d(image, weight[:, :, None, None], bias)
    return product.permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)


class FastLinear(TorchFunctionMode, ContextDecorator):
    """Within this context, or a function that it decorates, the layers of any model use `linear`."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return (linear if func is F.linear else func)(*args, **kwargs or {})


def products(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT` for `[batch, row, dim]` tensors."""
    if len(right) == 1:
        return linear(left, right[0])
    if PREFERS_ONEDNN and left.is_cpu and min(left.shape[1], right.shape[1]) >= _LEAST_ROWS:
        return torch.stack([linear(a, b) for a, b in zip(left.unbind(), right.unbind(), strict=True)])
    return left @ right.mT
