"""What `instant` compares in the kinds `flow` and `vjepa2`: a few unit vectors for each clip, and their kernels."""

import math

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, normalize

PATH_STEPS, DYNAMICS_STEPS = 6, 4
GAIT_SHARPNESS = 16  # only a close match counts, so the cue falls silent where motion is noise
ROUNDING = 1e-2  # a vector this short is of a clip in which nothing moves


def describe_flow(flow: Tensor) -> dict[str, Tensor]:
    """From `[clip, step, cell, direction]`, whose first 3 x 3 cells divide the picture. The rest follow the actor."""
    energy = flow.square()
    in_picture, on_actor = energy[:, :, :9], energy[:, :, 9:].unflatten(2, (5, 5))
    path = torch.einsum("ks,nscd->nkcd", _soft_steps(PATH_STEPS, flow), in_picture).sqrt()
    directions = torch.arange(flow.shape[-1], device=flow.device)
    angles = directions * (2 * math.pi / len(directions))
    gait = on_actor.mean(1).sqrt()  # [clip, row, column, direction]
    mirrored = gait.flip(2)[..., (len(directions) // 2 - directions) % len(directions)]
    return {
        "direction": _unit(path @ torch.stack([angles.cos(), angles.sin()], -1)),
        "path": _unit(path),
        "gait": _unit(gait),
        "mirrored gait": _unit(mirrored),
    }


def describe_tokens(tokens: Tensor) -> dict[str, Tensor]:
    """From `[clip, step, 6, dim]`: the picture's four quarters, the deviation over it, and what stands out."""
    quarters = adaptive_avg_pool1d(tokens[:, :, :4].flatten(2).mT, DYNAMICS_STEPS)
    variety = tokens[:, :, 4].mean(1).clamp_min(1e-4).log()
    return {
        "dynamics": _unit(quarters - quarters.mean(-1, keepdim=True)),
        "actor": _unit(tokens[:, :, 5].mean(1)),
        "variety": _unit(variety - variety.mean(-1, keepdim=True)),
    }


def flow_steps(flow: Tensor) -> Tensor:
    """`[clip, step, dim]`: each step's motion in the picture's cells."""
    return normalize(flow[:, :, :9].flatten(2), dim=-1, eps=ROUNDING)


def drift(tokens: Tensor) -> Tensor:
    """How the picture's mean token changes from the clip's first half to its second."""
    first, second = tokens[:, :, :4].mean(2).tensor_split(2, 1)
    return _unit(second.mean(1) - first.mean(1))


def gait_kernel(cosines: Tensor, with_mirrored: Tensor) -> Tensor:
    """A clip matches another, or its mirror image: walking left is walking."""
    return (GAIT_SHARPNESS * (cosines - 1)).exp() + (GAIT_SHARPNESS * (with_mirrored - 1)).exp()


def _soft_steps(count: int, flow: Tensor) -> Tensor:
    """`[count, step]`: overlapping spans of time, which forgive a difference in pace."""
    wanted, given = ((torch.arange(n, device=flow.device) + 0.5) / n for n in (count, flow.shape[1]))
    return (-2 * (count * (wanted[:, None] - given)) ** 2).softmax(-1)


def _unit(vectors: Tensor) -> Tensor:
    return normalize(vectors.flatten(1), dim=-1, eps=ROUNDING)
