"""MetaProx on pretrained features, with nothing learned."""

import torch
from torch import Tensor, nn

from metaprox import solvers
from metaprox.episode import TaskSpec
from metaprox.methods.base import EmbeddingMethod, Predictor
from metaprox.nn.priors import class_centroids


class Untrained(EmbeddingMethod):
    """Cross-entropy with the cosine kernel, in a form that gives a class nothing for having more examples.

    The prior is `prior_weight` times the mean cosine to a class's examples, whose expectation does not depend on their
    number, as the cosine to their centroid does. The support logits, and not the queries', are offset by the log of
    each class's size, so that the fit need not learn how common the classes are (balanced softmax, Ren et al., 2020).
    The defaults were chosen on mini-ImageNet's validation classes, by `benchmarks/own_data_quality.py`.
    """

    kinds = ("classification",)

    def __init__(self, features: int, prior_weight: float = 10.0, lam: float = 0.3, scale: float = 2.5) -> None:
        super().__init__(nn.Identity(), TaskSpec("classification", (features,)))
        self.prior_weight, self.lam, self.scale = prior_weight, lam, scale

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        z = nn.functional.normalize(support_z, dim=-1)
        targets = self.objective.targets(support_y, outputs).to(z.dtype)
        prior = self.prior_weight * class_centroids(z, targets).mT
        offsets = torch.log(targets.sum(1, keepdim=True))
        weights = prior + z.mT @ solvers.softmax_dual(z @ z.mT, z @ prior + offsets, targets, self.lam)
        return lambda query_z: self.scale * nn.functional.normalize(query_z, dim=-1) @ weights
