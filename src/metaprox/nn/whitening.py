"""Damping the directions in which the training classes' embeddings vary most."""

import torch
from torch import Tensor, nn

_DIRECTIONS = 64
_KNEE = 0.4  # directions with far less than this share of the largest variance stay as they are


class Whitening(nn.Module):
    """Centres, and scales each main direction by (1 + variance / (knee × the largest))^−½. Unfitted, it does nothing.

    Those directions tell the training classes apart, and would drown the others, which new classes need as well.
    """

    mean: Tensor
    cuts: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("cuts", torch.zeros(features, min(_DIRECTIONS, features)))

    @property
    def is_fitted(self) -> bool:
        return bool(self.cuts.any())

    def fit(self, z: Tensor) -> None:
        """On embeddings (images, features) of the training classes."""
        self.mean.copy_(z.mean(0))
        with torch.random.fork_rng(devices=[]):  # all ranks must find the same directions
            torch.default_generator.manual_seed(0)
            _, spreads, directions = torch.svd_lowrank((z - self.mean).cpu(), min(2 * _DIRECTIONS, *z.shape), niter=4)
        variances = spreads[:_DIRECTIONS].square()
        factors = (1 + variances / (_KNEE * variances[0]).clamp(min=1e-30)).rsqrt()
        self.cuts[:, : len(factors)] = (directions[:, :_DIRECTIONS] * (1 - factors).sqrt()).to(z.device)

    def forward(self, z: Tensor) -> Tensor:
        with torch.autocast(z.device.type, enabled=False):
            z = z - self.mean
            return z - z @ self.cuts @ self.cuts.T
