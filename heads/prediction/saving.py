"""A classifier as one safetensors file: the head's weights, the examples' features, and what made them."""

import json
from contextlib import suppress
from pathlib import Path

from morn.heads.models.episode import Features
from morn.heads.prediction.model import Model, ModelSpec
from morn.heads.prediction.support import Support
from morn.heads.runs.files import FORMAT_VERSION, check_format, read_tensors, write_tensors
from morn.heads.runs.migrations import upgrade_settings, upgrade_weights
from morn.pipeline.errors import MornError
from morn.pipeline.outputs import check_free


def save_classifier(path: Path, model: Model, support: Support, seconds: list[float]) -> None:
    """`seconds` are the typical lengths of the classes' examples."""
    check_free(path, is_classifier)
    tensors = {f"head.{name}": tensor for name, tensor in model.head.state_dict().items()}
    tensors |= support.features.arrays | ({} if support.text is None else {"text": support.text})
    notes = {name: getattr(support, name) for name in ("classes", "sizes", "sources", "is_range")}
    notes |= {"format_version": FORMAT_VERSION, "seconds": seconds}
    write_tensors(path, tensors, classifier=json.dumps(notes), model=model.spec.model_dump_json())


def load_classifier(path: Path, device: str | None, workers: int | None) -> tuple[Model, Support, list[float] | None]:
    tensors, notes = read_tensors(path)
    try:
        saved = json.loads(notes["classifier"])
        check_format(path, saved["format_version"])
        spec = ModelSpec.model_validate_json(notes["model"])
    except (KeyError, ValueError) as error:
        raise MornError(f"{path} is not a saved classifier.") from error
    spec = spec.model_copy(update={"settings": upgrade_settings(spec.head, spec.settings, saved["format_version"])})
    weights = {name.removeprefix("head."): tensors.pop(name) for name in list(tensors) if name.startswith("head.")}
    model = Model.restore(spec, upgrade_weights(spec.head, weights, notes), path, device, workers)
    text = tensors.pop("text", None)
    support = Support(
        saved["classes"], saved["sizes"], Features(tensors), text, saved.get("sources"), saved.get("is_range")
    )
    return model, support, saved.get("seconds")


def is_classifier(path: Path) -> bool:
    with suppress(MornError):
        return "classifier" in read_tensors(path)[1]
    return False
