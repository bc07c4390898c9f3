"""One interface over the image models: frame features, optional patches, and blocks to fine-tune."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

GRID = 4


class Tower(nn.Module):
    has_patches = True
    """Whether its final projection applies to its last feature map."""

    def forward(self, images: Tensor, patches: bool = False) -> tuple[Tensor, Tensor | None]:
        """`[image, 3, height, width]` to `[image, dim]` and, if asked, `[image, 16, dim]`."""
        raise NotImplementedError

    def stages(self) -> tuple[list[nn.Module], list[nn.Parameter]]:
        """The blocks in order, and the parameters that follow the last."""
        raise NotImplementedError


def pool_patches(feature_map: Tensor) -> Tensor:
    """`[image, channel, height, width]` max-pooled to `[image, 16, channel]`."""
    if feature_map.device.type == "mps":  # it pools only by whole factors
        return pool_patches(feature_map.cpu()).to(feature_map.device)
    return F.adaptive_max_pool2d(feature_map, GRID).flatten(2).mT


class BlockTower(Tower):
    """A tower that is a stem, the blocks of `stages` and a pooling step, so that it can be split at any block."""

    def forward(self, images: Tensor, patches: bool = False) -> tuple[Tensor, Tensor | None]:
        return self.pool_features(self.run_blocks(self.run_stem(images), slice(None)), patches)

    def run_stem(self, images: Tensor) -> Tensor:
        """Return the first block's input."""
        raise NotImplementedError

    def run_blocks(self, hidden: Tensor, selected: slice) -> Tensor:
        for block in self.stages()[0][selected]:
            hidden = block(hidden)
        return hidden

    def pool_features(self, hidden: Tensor, patches: bool) -> tuple[Tensor, Tensor | None]:
        """Return what `forward` does, from the last block's output."""
        raise NotImplementedError


class VitTower(BlockTower):
    """open_clip's own vision transformer."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual: Any = visual
        self.has_patches = visual.attn_pool is None

    def run_stem(self, images: Tensor) -> Tensor:
        return self.visual._embeds(images)

    def pool_features(self, hidden: Tensor, patches: bool) -> tuple[Tensor, Tensor | None]:
        features = self._project(self.visual._pool(hidden)[0])
        if not patches:
            return features, None
        feature_map = self.visual.ln_post(hidden[:, 1:]).mT.unflatten(2, self.visual.grid_size)
        return features, self._project(pool_patches(feature_map))

    def _project(self, tokens: Tensor) -> Tensor:
        return tokens if self.visual.proj is None else tokens @ self.visual.proj

    def stages(self) -> tuple[list[nn.Module], list[nn.Parameter]]:
        projection = [] if self.visual.proj is None else [self.visual.proj]
        return list(self.visual.transformer.resblocks), [*self.visual.ln_post.parameters(), *projection]


class TimmTower(Tower):
    """A timm model, alone or as the image side of an open_clip model such as SigLIP."""

    def __init__(self, trunk: nn.Module, size: int, head: nn.Module | None = None) -> None:
        super().__init__()
        self.trunk: Any = trunk
        self.head = head or nn.Identity()
        blank = torch.zeros(1, 3, size, size)
        with torch.no_grad():  # timm's models differ too much for their settings to tell
            try:
                features, patches = self.eval()(blank, patches=True)
            except AttributeError, RuntimeError, TypeError, ValueError:
                features, patches = self(blank)
        self.dim = features.shape[-1]
        self.has_patches = patches is not None and patches.shape[-1] == self.dim

    def forward(self, images: Tensor, patches: bool = False) -> tuple[Tensor, Tensor | None]:
        if not patches:
            return self.head(self.trunk(images)), None
        last, (feature_map,) = self.trunk.forward_intermediates(images, indices=1, norm=True)
        if last.ndim == 4 and last.shape[1] == self.trunk.num_features != feature_map.shape[1]:
            feature_map = last  # a last convolution follows the blocks, as in MobileCLIP
        features = self.head(self.trunk.forward_head(last))
        return features, self.head(self.trunk.get_classifier()(pool_patches(feature_map)))

    def stages(self) -> tuple[list[nn.Module], list[nn.Parameter]]:
        children = list(self.trunk.children())
        stacks = [i for i, child in enumerate(children) if isinstance(child, nn.Sequential | nn.ModuleList)]
        after = nn.ModuleList([*children[stacks[-1] + 1 :], self.head])
        return [block for i in stacks for block in children[i]], list(after.parameters())
