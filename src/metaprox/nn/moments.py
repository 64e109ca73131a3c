"""Pooling that also keeps which channels fire together."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from metaprox.errors import MetaProxError


class WithMoments(nn.Module):
    """Maps (batch, channels, h, w) to unit vectors: the `pooled` map, then the mean products of channel pairs.

    The dot product of two results is (1 − share) × the cosine of their pooled maps, plus share × the cosine of their
    second-moment matrices. The latter ignores where in the image a pattern lies (Lin et al., 2015).
    """

    pairs: Tensor
    counts: Tensor

    def __init__(self, channels: int, share: float, pooled: nn.Module) -> None:
        super().__init__()
        if not 0 < share < 1:
            raise MetaProxError(f"--model.backbone.moments is a share between 0 and 1, not {share}.")
        self.share, self.pooled = share, pooled
        # The matrix is symmetric, so one triangle will do if each entry off the diagonal counts twice.
        row, column = torch.triu_indices(channels, channels)
        self.register_buffer("pairs", row * channels + column, persistent=False)
        self.register_buffer("counts", 1.0 + (row != column), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps.to(self.counts.dtype)
        return self._joined(self.pooled(maps).flatten(1), self._products(maps) * self.counts.sqrt())

    def _products(self, maps: Tensor) -> Tensor:
        with torch.autocast(maps.device.type, enabled=False):  # products overflow float16
            return (maps.flatten(2) @ maps.flatten(2).mT).flatten(1).index_select(1, self.pairs)

    def _joined(self, pooled: Tensor, products: Tensor) -> Tensor:
        return torch.cat([(1 - self.share) ** 0.5 * normalize(pooled), self.share**0.5 * normalize(products)], dim=1)


class WithEarlierMoments(WithMoments):
    """The last map's mean, then the signed square roots of the covariances of an earlier map's first channels.

    A deep network's last map is particular to the training classes, and an earlier one less so.
    """

    def __init__(self, channels: int, share: float) -> None:
        super().__init__(channels, share, _CentralMean())
        self.channels = channels

    def forward(self, maps: Tensor, earlier: Tensor) -> Tensor:  # type: ignore[override]
        maps, earlier = maps.to(self.counts.dtype), earlier[:, : self.channels].to(self.counts.dtype)
        covariances = self._products(earlier - earlier.mean((2, 3), keepdim=True))
        return self._joined(self.pooled(maps), _signed_root(covariances))


class _CentralMean(nn.Module):
    """Weighs cells by a Gaussian around the middle, where a photo's subject mostly is."""

    def forward(self, maps: Tensor) -> Tensor:
        down, across = (torch.linspace(-1, 1, cells).to(maps).square() for cells in maps.shape[2:])
        return (maps * (-down[:, None] - across).exp()).mean((2, 3))


def _signed_root(values: Tensor) -> Tensor:
    return values * (values.abs() + 1e-8).rsqrt()  # with a finite slope at 0


def count_moments(backbone: nn.Module) -> int:
    """How many of the embedding's last features are second moments."""
    return sum(len(layer.pairs) for layer in backbone.modules() if isinstance(layer, WithMoments))
