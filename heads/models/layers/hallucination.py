"""Maps between standardised audio and visual features, fitted on pairs from the base classes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, softplus

from morn.heads.models.layers.basic import Linear, Mlp

HIDDEN, NOISE, BATCH = 256, 16, 128
RECONSTRUCTION_WEIGHT = 10.0
FOLDS = 5
RIDGE_PENALTIES = np.logspace(-2, 6, 17)


class Generator(nn.Module):
    """A linear map plus a residual MLP that also takes noise. Outside training the noise is zero."""

    def __init__(self, source: int, target: int) -> None:
        super().__init__()
        self.direct = Linear(source, target)
        self.residual = Mlp(source + NOISE, HIDDEN, target, zero_init=True)

    def forward(self, given: Tensor, noisy: bool = False) -> Tensor:
        noise = (torch.randn if noisy else torch.zeros)(len(given), NOISE, device=given.device, dtype=given.dtype)
        return self.direct(given) + self.residual(torch.cat([given, noise], -1))

    @torch.no_grad()
    def fit_ridge(self, given: Tensor, wanted: Tensor, labels: Tensor) -> float:
        """Make the linear map a ridge regression, with the penalty that leave-one-out picks.

        Returns the share of its fit that holds on classes it has not seen. A map that only recognises the base
        classes fits new clips of them well, and puts new classes in the places of those.
        """
        from sklearn.linear_model import Ridge, RidgeCV  # slow to import
        from sklearn.model_selection import GroupKFold

        inputs, targets, classes = given.cpu().double().numpy(), wanted.cpu().double().numpy(), labels.cpu().numpy()
        ridge = RidgeCV(RIDGE_PENALTIES).fit(inputs, targets)
        self.direct.weight.copy_(torch.from_numpy(ridge.coef_))
        self.direct.bias.copy_(torch.from_numpy(ridge.intercept_))
        error = spread = 0.0
        for kept, held_out in GroupKFold(min(FOLDS, len(set(classes)))).split(inputs, groups=classes):
            guess = Ridge(ridge.alpha_).fit(inputs[kept], targets[kept]).predict(inputs[held_out])
            error += np.square(targets[held_out] - guess).sum()
            spread += np.square(targets[held_out] - targets[kept].mean(0)).sum()
        on_new_clips = 1 + ridge.best_score_ / targets.var(0).mean()  # the score is minus the squared error
        return float(np.clip((1 - error / spread) / max(on_new_clips, 1e-6), 0, 1))

    @torch.no_grad()
    def scale_by(self, factor: float) -> None:
        """Draw what it makes towards the base classes' mean, which is zero."""
        for parameter in (*self.direct.parameters(), *self.residual[-1].parameters()):
            parameter.mul_(factor)

    @torch.enable_grad()
    def fit_adversarial(self, given: Tensor, wanted: Tensor, steps: int) -> None:
        """One half of CMM-GAN: against a discriminator of (given, wanted) pairs, plus a reconstruction loss.

        The discriminator also sees real features in the wrong pairs, so it must judge the condition.
        """
        critic = Mlp(given.shape[1] + wanted.shape[1], HIDDEN, HIDDEN, 1).to(given.device)
        for layer in critic[::2]:
            nn.utils.parametrizations.spectral_norm(layer)
        own, critics = (
            torch.optim.Adam(model.parameters(), 2e-4, betas=(0.5, 0.999), fused=True)
            for model in (self.residual, critic)
        )
        self.residual.requires_grad_(True)
        for _ in range(steps):
            rows = torch.randint(len(given), (BATCH,), device=given.device)
            condition, real = given[rows], wanted[rows]
            fake = self(condition, noisy=True)
            shown = torch.cat([real, fake.detach(), real.roll(1, 0)])
            matched, *others = critic(torch.cat([condition.repeat(3, 1), shown], -1)).chunk(3)
            critics.zero_grad()
            (softplus(-matched).mean() + softplus(torch.cat(others)).mean()).backward()
            critics.step()
            fooled = softplus(-critic(torch.cat([condition, fake], -1))).mean()
            own.zero_grad()
            (fooled + RECONSTRUCTION_WEIGHT * mse_loss(fake, real)).backward(inputs=list(self.residual.parameters()))
            own.step()
        self.residual.requires_grad_(False).zero_grad()
