"""Timing commands and functions."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Rows = list[dict[str, Any]]
CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
# A child inherits its parent's peak memory, so a small process of its own starts the command and reports.
LAUNCHER = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    messages: str


def command(name: str, *arguments: object) -> Cost:
    """An installed command, start-up included, and the peak memory of its largest process."""
    line = [sys.executable, "-c", LAUNCHER, Path(sys.executable).with_name(name), *map(str, arguments)]
    began = time.perf_counter()
    done = subprocess.run(line, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        raise RuntimeError(f"{name} {arguments} failed:\n{done.stderr}")
    print(f"{seconds:7.1f} s  {name}", *arguments, file=sys.stderr)
    return Cost(seconds, int(done.stdout) / (1e9 if sys.platform == "darwin" else 1e6), done.stderr)


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if CUDA:
        torch.cuda.synchronize()
    return time.perf_counter() - began


def fresh(work: Path, name: str) -> Path:
    """A path at which nothing is yet."""
    return Path(tempfile.mkdtemp(dir=work), name)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    has = torch.cpu.get_capabilities()
    features = [name for name in ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_bf16") if has.get(name)]
    model, version = named[1] if named else platform.processor(), torch.__version__.split("+")[0]
    if CUDA:
        return f"{torch.cuda.get_device_name()} with {os.cpu_count()} cores, torch {version}"
    return f"{os.cpu_count()} virtual cores of {model} ({', '.join(features)}), torch {version}"
