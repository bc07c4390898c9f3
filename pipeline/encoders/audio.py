"""The kind `audio`."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from morn.pipeline.encoders.pretrained import hash_weights, load_pretrained
from morn.pipeline.features.encoder import Encoder
from morn.pipeline.features.kinds import AudioSettings
from morn.pipeline.media.inputs import Sound

WINDOW_SECONDS = 10  # what CLAP and AST were trained on


class AudioEncoder(Encoder):
    """CLAP's audio embedding, or the mean last state of a model such as AST, Whisper or wav2vec 2."""

    def __init__(self, settings: AudioSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        model, self.extractor = load_pretrained(settings.model, "--audio-encoder", "AutoFeatureExtractor")
        self.family, self.rate = model.config.model_type, int(self.extractor.sampling_rate)
        self.model = model.encoder if self.family == "whisper" else model
        self.needs = Sound(self.rate)
        self.shapes = {"audio": (model.config.projection_dim if self.family == "clap" else model.config.hidden_size,)}
        self.weights = hash_weights(self.model)
        self.model.to(device)

    def encode(self, clips: Sequence[np.ndarray], kinds: Collection[str]) -> dict[str, Tensor]:
        return {"audio": torch.stack([self._embed_clip(samples) for samples in clips])}

    def _embed_clip(self, samples: np.ndarray) -> Tensor:
        samples = np.pad(samples, (0, max(0, self.rate // 10 - len(samples))))
        most = self.extractor.n_samples if self.family == "whisper" else WINDOW_SECONDS * self.rate
        # Windows overlap so that each is full. The model would pad a short one with silence.
        starts = np.linspace(0, max(0, len(samples) - most), -(-len(samples) // most)).astype(int)
        return torch.stack([self._embed_window(samples[start : start + most]) for start in starts]).mean(0)

    def _embed_window(self, window: np.ndarray) -> Tensor:
        inputs = self.extractor(window, sampling_rate=self.rate, return_tensors="pt").to(self.device)
        if self.family == "clap":
            return self.model.get_audio_features(**inputs).pooler_output[0]
        states = self.model(**inputs).last_hidden_state[0]
        if self.family == "whisper":  # it pads to 30 s; leave out the states of the padding
            states = states[: -(-len(states) * len(window) // self.extractor.n_samples)]
        return states.mean(0)
