"""All the encoders of one extraction. Each is loaded when it is first needed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import torch

from morn.pipeline.devices import choose_device
from morn.pipeline.errors import MornError
from morn.pipeline.features.choice import FeatureChoice
from morn.pipeline.features.encoder import Encoder
from morn.pipeline.features.kinds import find_kind
from morn.pipeline.features.specs import EncoderId, FeatureSet, FeatureSpec
from morn.pipeline.matmul import FastLinear
from morn.pipeline.media.inputs import Pictures
from morn.pipeline.media.jobs import ClipData, Decoding, Piece
from morn.pipeline.streams import in_streams

ACCELERATOR_CLIPS = 32  # on a CPU each clip is encoded alone, so its features do not depend on its neighbours
PROMPT_BATCH = 128


class EncoderSuite:
    def __init__(self, choice: FeatureChoice, device: str | None = None) -> None:
        self.choice, self.device = choice, choose_device(device)
        self._loaded: dict[str, Encoder] = {}

    def encoder(self, name: str) -> Encoder:
        """The encoder of the kind `name`. Kinds with one class of encoder and the same settings share it."""
        if name not in self._loaded:
            kind = find_kind(name)
            # A recording caches `speeds` in place of `flow`, and derives `flow` from it.
            inherited = self.choice.kinds.get("flow", {}) if name == "speeds" else {}
            settings = kind.settings.checked(self.choice.kinds.get(name, inherited))
            same = (e for e in self._loaded.values() if type(e) is kind.encoder_class and e.settings == settings)
            self._loaded[name] = next(same, None) or kind.encoder_class(settings, self.device)
        return self._loaded[name]

    def plan_decoding(self, kinds: Collection[str], features: FeatureSet, flip: bool) -> Decoding:
        """Return the workers' instructions for `kinds`, which are some of `features`."""
        encoders = {kind: self.encoder(kind) for kind in kinds}
        return Decoding(
            needs={kind: encoder.needs for kind, encoder in encoders.items()},
            decoder=features.decoder,
            flip=flip,
            picture_optional=features.has_sound,
            worker_functions={
                kind: encoder.worker_functions[kind]
                for kind, encoder in encoders.items()
                if kind in encoder.worker_functions
            },
        )

    def describe(self, kinds: Collection[str] | None = None) -> FeatureSet:
        """What the encoders of `kinds`, by default all, compute. The text encoder goes with `frames`."""
        specs = {name: self._spec(name) for name in self.choice.kinds if kinds is None or name in kinds}
        text_encoder = None
        if "frames" in specs and self.choice.text_encoder:
            text_encoder = self._language.identity
        elif "frames" in specs and self._frames.card.has_text:
            text_encoder = specs["frames"].encoder
        return FeatureSet(kinds=specs, decoder=self.choice.decoder, text_encoder=text_encoder)

    def encode_prompts(self, prompts: Sequence[str]) -> np.ndarray:
        """`[prompt, dim]`, float16."""
        if self._language is None:
            raise MornError(f"{self.choice.kinds['frames']['model']} reads no text. Name a --text-encoder.")
        order = np.argsort([len(prompt) for prompt in prompts], kind="stable").tolist()  # like lengths pad little
        with torch.inference_mode(), FastLinear():
            batches = [
                self._language([prompts[i] for i in part]) for part in batched(order, PROMPT_BATCH, strict=False)
            ]
        return _half(torch.cat(batches))[np.argsort(order)]

    def encode_clips(self, clips: Iterable[ClipData], decoding: Decoding) -> Iterator[ClipData]:
        """Replace each clip's inputs by float16 features, in order. `decoding` is what the workers were given."""
        batches = batched(clips, 1 if self.device.type == "cpu" else ACCELERATOR_CLIPS, strict=False)
        for encoded in in_streams(lambda batch: self._encode_batch(batch, decoding), batches, self.device):
            yield from encoded

    @torch.inference_mode()
    def _encode_batch(self, batch: Sequence[ClipData], decoding: Decoding) -> list[ClipData]:
        """One call of an encoder serves every view of which the same kinds are requested."""
        features: list[dict[Piece, np.ndarray]] = [{} for _ in batch]
        kinds_by_view: dict[tuple[Encoder, int, int], list[str]] = defaultdict(list)
        for index, clip in enumerate(batch):
            for (kind, view), array in clip.arrays.items():
                if kind in decoding.worker_functions:
                    features[index][kind, view] = self._check_features(kind, array[None], 1)[0]
                else:
                    kinds_by_view[self.encoder(kind), index, view].append(kind)
        views_by_call: dict[tuple[Encoder, tuple[str, ...]], list[tuple[int, int]]] = defaultdict(list)
        for (encoder, index, view), requested_kinds in kinds_by_view.items():
            views_by_call[encoder, tuple(requested_kinds)].append((index, view))
        for (encoder, kinds), views in views_by_call.items():
            encoded = encoder.encode([batch[index].arrays[kinds[0], view] for index, view in views], kinds)
            for kind in kinds:
                rows = self._check_features(kind, encoded[kind], len(views))
                for (index, view), row in zip(views, rows, strict=True):
                    features[index][kind, view] = row
        return [
            replace(clip, arrays=arrays)
            if all(np.isfinite(array).all() for array in arrays.values())
            else ClipData(clip.job, error="the encoder gave values that are not finite")
            for clip, arrays in zip(batch, features, strict=True)
        ]

    def _check_features(self, kind: str, features: np.ndarray | torch.Tensor, clip_count: int) -> np.ndarray:
        """Return `features` as float16, if they have the shape that the encoder of `kind` declares."""
        encoder = self.encoder(kind)
        rows = _half(features)
        if rows.shape != (expected := (clip_count, *encoder.shapes[kind])):
            raise MornError(f"{type(encoder).__name__} gave {kind} of shape {rows.shape}, not {expected}.")
        return rows

    def _spec(self, name: str) -> FeatureSpec:
        encoder = self.encoder(name)
        if name not in encoder.shapes:
            raise MornError(
                f"{encoder.settings.model or type(encoder).__name__} makes no {name}. Choose another encoder."
            )
        shape, model = encoder.shapes[name], encoder.settings.model
        return FeatureSpec(
            shape=shape,
            modality=find_kind(name).modality,
            encoder=EncoderId(name=model, weights=encoder.weights, dim=shape[-1], trained_on=tuple(encoder.trained_on)),
            settings=encoder.settings.model_dump(mode="json", exclude={"model", "precision"}),
            framing=encoder.needs.framing if isinstance(encoder.needs, Pictures) else None,
            precision=encoder.precision,
        )

    @cached_property
    def _language(self) -> Any:
        if self.choice.text_encoder:
            from morn.pipeline.encoders.text import LanguageModel  # the hub's client is slow to import

            return LanguageModel(self.choice.text_encoder).to(self.device)
        return self._frames.model.language and self._frames.model.language.to(self.device)

    @property
    def _frames(self) -> Any:
        return self.encoder("frames")


def _half(features: np.ndarray | torch.Tensor) -> np.ndarray:
    if isinstance(features, torch.Tensor):
        return features.half().cpu().contiguous().numpy()
    return np.ascontiguousarray(features, np.float16)
