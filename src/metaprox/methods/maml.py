"""MAML and its first-order variant (Finn et al., 2017)."""

import torch
from torch import Tensor, nn

from metaprox.episode import Episode, TaskSpec
from metaprox.methods.gradient import GradientMethod


class MAML(GradientMethod):
    """Learns the start from which a few gradient steps on the support set give the lowest query loss.

    Args:
        steps: Inner steps in training.
        test_steps: Inner steps in evaluation; `steps` if not given.
        rate: The size of an inner step.
        first_order: Take the query gradient at the adapted weights for the meta-gradient (FOMAML).
        transductive: Normalise queries with their own batch statistics, as the published scores do.
    """

    def __init__(
        self,
        backbone: nn.Module,
        spec: TaskSpec,
        steps: int = 5,
        test_steps: int | None = None,
        rate: float = 0.01,
        first_order: bool = False,
        transductive: bool = False,
    ) -> None:
        super().__init__(backbone, spec, steps, test_steps, rate, transductive)
        self.first_order = first_order

    def meta_gradient(self, start: Tensor, episode: Episode) -> tuple[Tensor, Tensor]:
        weights = self.tune(start, episode.support_x, episode.support_y, differentiable=not self.first_order)
        losses = self.query_losses(weights.requires_grad_(), episode)
        return losses, torch.autograd.grad(losses.sum(), weights if self.first_order else start)[0]
