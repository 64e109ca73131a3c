"""The Crammer-Singer hinge loss, as a quadratic program for qpth."""

from collections.abc import Callable

import torch
from torch import Tensor

from metaprox.errors import SolverError
from metaprox.solvers.arrays import identity
from metaprox.solvers.optimality import hinge_residual
from metaprox.solvers.problem import (
    check_distributions,
    check_shapes,
    checked_lam,
    definite_shift,
    largest,
    result_dtype,
)

_JITTER = 1e-13
_TOLERANCE = 1e-3


def svm_dual(kernel: Tensor, prior: Tensor, targets: Tensor, lam: float | Tensor) -> Tensor:
    """The A that minimises tr(AᵀK A)/2 + <A, prior - targets>, with A ≤ targets/lam and rows that sum to 0.

    The kernel is (tasks, n, n); prior, one-hot targets and A are (tasks, n, classes).
    """
    check_shapes(kernel, prior, targets)
    checked_lam(lam)
    dtype, device = result_dtype(kernel, prior), kernel.device
    if not prior.numel():
        return prior.to(dtype).clone()
    # qpth waits for the device several times an iteration, so it runs on the host.
    kernel, prior, targets = (x.to("cpu", torch.float64) for x in (kernel, prior, targets))
    lam = lam.to("cpu", torch.float64) if isinstance(lam, Tensor) else lam
    largest("kernel", kernel.detach())
    largest("prior", prior.detach())
    check_distributions(targets)
    if prior.shape[2] == 1:
        return (0 * prior).to(device, dtype)
    return (_solve(kernel / lam, prior, targets) / lam).to(device, dtype)


def _solve(gram: Tensor, prior: Tensor, targets: Tensor) -> Tensor:
    """B = lam A, from G = K / lam."""
    tasks, n, classes = prior.shape
    eye = identity(n, gram)
    with torch.no_grad():
        size = gram.diagonal(dim1=1, dim2=2).mean(-1)[:, None, None]
        margin = 1 + (prior - prior.mean(-1, keepdim=True)).abs().amax((1, 2), keepdim=True)
        unit = margin / size.maximum(margin)
        shift = definite_shift(gram) + _JITTER * size.maximum(margin)
    gram = (gram + gram.mT) / 2 + shift * eye
    # Rows that sum to 0 are written in an orthonormal basis of such rows, which leaves no equality constraint.
    basis = torch.linalg.eigh(identity(classes, gram) - 1 / classes).eigenvectors[:, 1:].contiguous()
    none = gram.new_empty(0)
    coordinates = _qp_function()(
        torch.kron((gram * unit / margin).contiguous(), identity(classes - 1, gram)[None]),
        ((prior - targets) @ basis / margin).flatten(1),
        torch.block_diag(*[basis] * n).expand(tasks, -1, -1),
        (targets / unit).flatten(1),
        none,
        none,
    )
    scaled = unit * coordinates.view(tasks, n, -1) @ basis.T
    with torch.no_grad():
        error = float((hinge_residual(gram, prior, targets, scaled) / margin).max())
    if not error <= _TOLERANCE:
        raise SolverError(f"The hinge solver stopped at a residual of {error:.3g}. Raise lam.")
    return scaled


def _qp_function() -> Callable[..., Tensor]:
    try:
        from qpth.qp import QPFunction
    except ImportError as error:
        raise SolverError(
            "The hinge loss needs qpth: pip install cvxpy && pip install --no-deps qpth==0.0.18"
        ) from error
    return QPFunction(eps=1e-9, verbose=-1, maxIter=60, notImprovedLim=5, check_Q_spd=False)
