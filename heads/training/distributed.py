"""The processes of one training: several under `torchrun`, otherwise one."""

import os
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Self

import torch
from torch import distributed as dist

from morn.pipeline.devices import choose_device, default_device
from morn.pipeline.errors import MornError


class Distributed:
    def __init__(self, device: str | None) -> None:
        self.size, self.rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
        self.device = choose_device(_own_device(device) if self.size > 1 else device)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    def __enter__(self) -> Self:
        if self.size > 1:  # the others wait while the first validates
            dist.init_process_group("nccl" if self.device.type == "cuda" else "gloo", timeout=timedelta(hours=12))
        return self

    def __exit__(self, *_: object) -> None:
        if self.size > 1:
            dist.destroy_process_group()

    def on_first[T](self, work: Callable[[], T]) -> T:
        """Do `work` in the first process. All get its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list = [None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except MornError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], MornError):
            raise outcome[0]
        return outcome[0]

    def all_reduce(self, tensors: Iterable[torch.Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""
        if self.size > 1:
            for pending in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
                pending.wait()


def _own_device(asked: str | None) -> str:
    """Of one among several processes. It is named before it is touched, so that none takes memory on another's GPU."""
    if asked is None and default_device() != "cuda":  # gloo cannot add up tensors on MPS
        return "cpu"
    if asked == "cpu":
        return asked
    if asked not in (None, "cuda"):
        raise MornError(f"Under torchrun, the device is cuda or cpu, and not {asked}.")
    processes, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if processes > gpus:
        raise MornError(
            f"{processes} processes need a GPU each, and there are {gpus}. Start fewer, or use --device cpu."
        )
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
