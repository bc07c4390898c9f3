"""Models that read prompts."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from morn.pipeline.encoders.pretrained import hash_weights, load_pretrained
from morn.pipeline.errors import MornError
from morn.pipeline.features.specs import EncoderId


class ClipText(nn.Module):
    """An open_clip model less its image side."""

    def __init__(self, model: nn.Module, make_tokenizer: Callable[[], Callable[[list[str]], Tensor]]) -> None:
        super().__init__()
        self.model: Any = model
        self.make_tokenizer = make_tokenizer

    @cached_property
    def tokenizer(self) -> Callable[[list[str]], Tensor]:
        return self.make_tokenizer()

    def forward(self, prompts: Sequence[str]) -> Tensor:
        """`[prompt, dim]`, not normalised."""
        padded = self.tokenizer(["", *prompts])
        tokens, used = padded[1:], padded[1:] != padded[0, -1]
        if used[:, -1].any():
            prompt = prompts[int(used[:, -1].nonzero()[0])]
            raise MornError(f"The prompt {prompt[:60]!r}... is too long: the encoder reads {used.shape[1]} tokens.")
        model = self.model
        tokens = tokens.to(next(model.parameters()).device)
        plain = isinstance(getattr(model, "text_projection", None), Tensor) and model.attn_mask is not None
        if not plain or model.text_pool_type != "argmax":
            return model.encode_text(tokens)
        # Attention is causal, so the padding after the longest prompt changes nothing.
        length = int(tokens.argmax(-1).max()) + 1
        states = model.token_embedding(tokens[:, :length]) + model.positional_embedding[:length]
        states = model.transformer(states, attn_mask=model.attn_mask[:length, :length])
        return model.ln_final(states[torch.arange(len(tokens)), tokens.argmax(-1)]) @ model.text_projection


class LanguageModel(nn.Module):
    """A model such as BERT: the mean of its last states over the prompt's tokens."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model, self.tokenizer = load_pretrained(name, "--text-encoder", "AutoTokenizer")
        self.identity = EncoderId(name=name, weights=hash_weights(self.model), dim=self.model.config.hidden_size)

    def forward(self, prompts: Sequence[str]) -> Tensor:
        """`[prompt, dim]`."""
        tokens = self.tokenizer(list(prompts), padding=True, return_tensors="pt").to(self.model.device)
        if tokens["input_ids"].shape[1] > self.tokenizer.model_max_length:
            raise MornError(f"A prompt is longer than the {self.tokenizer.model_max_length} tokens it may have.")
        used = tokens["attention_mask"][..., None]
        return (self.model(**tokens).last_hidden_state * used).sum(1) / used.sum(1)
