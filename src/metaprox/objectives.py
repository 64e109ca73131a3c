"""Regression and classification: the loss, the score, and which way is better.

Predictions are (tasks, m, outputs) and labels (tasks, m).
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor


class Objective(ABC):
    metric: str
    higher_is_better: bool

    @abstractmethod
    def loss(self, predictions: Tensor, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """The mean loss over all points of all tasks."""

    @abstractmethod
    def score(self, predictions: Tensor, labels: Tensor) -> Tensor:
        """One score per task."""

    @abstractmethod
    def targets(self, labels: Tensor, outputs: int) -> Tensor:
        """The labels in the shape of predictions."""


class Regression(Objective):
    metric = "mse"
    higher_is_better = False

    def loss(self, predictions: Tensor, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        return F.mse_loss(predictions, labels.unsqueeze(-1))

    def score(self, predictions: Tensor, labels: Tensor) -> Tensor:
        return (predictions.squeeze(-1) - labels).square().mean(-1)

    def targets(self, labels: Tensor, outputs: int) -> Tensor:
        return labels.unsqueeze(-1)


class Classification(Objective):
    metric = "accuracy"
    higher_is_better = True

    def loss(self, predictions: Tensor, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        return F.cross_entropy(predictions.flatten(0, -2), labels.flatten(), label_smoothing=label_smoothing)

    def score(self, predictions: Tensor, labels: Tensor) -> Tensor:
        accuracy = (predictions.argmax(-1) == labels).float().mean(-1)
        # argmax would turn NaN logits into a plausible score.
        return accuracy.masked_fill(predictions.isnan().flatten(1).any(1), torch.nan)

    def targets(self, labels: Tensor, outputs: int) -> Tensor:
        return labels.unsqueeze(-1) == torch.arange(outputs, device=labels.device)


OBJECTIVES: dict[str, Objective] = {"regression": Regression(), "classification": Classification()}
