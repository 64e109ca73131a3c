"""ANIL (Raghu et al., 2020)."""

import torch
from torch import Tensor, nn

from metaprox.episode import TaskSpec
from metaprox.errors import check_positive
from metaprox.methods.base import EmbeddingMethod, Predictor
from metaprox.methods.gradient import check_ways, task_losses
from metaprox.nn.tasknet import TaskNet
from metaprox.solvers.descent import descend


class ANIL(EmbeddingMethod):
    """MAML whose inner loop moves only a linear head.

    Args:
        steps: Inner steps in training.
        test_steps: Inner steps in evaluation; `steps` if not given.
        rate: The size of an inner step.
    """

    def __init__(
        self, backbone: nn.Module, spec: TaskSpec, steps: int = 5, test_steps: int | None = None, rate: float = 0.1
    ) -> None:
        super().__init__(backbone, spec)
        check_positive("model.method", steps=steps, test_steps=test_steps, rate=rate)
        self.steps, self.test_steps, self.rate = steps, test_steps or steps, rate
        self.output = nn.Linear(self.features, spec.outputs)
        self.net = TaskNet((self.features,), self.output)

    def solve(self, support_z: Tensor, support_y: Tensor, outputs: int) -> Predictor:
        check_ways(self, outputs)
        adapted = descend(
            lambda weights: task_losses(self.net(weights, support_z), support_y),
            self.net.start().expand(len(support_z), -1),
            self.steps if self.training else self.test_steps,
            self.rate,
            backtrack=self.spec.kind == "regression",
            differentiable=torch.is_grad_enabled(),
        )
        return lambda query_z: self.net(adapted, query_z)
