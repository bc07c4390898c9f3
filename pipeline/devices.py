"""Choosing where tensors live."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import psutil
import torch

from morn.pipeline.errors import MornError, gist
from morn.pipeline.progress import log


def default_device() -> str:
    """Asking does not take any of a GPU's memory."""
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def choose_device(name: str | None = None) -> torch.device:
    """The named device if it works; by default CUDA, else MPS, else the CPU."""
    name = name or default_device()
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise MornError(f"Device {name!r} cannot be used ({gist(error)}). Try --device cpu.") from error
    _announce(device)
    return device


@cache
def _announce(device: torch.device) -> None:
    log.info("Device: %s", f"{device}, {torch.cuda.get_device_name(device)}" if device.type == "cuda" else device)


def in_batches[R](work: Callable[[torch.Tensor], R], rows: torch.Tensor, most: int) -> list[R]:
    """`work` on batches of `rows`, which are halved for as long as the device lacks the memory."""
    while True:
        try:
            return [work(batch) for batch in rows.split(most)]
        except torch.OutOfMemoryError:
            if not (most := min(most, len(rows)) // 2):
                raise


def free_bytes(device: torch.device) -> int:
    """Memory that is free on `device` now."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    process = psutil.Process()
    free = [psutil.virtual_memory().available]
    if psutil.LINUX:  # a container or a scheduler may allow less than the machine has
        memory = process.memory_info()
        caps = [
            (process.rlimit(psutil.RLIMIT_AS)[0], memory.vms),
            (process.rlimit(psutil.RLIMIT_DATA)[0], memory.data),
        ]
        free += [cap - used for cap, used in caps + [(cap, memory.rss) for cap in _cgroup_caps()] if cap > 0]
    return min(free)


def _cgroup_caps() -> list[int]:
    files = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            files.append(Path("/sys/fs/cgroup", level, "memory.max"))
            files.append(Path("/sys/fs/cgroup/memory", level, "memory.limit_in_bytes"))
    return [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
