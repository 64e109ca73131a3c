"""Reptile (Nichol et al., 2018) and Meta-MinibatchProx (Zhou et al., 2019)."""

import torch
from torch import Tensor, nn

from metaprox.episode import Episode, TaskSpec
from metaprox.errors import MetaProxError, check_positive
from metaprox.methods.gradient import GradientMethod, task_losses


class Reptile(GradientMethod):
    """Moves the start θ toward the weights w adapted to all of a task's points: the meta-gradient is θ − w.

    With `lam` above 0 it is Meta-MinibatchProx, where θ − w is the gradient of min_w loss(w) + λ/2 ‖w − θ‖² over λ.
    The training loss is that of w on the points it was adapted to.

    Args:
        steps: Inner steps in training.
        test_steps: Inner steps in evaluation; `steps` if not given.
        rate: The size of an inner step.
        lam: The weight λ of the proximal term.
        adam: Take inner steps with Adam (β1 = 0) in place of plain gradient descent.
        batch: Points drawn for each inner step in training; all if not given. Evaluation uses the whole support set.
        transductive: Normalise queries with their own batch statistics, as the published scores do.
    """

    def __init__(
        self,
        backbone: nn.Module,
        spec: TaskSpec,
        steps: int = 8,
        test_steps: int | None = None,
        rate: float = 0.01,
        lam: float = 0.0,
        adam: bool = False,
        batch: int | None = None,
        transductive: bool = False,
    ) -> None:
        super().__init__(backbone, spec, steps, test_steps, rate, transductive)
        check_positive("model.method", batch=batch)
        if lam < 0:
            raise MetaProxError(f"--model.method.lam must be 0 or more, and it is {lam}.")
        self.lam, self.adam, self.batch = lam, adam, batch

    def meta_gradient(self, start: Tensor, episode: Episode) -> tuple[Tensor, Tensor]:
        x = torch.cat([episode.support_x, episode.query_x], dim=1)
        y = torch.cat([episode.support_y, episode.query_y], dim=1)
        weights = self.tune(start, x, y, batch=self.batch)
        return task_losses(self.net(weights, x), y), start.detach() - weights
