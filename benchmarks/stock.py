"""The usual extraction script: decord in a DataLoader, then open_clip's transform and model."""

import sys
import time
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset


class Clips(Dataset):
    def __init__(self, paths: list[Path], transform: object) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        import decord

        reader = decord.VideoReader(str(self.paths[index]), num_threads=1)
        frames = reader.get_batch(((np.arange(8) + 0.5) * len(reader) / 8).astype(int)).asnumpy()
        return torch.stack([self.transform(Image.fromarray(frame)) for frame in frames])


@torch.inference_mode()
def encode(model: torch.nn.Module, clips: Clips, batch: int, workers: int, device: str, autocast: bool) -> torch.Tensor:
    with torch.autocast(device, enabled=autocast):
        start = "fork" if workers and sys.platform == "linux" else None  # the default would import everything again
        loader = DataLoader(
            clips, batch, num_workers=workers, pin_memory=device == "cuda", multiprocessing_context=start
        )
        return torch.cat([model.encode_image(images.flatten(0, 1).to(device)).float().cpu() for images in loader])


if __name__ == "__main__":
    root, count, architecture, weights, device, autocast, *choices = sys.argv[1:]
    model, _, transform = open_clip.create_model_and_transforms(architecture, weights, device=device)
    paths = sorted(Path(root).glob("*/*"))[: int(count)]
    encode(model.eval(), Clips(paths[:2], transform), 1, 1, device, autocast == "True")
    for batch, workers in (map(int, choice.split(",")) for choice in choices):  # each one's seconds go to stderr
        began = time.perf_counter()
        encode(model, Clips(paths, transform), batch, workers, device, autocast == "True")
        print("seconds", time.perf_counter() - began, file=sys.stderr)
