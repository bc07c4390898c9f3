"""Heads with random weights, and episodes of random features."""

import torch

from morn.heads.models import HEADS, head_class
from morn.heads.models.base import Dims
from morn.heads.models.episode import Episode, Features, Prompts
from morn.heads.models.layers.principal_axes import PrincipalAxes
from morn.heads.runs.config import head_settings

DIM = 16
MOTION = {"flow": (12, 34, 8), "vjepa2": (4, 6, DIM)}
MORN_CHOICES = [
    *({"mpe": kind} for kind in ("concat-mlp", "mlp-concat", "feature")),
    *({"mpe": "attention", "mpe_heads": heads} for heads in (1, 4, 8)),
    *({"se": kind} for kind in ("none", "mlp")),
    {"se_heads": 1, "lambda": 0.2},
    {"width": 200},
    *({"width": 8, "mpe": kind} for kind in ("average", "attention", "feature")),
]
VARIANTS = [(name, {}) for name in HEADS] + [(name, s) for name in ("morn", "morn-strm") for s in MORN_CHOICES]


def random_head(name, settings, frames=4, seed=0, motion=MOTION):
    """Every weight is disturbed, so that no branch that starts at zero escapes a test."""
    torch.manual_seed(seed)
    shapes = {"frames": (frames, DIM), "audio": (12,), **motion}
    head = head_class(name)(head_settings(name, settings), Dims(shapes, DIM, aligned=True)).eval()
    for parameter in head.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    for module in head.modules():
        if isinstance(module, PrincipalAxes):
            module.fit(torch.randn(50, DIM))
    return head


def random_clips(count, frames=4):
    return Features(
        {
            "frames": torch.randn(count, frames, DIM),
            "patches": torch.randn(count, frames, 16, DIM),
            "audio": torch.randn(count, 12),
            **{kind: torch.rand(count, *shape) ** 8 for kind, shape in MOTION.items()},
        }
    )


def random_episode(head, features, way=3, shot=2, queries=4, episodes=2):
    """Classes own consecutive clips, as in a split. No query is a support clip."""
    size = len(features) // way
    own = torch.rand(episodes, way, size).argsort() + size * torch.arange(way)[:, None]
    rest = own[..., shot:].flatten(1)
    return Episode(
        head.embed(features),
        support=own[..., :shot],
        query=rest.gather(1, torch.randint(rest.shape[1], (episodes, queries))),
        classes=torch.arange(way).expand(episodes, -1),
        prompts=Prompts.of(torch.randn(way, 3, DIM)),
        template=torch.randint(3, (episodes,)),
    )
