"""The device's share of preprocessing: upload frames at their decoded size, then resize and crop them there."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from morn.pipeline.media.inputs import Framing, NativeFrames


def allocate_pinned(byte_count: int) -> np.ndarray:
    """Return page-locked memory, from which a copy to a CUDA device is asynchronous."""
    return torch.empty(byte_count, dtype=torch.uint8, pin_memory=True).numpy()


def resize_on_device(clips: Sequence[NativeFrames], framing: Framing, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the clips' distinct frames, uint8 `[image, size, size, 3]`, and each frame's row, `[clip, frame]`.

    On CUDA the upload is asynchronous, so `clips` must stay referenced until a result has been read back.
    """
    sources = [torch.from_numpy(clip.pixels) for clip in clips]
    if device.type == "cuda":
        sources = _upload_frames(sources, device)
    crops = []
    for source, clip in zip(sources, clips, strict=True):
        geometry = clip.geometry
        resized = _resize_frames(source.permute(0, 3, 1, 2), geometry.height, geometry.width, framing.filter)
        cropped = resized.permute(0, 2, 3, 1)[:, geometry.rows, geometry.columns]
        crops.append(cropped.flip(2) if geometry.mirrored else cropped)
    offsets = np.cumsum([0, *(len(clip.pixels) for clip in clips[:-1])])
    rows = np.stack([clip.frame_rows for clip in clips]) + offsets[:, None]
    return torch.cat(crops).to(device, torch.uint8), torch.from_numpy(rows)


def _upload_frames(sources: list[Tensor], device: torch.device) -> list[Tensor]:
    """Copy on a separate stream, so that the copy overlaps the previous batch's computation."""
    compute_stream = torch.cuda.current_stream(device)
    copy_stream = _get_copy_stream(device)
    with torch.cuda.stream(copy_stream):
        uploaded = [source.to(device, non_blocking=True) for source in sources]
    compute_stream.wait_stream(copy_stream)
    for tensor in uploaded:
        tensor.record_stream(compute_stream)
    return uploaded


@cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _resize_frames(images: Tensor, height: int, width: int, mode: str) -> Tensor:
    """Resize uint8 `[image, 3, height, width]` as Pillow does: the width first, rounding to 8 bits after each pass."""
    if images.shape[2:] == (height, width):
        return images
    if images.is_cpu:
        return interpolate(images, (height, width), mode=mode, antialias=True)
    for size in ((images.shape[2], width), (height, width)):  # CUDA has no uint8 kernel.
        images = interpolate(images.float(), size, mode=mode, antialias=True).round_().clamp_(0, 255)
    return images.to(torch.uint8)
