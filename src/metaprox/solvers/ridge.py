"""The square loss, in closed form."""

import torch
from torch import Tensor

from metaprox.errors import SolverError
from metaprox.solvers.arrays import Array, identity, namespace
from metaprox.solvers.implicit import Adjoint, solve_implicitly
from metaprox.solvers.problem import check_shapes, largest, result_dtype


def ridge_dual(kernel: Tensor, prior: Tensor, targets: Tensor, lam: float | Tensor) -> Tensor:
    """A = (K + lam I)⁻¹ (targets - prior).

    The kernel is (tasks, n, n); prior, targets and A are (tasks, n, outputs).
    """
    return solve_implicitly(_solve, kernel, prior, targets, lam)


def ridge_primal(features: Tensor, prior: Tensor, targets: Tensor, lam: float | Tensor) -> Tensor:
    """W = (ZᵀZ + lam I)⁻¹ Zᵀ (targets - prior), which is ZᵀA for the linear kernel and cheaper when n > d.

    The features Z are (tasks, n, d); prior and targets are (tasks, n, outputs); W is (tasks, d, outputs).
    """
    check_shapes(features, prior, targets, square=False)
    z = features.double()
    moments = z.mT @ (targets.double() - prior.double())
    try:
        weights = ridge_dual(z.mT @ z, torch.zeros_like(moments), moments, lam)
    except SolverError:
        for name, values in ("features", z), ("prior", prior), ("targets", targets):
            if values.numel():
                largest(name, values.detach().double())
        raise
    return weights.to(result_dtype(features, prior))


def _solve(kernel: Array, prior: Array, targets: Array, lam: float, dtype: torch.dtype) -> tuple[Array, Adjoint]:
    linalg = namespace(kernel).linalg
    system = kernel + lam * identity(kernel.shape[1], kernel)
    largest("prior", prior)
    largest("targets", targets)
    try:
        coefficients = linalg.solve(system, targets - prior)
    except linalg.LinAlgError as error:
        raise SolverError("kernel + lam I is singular. Raise lam, and pass a positive semi-definite kernel.") from error

    def adjoint(incoming: Array, _: bool) -> tuple[Array, Array]:
        for_targets = linalg.solve(system.mT, incoming)
        return -for_targets, for_targets

    return coefficients, adjoint
