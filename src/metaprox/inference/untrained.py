"""MetaProx for classes of unequal sizes: on pretrained features with nothing learned, or with a run's weights."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from metaprox import solvers
from metaprox.episode import TaskSpec
from metaprox.methods.base import EmbeddingMethod, Method, Predictor
from metaprox.methods.proximal import Proximal
from metaprox.nn.kernels import Cosine
from metaprox.nn.priors import CentroidPrior, RecallPrior


class Untrained(EmbeddingMethod):
    """Cross-entropy with the cosine kernel, in a form that keeps classes with more examples from winning by number.

    The support logits, and not the queries', are offset by the log of each class's size, so that the fit need not
    learn how common the classes are. The defaults were chosen on mini-ImageNet's validation classes, by
    `benchmarks/own_data_quality.py`.
    """

    kinds = ("classification",)

    def __init__(self, features: int, prior_weight: float = 5.0, lam: float = 2.0, scale: float = 5.0) -> None:
        super().__init__(nn.Identity(), TaskSpec("classification", (features,)))
        self.prior_weight, self.lam, self.scale = prior_weight, lam, scale

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        z = normalize(support_z, dim=-1)
        targets = self.objective.targets(support_y, outputs).to(z.dtype)
        sizes = targets.sum(1, keepdim=True)
        prior = self.prior_weight * self._centroids(support_z, targets)
        weights = prior + z.mT @ solvers.softmax_dual(z @ z.mT, z @ prior + torch.log(sizes), targets, self.lam)
        return lambda query_z: self.scale * normalize(query_z, dim=-1) @ weights

    def _centroids(self, support_z: Tensor, targets: Tensor) -> Tensor:
        sums = normalize(support_z, dim=-1).mT @ targets
        return normalize(sums, dim=1) * _expected_lengths(support_z, targets)


class Rebalanced(Untrained):
    """The same corrections for a trained classifier, which met only equal shots. At those it is unchanged."""

    def __init__(self, trained: Proximal) -> None:
        learned = trained.diagnostics()
        super().__init__(trained.features, learned["prior_weight"], learned["lam"], learned["scale"])
        self.trained, self.spec = trained, trained.spec

    def embed(self, x: Tensor) -> Tensor:
        return self.trained.embed(x)

    def _centroids(self, support_z: Tensor, targets: Tensor) -> Tensor:
        prior = cast(CentroidPrior, self.trained.prior)
        lengths = _expected_lengths(support_z, targets, prior.extra_shots)
        return normalize(prior.centroids(support_z, targets).mT, dim=1) * lengths / lengths.mean(2, keepdim=True)


def for_unequal_shots(method: Method) -> Method:
    """`Rebalanced`, where the method's base learner is the one that the corrections are for."""
    if type(method) is not Proximal or method.transductive or method.gram_ridge:
        return method
    suits = (method.base_loss, type(method.kernel)) == ("cross_entropy", Cosine)
    return Rebalanced(method).eval() if suits and type(method.prior) in (CentroidPrior, RecallPrior) else method


def _expected_lengths(z: Tensor, targets: Tensor, extra_shots: float = 0.0) -> Tensor:
    """(tasks, 1, classes): √(ρ + (1 − ρ)/n), the expected length of the mean of a class's n unit vectors.

    ρ is the mean cosine within classes. At length 1, a centroid of more examples would be nearer to every query,
    because less of it is noise.
    """
    sums, sizes = normalize(z, dim=-1).mT @ targets, targets.sum(1, keepdim=True)
    pairs = (sizes * (sizes - 1)).sum(2, keepdim=True).clamp(min=1)
    rho = ((sums.square().sum(1, keepdim=True) - sizes).sum(2, keepdim=True) / pairs).clamp(0, 1)
    return (rho + (1 - rho) / (sizes + extra_shots)).sqrt()
