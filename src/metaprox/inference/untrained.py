"""MetaProx on pretrained features, with nothing learned."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from metaprox import solvers
from metaprox.episode import TaskSpec
from metaprox.methods.base import EmbeddingMethod, Predictor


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
        prior = self.prior_weight * _fair_centroids(z.mT @ targets, sizes)
        weights = prior + z.mT @ solvers.softmax_dual(z @ z.mT, z @ prior + torch.log(sizes), targets, self.lam)
        return lambda query_z: self.scale * normalize(query_z, dim=-1) @ weights


def _fair_centroids(sums: Tensor, sizes: Tensor) -> Tensor:
    """From each class's sum of n unit vectors (tasks, features, classes): its direction, at length √(ρ + (1 − ρ)/n).

    That is the expected length of their mean, where ρ is the mean cosine within classes. At length 1, a centroid of
    more examples would be nearer to every query, because less of it is noise.
    """
    pairs = (sizes * (sizes - 1)).sum(2, keepdim=True).clamp(min=1)
    rho = ((sums.square().sum(1, keepdim=True) - sizes).sum(2, keepdim=True) / pairs).clamp(0, 1)
    return normalize(sums, dim=1) * (rho + (1 - rho) / sizes).sqrt()
