"""Which arithmetic an encoder runs in."""

from collections.abc import Callable

import torch
from torch import Tensor

from morn.pipeline.features.encoder import Precision
from morn.pipeline.matmul import has_bfloat16

type Rounder = Callable[[Tensor], Tensor]


def choose_precision(asked: Precision, device: torch.device, supports_int8: bool = False) -> Precision:
    """Return `asked` or, for `auto`, the fastest precision that the device and the model have.

    With AMX, `auto` stays at bfloat16: scaling the inputs to 8 bits may cost more than the products save.
    """
    if asked != "auto":
        return asked
    if supports_int8 and _has(device, "int8") and not torch.cpu.get_capabilities().get("amx_bf16"):
        return "int8"
    fastest_first: list[Precision] = ["float16", "bfloat16", "float32"]
    return next(precision for precision in fastest_first if _has(device, precision))


def arithmetic_for(precision: Precision, device: torch.device) -> Precision:
    """What stands in for a precision that the device lacks, as when a store is continued on another machine.

    It goes with weights that are rounded as `precision` rounds them. That rounding shifts all features alike, so
    features with and without it should not be mixed. The rounding of the arithmetic itself is only noise.
    """
    return precision if _has(device, precision) else "float16" if device.type == "cuda" else "float32"


def dtype_of(precision: Precision) -> torch.dtype:
    """Of the layers that are not in 8 bits."""
    return torch.bfloat16 if precision == "int8" else getattr(torch, precision)


def get_compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Return the dtype in which `device` computes the layers of `precision` that are not in 8 bits."""
    return dtype_of(arithmetic_for("bfloat16" if precision == "int8" else precision, device))


def rounder(precision: Precision, device: torch.device) -> Rounder:
    """Makes a weight one of `precision`, ready for the arithmetic that stands for it."""
    return lambda weight: weight.to(dtype_of(precision)).to(device, get_compute_dtype(precision, device))


def _has(device: torch.device, precision: Precision) -> bool:
    """In hardware. Emulated, any of them is slower than float32."""
    if precision == "int8":
        return (
            device.type == "cpu"
            and torch.backends.mkldnn.is_available()
            and bool(torch.cpu.get_capabilities().get("avx2"))
        )
    return {"float16": device.type == "cuda", "bfloat16": has_bfloat16(device)}.get(precision, True)
