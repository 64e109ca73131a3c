"""Centring embeddings without looking at a task's queries."""

import torch
from torch import Tensor, nn


class TrainingMean(nn.Module):
    """Subtracts the mean embedding: the batch's in training, and a running mean of those afterwards."""

    mean: Tensor
    batches: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, z: Tensor) -> Tensor:
        if not self.training:
            return z - self.mean
        mean = z.flatten(0, -2).mean(0)
        self.batches += 1
        self.mean.lerp_(mean.detach(), self.batches.reciprocal().clamp(min=0.02))
        return z - mean
