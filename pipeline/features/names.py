"""What `--encoder` can name. Nothing here imports torch."""

from dataclasses import dataclass
from pathlib import Path

from morn.pipeline.errors import MornError
from morn.pipeline.features.tuned import TUNED_WEIGHTS
from morn.pipeline.media.source import digest

OPEN_CLIP_CONFIG = "open_clip_config.json"


@dataclass(frozen=True)
class EncoderName:
    """`MODEL[:TAG][@FILE]`, `hf-hub:REPO`, `timm:MODEL`, an open_clip folder, or a fine-tuned run."""

    model: str = ""
    path: Path | None = None

    @classmethod
    def parse(cls, text: str) -> EncoderName:
        folder = Path(text.removeprefix("local-dir:"))
        if folder.is_file() and (folder.parent / OPEN_CLIP_CONFIG).exists():
            folder = folder.parent
        if (folder / OPEN_CLIP_CONFIG).exists() or (folder / TUNED_WEIGHTS).exists():
            return cls(path=folder.resolve())
        if folder.is_file():
            raise MornError(f"Say which model the weights in {text} belong to, as in: --encoder RN50@{text}")
        model, _, file = text.partition("@")
        if not model.startswith(("hf-hub:", "timm:")) and (folder.is_absolute() or folder.is_dir()):
            raise MornError(f"{text} is neither a fine-tuned run nor a folder with {OPEN_CLIP_CONFIG}.")
        if file and not Path(file).is_file():
            raise MornError(f"The weights file {file} does not exist.")
        return cls(model.removesuffix(":openai"), Path(file).resolve() if file else None)

    def __str__(self) -> str:
        return "@".join(str(part) for part in (self.model, self.path) if part)

    @property
    def is_run(self) -> bool:
        return self.path is not None and (self.path / TUNED_WEIGHTS).exists()

    def local_weights(self) -> Path | None:
        """The weights file, where the user gave it."""
        if self.path is None or self.model:
            return self.path
        patterns = (TUNED_WEIGHTS, "open_clip_model.safetensors", "*.safetensors", "*.bin", "*.pt", "*.pth")
        found = next((file for pattern in patterns for file in sorted(self.path.glob(pattern))), None)
        if found is None:
            raise MornError(f"{self.path} holds no weights file, such as open_clip_model.safetensors.")
        return found

    def local_hash(self) -> str | None:
        file = self.local_weights()
        return digest(file) if file else None
