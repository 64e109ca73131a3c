"""Muon (Jordan et al., 2024) for convolutions, which torch's own refuses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from metaprox.nn.quick import in_true_float32

_STEP_SIZE = 0.15  # a kernel's step has this times the learning rate as its spectral norm


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors with singular values near 1, by five Newton-Schulz steps."""
    wide = matrix.shape[0] <= matrix.shape[1]
    x = torch.nn.functional.normalize(matrix if wide else matrix.T, dim=(0, 1))  # type: ignore[arg-type]
    x = x.bfloat16() if x.is_cuda else x
    for steps in [5] if in_true_float32(x) else [1] * 5:  # fewer digits cannot carry a Gram matrix over a step
        x = _newton_schulz(x @ x.T, steps) @ x
    return x if wide else x.T


def _newton_schulz(gram: Tensor, steps: int) -> Tensor:
    """What these steps multiply a matrix by. That depends on its Gram matrix alone, which is far smaller."""
    factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal().add_(3.4445)
    return factor if steps == 1 else _newton_schulz(factor @ gram @ factor, steps - 1) @ factor


class Muon(torch.optim.SGD):
    """Nesterov SGD, but that each convolution takes an orthogonalised step. SGD's rate and decay suit it."""

    def __init__(self, params: Any, lr: float = 0.1, momentum: float = 0.9, weight_decay: float = 0.0) -> None:
        super().__init__(params, lr, momentum, weight_decay=weight_decay, nesterov=momentum > 0)

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = None if closure is None else closure()
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.ndim == 4 and kernel.grad is not None:
                    self._move(kernel, kernel.grad, group["lr"], group["momentum"], group["weight_decay"])
                    kernel.grad = None  # so that SGD passes it over
        super().step()
        return loss

    @torch.no_grad()
    def _move(self, kernel: Tensor, grad: Tensor, lr: float, momentum: float, weight_decay: float) -> None:
        state = self.state[kernel]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(kernel)
        velocity = state["momentum_buffer"].mul_(momentum).add_(grad)
        direction = grad.add(velocity, alpha=momentum).movedim(1, -1)  # channels-last flattens without a copy
        step = orthogonalised(direction.flatten(1)).reshape(direction.shape).movedim(-1, 1)
        kernel.mul_(1 - lr * weight_decay / (1 - momentum)).add_(step, alpha=-_STEP_SIZE * lr)
