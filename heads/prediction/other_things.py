"""What footage shows when it shows none of the classes. Class names are compared with these."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import normalize

from morn.heads.models.episode import Prompts
from morn.heads.models.simple import CLIP_SCALE

TEMPLATES_USED = 4
SAME_THING = 0.95  # the cosine from which another thing is one of the classes under another name
BENEFIT_OF_THE_DOUBT = 1.0  # in logits
OTHER_THINGS = (
    *("standing still", "sitting", "walking", "running", "talking", "eating", "drinking", "sleeping", "reading"),
    *("cooking", "cleaning", "shopping", "dancing", "singing", "driving", "cycling", "swimming", "exercising"),
    *("playing a ball game", "playing an instrument", "using a phone", "working at a computer", "working with tools"),
    *("moving a hand", "carrying something", "giving a speech", "laughing", "waiting", "doing nothing"),
    *("a face", "a crowd", "a child", "an animal", "a vehicle", "a machine", "food", "a plant", "an object on a table"),
    *("an empty room", "a corridor", "a wall", "a building", "a street", "a field", "a forest", "water", "the sky"),
    *("a cartoon", "a video game", "text on a screen", "a logo", "a blank screen", "a blur", "darkness"),
)


@dataclass(frozen=True)
class OtherThings:
    prompts: Tensor
    """`[thing, dim]`."""

    @classmethod
    def beside(cls, text: Tensor, classes: Tensor) -> OtherThings:
        """From the text features of `OTHER_THINGS`, less those that one of `classes` names."""
        prompts, own = _mean_prompts(text), _mean_prompts(classes)
        is_named = (prompts @ own.T).amax(1) > SAME_THING
        return cls(prompts if is_named.all() else prompts[~is_named])

    def standing_out(self, appearance: Tensor, text: Tensor) -> Tensor:
        """`[clip, class]`: the log odds of each class's name against all the other things together."""
        return _logits(appearance, _mean_prompts(text)) - _logits(appearance, self.prompts).logsumexp(1, keepdim=True)

    def margins(self, appearance: Tensor, text: Tensor) -> Tensor:
        """`[clip, class]`: by how many logits a name beats the best other thing."""
        best_other = _logits(appearance, self.prompts).amax(1, keepdim=True)
        return _logits(appearance, _mean_prompts(text)) - best_other + BENEFIT_OF_THE_DOUBT


def _mean_prompts(text: Tensor) -> Tensor:
    return Prompts.of(text[:, :TEMPLATES_USED].float()).mean


def _logits(appearance: Tensor, prompts: Tensor) -> Tensor:
    return CLIP_SCALE * normalize(appearance, dim=-1) @ prompts.T
