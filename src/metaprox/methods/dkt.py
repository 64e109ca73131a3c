"""Deep Kernel Transfer (Patacchiola et al., 2020)."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from metaprox.episode import Episode, TaskSpec
from metaprox.errors import check_positive
from metaprox.methods.base import EmbeddingMethod, Predictor
from metaprox.nn.kernels import RBF
from metaprox.nn.spectral import SpectralMixture

NOISE_FLOOR = 1e-4  # keeps the covariance positive definite when points coincide


class DKT(EmbeddingMethod):
    """An exact Gaussian process on the embedding, trained on the marginal likelihood of all of a task's points.

    It has a constant mean, a scaled kernel and Gaussian noise. In classification each class is a regression on
    labels of ±1, and its logit is the log-odds of +1 against −1.

    Args:
        kernel: The RBF kernel or a spectral mixture.
        components: The size of the spectral mixture.
        lengthscale: The kernel's length scale at the start of training; the root of the features' count if not given.
        noise: The noise variance at the start of training.
    """

    def __init__(
        self,
        backbone: nn.Module,
        spec: TaskSpec,
        kernel: Literal["rbf", "spectral"] = "rbf",
        components: int = 4,
        lengthscale: float | None = None,
        noise: float = 0.1,
    ) -> None:
        super().__init__(backbone, spec)
        check_positive("model.method", components=components, lengthscale=lengthscale, noise=noise)
        length = lengthscale or math.sqrt(self.features)
        self.kernel = RBF(length) if kernel == "rbf" else SpectralMixture(self.features, components, length)
        self.mean = nn.Parameter(torch.zeros(()))
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.log_noise = nn.Parameter(torch.tensor(math.log(noise)))

    @property
    def noise(self) -> Tensor:
        return self.log_noise.exp() + NOISE_FLOOR

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        factor, residuals = self._condition(support_z, support_y, outputs)
        coefficients = torch.cholesky_solve(residuals, factor).to(support_z.dtype)
        precision = torch.cholesky_inverse(factor).to(support_z.dtype)
        # Both kernels depend on differences alone, which lose fewer digits near the origin.
        centre = support_z.detach().mean(1, keepdim=True)
        centred = support_z - centre

        def predict(query_z: Tensor) -> Tensor:
            scale = self.log_scale.exp()
            covariance = scale * self.kernel(query_z - centre, centred)
            mean = self.mean + covariance @ coefficients
            if self.spec.kind == "regression":
                return mean
            explained = (covariance @ precision * covariance).sum(-1, keepdim=True)
            return 2 * mean / ((scale - explained).clamp(min=0) + self.noise)

        return predict

    def loss(self, episode: Episode) -> Tensor:
        """The negative log marginal likelihood per target."""
        embeddings = self.embed(torch.cat([episode.support_x, episode.query_x], dim=1))
        labels = torch.cat([episode.support_y, episode.query_y], dim=1)
        factor, residuals = self._condition(embeddings, labels, episode.outputs)
        misfit = torch.linalg.solve_triangular(factor, residuals, upper=False).square().mean()
        volume = factor.diagonal(dim1=-2, dim2=-1).log().mean()
        return (volume + (misfit + math.log(2 * math.pi)) / 2).to(embeddings.dtype)

    def diagnostics(self) -> dict[str, float]:
        return {"noise": self.noise.item(), "kernel_scale": self.log_scale.exp().item()}

    def _condition(self, z: Tensor, labels: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
        """The Cholesky factor of the targets' covariance, and the targets less the mean.

        Both are float64, which autocast leaves alone.
        """
        z, targets = z.double(), self.objective.targets(labels, outputs).double()
        if self.spec.kind == "classification":
            targets = 2 * targets - 1
        identity = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
        factor, failed = torch.linalg.cholesky_ex(self.log_scale.exp() * self.kernel(z, z) + self.noise * identity)
        return factor.masked_fill(failed[:, None, None] > 0, torch.nan), targets - self.mean
