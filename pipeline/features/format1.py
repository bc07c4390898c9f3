"""Reading the feature settings of format 1, which named a frame, a text and an audio encoder one by one."""

from pathlib import Path
from typing import Any

from morn.pipeline.features.tuned import RUN_INFO, classes_seen


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `FeatureSet`. Format 1 recorded no precision, so it is continued in float32."""
    encoder = old["encoder"]
    imported = encoder["name"] == encoder["weights"]
    if not imported and (Path(encoder["name"]) / RUN_INFO).exists():
        encoder = encoder | {"trained_on": classes_seen(Path(encoder["name"]))}
    kinds = {"frames": {"shape": (old["frames"], encoder["dim"]), "encoder": encoder}}
    if not imported:
        kinds["frames"] |= {"settings": {"frames": old["frames"]}, "framing": old["framing"]}
    if audio := old["audio_encoder"]:
        kinds["audio"] = {"shape": (audio["dim"],), "modality": "audio", "encoder": audio}
    return {"kinds": kinds, "decoder": old["decoder"], "text_encoder": old["text_encoder"], "imported": imported}
