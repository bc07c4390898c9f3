"""How like one example some windows are. One example cannot show what matters in it, so there are three ways."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from morn.heads.models.episode import Embeddings

WAYS = {"scene": 0, "gait": 1, "path": 2}
CLOSE_MATCH = {"gait": 0.975, "path": 0.68}  # unlike footage hardly reaches these by chance


def resemblance(windows: Embeddings, example: Embeddings, usual: Tensor) -> Tensor:
    """`[window, way]`, from `instant`'s embeddings. `usual` is the mean appearance of all that is searched."""

    def cosines(*names: str) -> list[Tensor]:
        return [windows[name] @ example[name][0] for name in names if name in example]

    scene = normalize(windows["appearance"] - usual, dim=-1) @ normalize(example["appearance"] - usual, dim=-1)[0]
    if "gait" not in example:
        return torch.stack([scene, *[torch.zeros_like(scene)] * 2], -1)
    gait = torch.maximum(windows["gait"] @ example["gait"][0], windows["mirrored gait"] @ example["gait"][0])
    ways = [scene, gait, *cosines("actor")], [gait], cosines("direction", "path", "dynamics")
    return torch.stack([torch.stack(parts).mean(0) for parts in ways], -1)


def best_way(resemblances: np.ndarray) -> str:
    return next((way for way, close in CLOSE_MATCH.items() if resemblances[:, WAYS[way]].max() > close), "scene")
