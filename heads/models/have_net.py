"""HAVE-Net (Jha et al.): classify [visual; audio], with CMM-GAN's hallucination for a missing half.

`ClipLevelHead.prepare` pre-trains G1 and G2 on the base classes, and they stay fixed while the
prototype classifier is meta-trained.
"""

from typing import Literal

from morn.heads.models.clip_level import ClipLevelSettings
from morn.heads.models.comparisons import ProtoNet


class HaveNetSettings(ClipLevelSettings):
    inputs: Literal["visual", "audio", "both"] = "both"
    hallucinator: Literal["none", "gan", "ridge"] = "gan"
    train_on: Literal["real", "hallucinated", "mixed"] = "mixed"


class HaveNet(ProtoNet):
    Settings = HaveNetSettings
