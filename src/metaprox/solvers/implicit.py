"""Differentiates a base learner through its optimality condition, lam A = -∇loss(prior + K A)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from metaprox.solvers.arrays import Array, suits_host, to_float64, to_tensor
from metaprox.solvers.problem import check_shapes, checked_lam, largest, made_semidefinite, result_dtype, rounding

# Maps the gradient for A to that for the prior and, if the flag asks for it, that for the targets.
Adjoint = Callable[[Array, bool], tuple[Array, Array]]
# Maps float64 (kernel, prior, targets, lam) and the precision of the result to A and its adjoint.
Solver = Callable[[Array, Array, Array, float, torch.dtype], tuple[Array, Adjoint]]


def solve_implicitly(solver: Solver, kernel: Tensor, prior: Tensor, targets: Tensor, lam: float | Tensor) -> Tensor:
    """Run `solver` outside autograd, and return an A that is differentiable once in every input."""
    check_shapes(kernel, prior, targets)
    if not prior.numel():
        checked_lam(lam)
        return prior.to(result_dtype(kernel, prior)).clone()
    return _Implicit.apply(kernel, prior, targets, lam, solver)


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kernel: Tensor, prior: Tensor, targets: Tensor, lam: float | Tensor, solver: Solver
    ) -> Tensor:
        ctx.save_for_backward(kernel, prior, targets, lam if isinstance(lam, Tensor) else None)
        lam = checked_lam(lam)
        _, n, outputs = prior.shape
        ctx.on_host = on_host = suits_host(kernel, outputs)
        gram = to_float64(kernel, on_host)
        if n * largest("kernel", gram) * rounding(kernel.dtype) > lam / 2:  # rounding could outweigh lam
            gram = made_semidefinite(gram)
        dtype = result_dtype(kernel, prior)
        ctx.coefficients, ctx.adjoint = solver(
            gram, to_float64(prior, on_host), to_float64(targets, on_host), lam, dtype
        )
        return to_tensor(ctx.coefficients, dtype, kernel.device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad
        for_prior, for_targets = ctx.adjoint(to_float64(incoming, ctx.on_host), needed[2] or needed[3])
        for_kernel = for_prior @ ctx.coefficients.mT if needed[0] else None
        for_lam = -(for_targets * ctx.coefficients).sum() if needed[3] else None
        gradients = zip((for_kernel, for_prior, for_targets, for_lam), ctx.saved_tensors, needed, strict=False)
        return *(to_tensor(grad, x.dtype, x.device) if wanted else None for grad, x, wanted in gradients), None
