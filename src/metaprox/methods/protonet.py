"""Prototypical networks (Snell et al., 2017)."""

import math

import torch
from torch import Tensor, nn

from metaprox.episode import TaskSpec
from metaprox.errors import check_positive
from metaprox.methods.base import EmbeddingMethod, Predictor
from metaprox.nn.kernels import squared_distances
from metaprox.nn.priors import class_centroids


class ProtoNet(EmbeddingMethod):
    """Nearest class centroid: the logits are minus the squared distances.

    Args:
        scale: If given, where a learned factor on the logits starts. A pretrained backbone's distances need one.
        normalise: Scale each embedding to length 1, as suits a backbone that was pretrained with cosines.
        mirror: In evaluation, average the embeddings of each image and its mirror image.
    """

    kinds = ("classification",)
    keeps_support = False

    def __init__(
        self,
        backbone: nn.Module,
        spec: TaskSpec,
        scale: float | None = None,
        normalise: bool = False,
        mirror: bool = False,
    ) -> None:
        super().__init__(backbone, spec, mirror)
        check_positive("model.method", scale=scale)
        self.log_scale = None if scale is None else nn.Parameter(torch.tensor(math.log(scale)))
        self.normalise = normalise

    def embed(self, x: Tensor) -> Tensor:
        z = super().embed(x)
        return nn.functional.normalize(z, dim=-1) if self.normalise else z

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        targets = self.objective.targets(support_y, outputs)
        centroids = class_centroids(support_z, targets.to(support_z.dtype))
        absent = ~targets.any(1, keepdim=True)

        # A class with no support point has no centroid. Ranking it just behind the others keeps the loss finite.
        def predict(query_z: Tensor) -> Tensor:
            distances = squared_distances(query_z, centroids)
            logits = -torch.where(absent, distances.amax(-1, keepdim=True) + 1, distances)
            return logits if self.log_scale is None else logits * self.log_scale.exp()

        return predict
