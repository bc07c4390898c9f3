"""The three baselines, which have nothing to train."""

from torch import Tensor
from torch.nn.functional import normalize

from morn.heads.models.base import Dims, Head, HeadSettings, Output, Prototypes, pick_way
from morn.heads.models.episode import Embeddings, Episode, Features
from morn.pipeline.errors import MornError

CLIP_SCALE = 100  # CLIP's own factor from cosines to logits


class Proto(Head):
    """The cosine of a clip's mean frame and its class's mean support frame (Snell et al., 2017)."""

    def embed(self, clips: Features) -> Embeddings:
        return {"mean": normalize(clips.frames, dim=-1).mean(1)}

    def forward(self, episode: Episode) -> Output:
        means = episode.class_means("mean")

        def prototypes(ways: Tensor) -> Prototypes:
            chosen = pick_way(means[:, None, :, None], ways)
            return Prototypes(chosen, chosen)

        return Output(self.cosines(episode, normalize(means, dim=-1)), prototypes=prototypes)

    def cosines(self, episode: Episode, targets: Tensor) -> Tensor:
        return CLIP_SCALE * normalize(episode.of_query("mean"), dim=-1) @ targets.mT


class Text(Proto):
    """The cosine of a clip's mean frame and its class's mean prompt: zero-shot CLIP."""

    needs_text = True

    def __init__(self, settings: HeadSettings, dims: Dims) -> None:
        super().__init__(settings, dims)
        if not dims.aligned:
            raise MornError("This head compares frames with prompts, so both must come from one CLIP model.")

    def forward(self, episode: Episode) -> Output:
        return Output(self.cosines(episode, episode.text()))


class ProtoText(Text):
    """`proto` + 2 x `text`."""

    def forward(self, episode: Episode) -> Output:
        return Output(self.cosines(episode, normalize(episode.class_means("mean"), dim=-1) + 2 * episode.text()))
