"""A run's curves, for TensorBoard."""

from collections.abc import Sequence
from pathlib import Path

from morn.heads.runs.folder import CURVES, Point


def write_curves(run: Path, points: Sequence[Point]) -> None:
    """All of them anew, so that a resumed run has one unbroken curve. TensorBoard drops what a new file repeats."""
    from tensorboardX import SummaryWriter  # slow to import

    earlier = set((run / CURVES).glob("events.out.tfevents.*.morn-*"))
    with SummaryWriter(str(run / CURVES), purge_step=0, filename_suffix=f".morn-{len(points):06}") as writer:
        for point in points:
            tags = {"loss/train": point.loss, "loss/val": point.val_loss, "accuracy/val": point.val_accuracy}
            for tag, value in tags.items():
                if value is not None:
                    writer.add_scalar(tag, value, point.episode)
    for file in earlier:
        if not file.name.endswith(f"-{len(points):06}"):
            file.unlink()
