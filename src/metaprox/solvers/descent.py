"""The inner loop of every method that adapts by gradient steps."""

from collections.abc import Callable

import torch
from torch import Tensor

TaskLosses = Callable[[Tensor], Tensor]
"""Maps weights (tasks, size) to one loss per task, each depending on its own row alone."""


def descend(
    losses: TaskLosses,
    start: Tensor,
    steps: int,
    rate: float,
    *,
    lam: float = 0.0,
    adam: bool = False,
    backtrack: bool = False,
    differentiable: bool = False,
) -> Tensor:
    """Take gradient steps on `losses(w) + lam/2 ‖w − start‖²` from `start` (tasks, size). Works under `no_grad`.

    Args:
        adam: Scale the steps as Adam does with β1 = 0.
        backtrack: When a task's objective rises, retake its last step at half the rate, and keep that rate.
            A square loss otherwise grows without bound once the rate exceeds 2 / curvature.
        differentiable: Keep the graph from `start` to the result. Otherwise the result is a constant.
    """
    differentiable = differentiable and start.requires_grad
    if not differentiable:
        start = start.detach()
    weights = start
    rates: Tensor | float = rate
    squares: Tensor | float = 0.0
    previous = None
    for step in range(1, steps + 1):
        with torch.enable_grad():
            point = weights if differentiable else weights.detach().requires_grad_()
            values = losses(point)
            (direction,) = torch.autograd.grad(values.sum(), point, create_graph=differentiable)
        values = values.detach().unsqueeze(-1)
        if lam:
            offset = weights - start
            direction = direction.add(offset, alpha=lam)
            values = values + lam / 2 * offset.detach().square().sum(-1, keepdim=True)
        if adam:
            squares = 0.999 * squares + 0.001 * direction.square()
            direction = direction / ((squares / (1 - 0.999**step)).sqrt() + 1e-8)
        if backtrack:
            if previous is not None:
                fell = values <= previous[0]  # false for NaN too
                values, weights, direction = (
                    torch.where(fell, new, old) for new, old in zip((values, weights, direction), previous, strict=True)
                )
                rates = rates * (1 + fell.to(weights.dtype)) / 2
            previous = values, weights, direction
        weights = weights - rates * direction
    return weights
