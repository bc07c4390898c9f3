"""Records as JSON and tensors as safetensors, each written whole or not at all."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from morn.pipeline.errors import MornError
from morn.pipeline.outputs import replacing
from morn.pipeline.records import Record

FORMAT_VERSION = 3


def check_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise MornError(f"{path} has format {version}; this MORN reads up to {FORMAT_VERSION}. Upgrade it.")


def write_record(path: Path, record: Record, indent: int | None = 1) -> None:
    with replacing(path) as place:
        place.write_text(record.model_dump_json(indent=indent), encoding="utf-8")


def read_record[R: Record](path: Path, kind: type[R]) -> R:
    try:
        values = json.loads(path.read_bytes())
        check_format(path, values.get("format_version", 0))
        return kind.model_validate(values)
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise MornError(f"{path} is missing or damaged. Copy the run again, or train a new one.") from error


def write_tensors(path: Path, tensors: Mapping[str, Tensor], **notes: str) -> None:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as place:
        save_file(on_cpu, place, notes | {"format_version": str(FORMAT_VERSION)})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, and the notes beside them."""
    try:
        with safe_open(path, "pt", backend="pread") as file:  # Windows cannot replace a file that is mapped
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise MornError(f"{path} is missing or damaged ({error}).") from error
