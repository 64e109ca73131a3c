"""Plain classification of all training classes, to pretrain a backbone."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError, check_positive
from metaprox.methods.base import EmbeddingMethod, Predictor
from metaprox.nn.backbones import count_features
from metaprox.nn.centring import TrainingMean
from metaprox.nn.crops import random_crops
from metaprox.nn.kernels import Cosine
from metaprox.nn.priors import class_centroids


def size_schedule(size: int | list[int] | None, until: float | list[float]) -> list[tuple[float, int]]:
    """Each stretch of small images: the share of the steps at which it ends, and its pixels a side."""
    if size is None:
        return []
    sides, ends = (size if isinstance(size, list) else [size]), (until if isinstance(until, list) else [until])
    if len(sides) != len(ends):
        raise MetaProxError(
            f"--pretrain.small_until needs one share for each of --pretrain.small_size, and has {ends} for {sides}."
        )
    for side, start, end in zip(sides, [0, *ends], ends, strict=False):
        check_positive("pretrain", small_size=side)
        if not start <= end <= 1:
            raise MetaProxError(f"--pretrain.small_until is a share from 0 to 1, or a list that rises, not {until}.")
    return list(zip(ends, sides, strict=True))


def _turn(images: Tensor, period: int) -> None:
    """In place, rotates the first three of every `period` images by one, two and three quarter turns."""
    for turn in (1, 2, 3):
        images[turn - 1 :: period] = images[turn - 1 :: period].rot90(turn, (2, 3))


class WholeClass(EmbeddingMethod):
    """Trains a linear layer over the training classes, and solves tasks by the nearest centroid in cosine.

    Args:
        rotation: The weight of a second loss, for telling by how many quarter turns an image was rotated
            (Gidaris et al., 2019).
        label_smoothing: Of the class loss.
        cosine_scale: If given, a logit is this times the cosine between the embedding and the class's weights
            (Gidaris and Komodakis, 2018).
        crop: If given, each image is cut to a random window with at least this share of its area.
        mixup: The share of each batch whose images and labels are blended in pairs (Zhang et al., 2018).
        turned: The share of each batch that is rotated by one to three quarter turns. Each turn of a class counts as a
            class of its own (Lee et al., 2020).
        small_size: If given, images are shrunk to this many pixels a side until `small_until`, or to each of a list.
        small_until: The share of the steps at which that size ends, or each of them. Then images have their full size.
    """

    kinds = ("classification",)

    def __init__(
        self,
        backbone: nn.Module,
        spec: TaskSpec,
        rotation: float = 0.0,
        label_smoothing: float = 0.0,
        cosine_scale: float | None = None,
        crop: float | None = None,
        mixup: float = 0.0,
        turned: float = 0.0,
        small_size: int | list[int] | None = None,
        small_until: float | list[float] = 0.8,
    ) -> None:
        super().__init__(backbone, spec)
        check_positive("pretrain", cosine_scale=cosine_scale, crop=crop)
        for name, share in ("crop", crop or 0), ("mixup", mixup), ("turned", turned):
            if not 0 <= share <= 1:
                raise MetaProxError(f"--pretrain.{name} is a share from 0 to 1, not {share}.")
        if rotation and mixup == 1:
            raise MetaProxError("--pretrain.mixup=1 leaves no image for --pretrain.rotation to turn.")
        if rotation and turned:
            raise MetaProxError("--pretrain.rotation and --pretrain.turned both turn images. Set one of them to 0.")
        self.sizes = size_schedule(small_size, small_until)
        if any(count_features(backbone, (spec.input_shape[0], side, side)) != self.features for _, side in self.sizes):
            raise MetaProxError("--pretrain.small_size needs as many features at any size. Set --model.backbone.pool.")
        self.crop, self.mixup, self.turned = crop, mixup, turned
        self.side: int | None = None
        self.rotation, self.label_smoothing, self.cosine_scale = rotation, label_smoothing, cosine_scale
        self.classifier = self._class_layer(spec.train_classes)
        self.turned_classes = self._class_layer(3 * spec.train_classes) if turned else None
        self.turn_classifier = nn.Linear(self.features, 4) if rotation else None
        self.centring = TrainingMean(self.features)
        self.kernel = Cosine()

    def _class_layer(self, classes: int) -> nn.Linear:
        layer = nn.Linear(self.features, classes)
        layer.bias.requires_grad_(self.cosine_scale is None)  # DDP refuses a parameter that gets no gradient
        return layer

    def set_progress(self, share: float) -> None:
        self.side = next((side for until, side in self.sizes if share < until), None)

    def loss(self, episode: Episode) -> Tensor:
        """The queries carry labels among all training classes, in random order, and there is no support set."""
        images, labels = self._cropped(episode.query_x.flatten(0, 1)), episode.query_y.flatten().clone()
        classes = self.spec.train_classes
        if self.turned:
            upright = len(images) - math.ceil(self.turned * len(images))
            _turn(images[upright:], 3)
            labels[upright:] += classes * (1 + torch.arange(len(images) - upright, device=images.device) % 3)
        targets = self.objective.targets(labels, 4 * classes if self.turned else classes).to(images.dtype)
        mixed = int(self.mixup * len(images))  # the first images are mixed, and the rest turned
        if mixed:
            shares = torch.rand(mixed, 1, device=images.device)
            images[:mixed] = images[:mixed].lerp(images[:mixed].roll(1, 0), shares[..., None, None])
            targets[:mixed] = targets[:mixed].lerp(targets[:mixed].roll(1, 0), shares)
        if self.turn_classifier is not None:
            _turn(images[mixed + 1 :], 4)
        z = self.backbone(images).float()
        self.centring(z.detach())
        loss = F.cross_entropy(self._class_logits(z), targets, label_smoothing=self.label_smoothing)
        if self.turn_classifier is None:
            return loss
        turns = torch.arange(len(images) - mixed, device=images.device) % 4
        return loss + self.rotation * F.cross_entropy(self.turn_classifier(z[mixed:]), turns)

    def _cropped(self, images: Tensor) -> Tensor:
        """Always a copy."""
        size = (self.side,) * 2 if self.side else images.shape[2:]
        if self.crop is not None:
            return random_crops(images, self.crop, size)
        return images.clone() if size == images.shape[2:] else F.interpolate(images, size, mode="area")

    def _class_logits(self, z: Tensor) -> Tensor:
        layers = [layer for layer in (self.classifier, self.turned_classes) if layer is not None]
        if self.cosine_scale is None:
            return torch.cat([layer(z) for layer in layers], dim=1)
        weights = torch.cat([layer.weight for layer in layers])
        return self.cosine_scale * F.linear(F.normalize(z), F.normalize(weights))

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        targets = self.objective.targets(support_y, outputs).to(support_z.dtype)
        centroids = class_centroids(F.normalize(self.centring(support_z), dim=-1), targets)
        return lambda query_z: 10 * self.kernel(self.centring(query_z), centroids)
