"""Prototypical networks (Snell et al., 2017)."""

import torch
from torch import Tensor

from metaprox.methods.base import EmbeddingMethod, Predictor
from metaprox.nn.kernels import squared_distances
from metaprox.nn.priors import class_centroids


class ProtoNet(EmbeddingMethod):
    """Nearest class centroid: the logits are minus the squared distances."""

    kinds = ("classification",)

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        targets = self.objective.targets(support_y, outputs)
        centroids = class_centroids(support_z, targets.to(support_z.dtype))
        absent = ~targets.any(1, keepdim=True)

        # A class with no support point has no centroid. Ranking it just behind the others keeps the loss finite.
        def predict(query_z: Tensor) -> Tensor:
            distances = squared_distances(query_z, centroids)
            return -torch.where(absent, distances.amax(-1, keepdim=True) + 1, distances)

        return predict
