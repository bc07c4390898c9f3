"""What stage one knows of a fine-tuned run: its encoder's weights, and the classes that they have seen."""

import json
from pathlib import Path

from morn.pipeline.errors import MornError

TUNED_WEIGHTS = "encoder.safetensors"
RUN_INFO = "run.json"


def classes_seen(run: Path) -> list[str]:
    try:
        info = json.loads((run / RUN_INFO).read_bytes())
        return [*info["train_classes"], *info["val_classes"], *info["inherited_classes"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MornError(f"{run / RUN_INFO} is missing or damaged. Copy the whole run.") from error
