"""Feature Transfer (Donahue et al., 2014)."""

import torch
from torch import Tensor, nn

from metaprox.episode import Episode, TaskSpec
from metaprox.methods.anil import ANIL


class FeatureTransfer(ANIL):
    """Fits one network to all tasks pooled. Each test task then fine-tunes a copy of its head, as in ANIL.

    Pooling needs labels that mean the same in every task, which the class labels of an episode do not.

    Args:
        steps: Fine-tuning steps.
        rate: The size of a fine-tuning step.
    """

    kinds = ("regression",)

    def __init__(self, backbone: nn.Module, spec: TaskSpec, steps: int = 100, rate: float = 0.01) -> None:
        super().__init__(backbone, spec, steps=steps, rate=rate)

    def loss(self, episode: Episode) -> Tensor:
        embeddings = self.embed(torch.cat([episode.support_x, episode.query_x], dim=1))
        labels = torch.cat([episode.support_y, episode.query_y], dim=1)
        return self.objective.loss(self.output(embeddings).to(labels.dtype), labels)
