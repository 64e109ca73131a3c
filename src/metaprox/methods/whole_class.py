"""Plain classification of all training classes, to pretrain a backbone."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaprox.episode import Episode, TaskSpec
from metaprox.errors import check_positive
from metaprox.methods.base import EmbeddingMethod, Predictor
from metaprox.nn.centring import TrainingMean
from metaprox.nn.kernels import Cosine
from metaprox.nn.priors import class_centroids


class WholeClass(EmbeddingMethod):
    """Trains a linear layer over the training classes, and solves tasks by the nearest centroid in cosine.

    Args:
        rotation: The weight of a second loss, for telling by how many quarter turns an image was rotated
            (Gidaris et al., 2019).
        label_smoothing: Of the class loss.
        cosine_scale: If given, a logit is this times the cosine between the embedding and the class's weights
            (Gidaris and Komodakis, 2018).
    """

    kinds = ("classification",)

    def __init__(
        self,
        backbone: nn.Module,
        spec: TaskSpec,
        rotation: float = 0.0,
        label_smoothing: float = 0.0,
        cosine_scale: float | None = None,
    ) -> None:
        super().__init__(backbone, spec)
        check_positive("pretrain", cosine_scale=cosine_scale)
        self.rotation, self.label_smoothing, self.cosine_scale = rotation, label_smoothing, cosine_scale
        self.classifier = nn.Linear(self.features, spec.train_classes)
        self.classifier.bias.requires_grad_(cosine_scale is None)  # DDP refuses a parameter that gets no gradient
        self.turn_classifier = nn.Linear(self.features, 4) if rotation else None
        self.centring = TrainingMean(self.features)
        self.kernel = Cosine()

    def loss(self, episode: Episode) -> Tensor:
        """The queries carry labels among all training classes, and there is no support set."""
        images, labels = episode.query_x.flatten(0, 1), episode.query_y.flatten()
        turns = torch.arange(len(images), device=images.device) % 4  # the images come in random order
        if self.turn_classifier is not None:
            images = images.clone()
            for turn in (1, 2, 3):
                images[turn::4] = images[turn::4].rot90(turn, (2, 3))
        z = self.backbone(images).float()
        self.centring(z.detach())
        loss = F.cross_entropy(self._class_logits(z), labels, label_smoothing=self.label_smoothing)
        if self.turn_classifier is None:
            return loss
        return loss + self.rotation * F.cross_entropy(self.turn_classifier(z), turns)

    def _class_logits(self, z: Tensor) -> Tensor:
        if self.cosine_scale is None:
            return self.classifier(z)
        return self.cosine_scale * F.linear(F.normalize(z), F.normalize(self.classifier.weight))

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        targets = self.objective.targets(support_y, outputs).to(support_z.dtype)
        centroids = class_centroids(F.normalize(self.centring(support_z), dim=-1), targets)
        return lambda query_z: 10 * self.kernel(self.centring(query_z), centroids)
