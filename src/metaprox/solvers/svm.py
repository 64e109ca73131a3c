"""The Crammer-Singer hinge loss, as a quadratic program for qpth. It works on B = lam A and G = K / lam."""

from collections.abc import Callable
from functools import cache

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from metaprox.errors import SolverError
from metaprox.solvers.arrays import Array, identity, namespace
from metaprox.solvers.implicit import Adjoint, solve_implicitly
from metaprox.solvers.optimality import hinge_pairs, hinge_residual
from metaprox.solvers.problem import check_distributions, largest, made_semidefinite

_TOLERANCE = 1e-3
_LOOSEST_TOLERANCE = 2e-2  # where classes tie, the error falls only as the square root of qpth's residual
_QP_TOLERANCE = 1e-9
_IDLE_BOUNDS_BELOW = 0.1
# Shares of the kernel's mean diagonal.
_JITTER = 1e-13
_NOISE = {torch.float32: 1e-7, torch.float64: 1e-11}


def svm_dual(kernel: Tensor, prior: Tensor, targets: Tensor, lam: float | Tensor) -> Tensor:
    """The A that minimises tr(AᵀK A)/2 + <A, prior - targets>, with A ≤ targets/lam and rows that sum to 0.

    The kernel is (tasks, n, n); prior, one-hot targets and A are (tasks, n, classes). Targets get no gradient.
    """
    return solve_implicitly(_solve, kernel, prior, targets.detach(), lam)


def _solve(kernel: Array, prior: Array, targets: Array, lam: float, dtype: torch.dtype) -> tuple[Array, Adjoint]:
    check_distributions(targets)
    largest("prior", prior)

    def like_kernel(tensor: Tensor) -> Array:
        return namespace(kernel).asarray(tensor, device=kernel.device)

    # qpth waits for the device several times an iteration, so it runs on the host.
    gram, prior, targets = (torch.as_tensor(x, device="cpu") for x in (kernel / lam, prior, targets))
    margin = 1 + (prior - prior.mean(-1, keepdim=True)).abs().amax((1, 2), keepdim=True)
    size = gram.diagonal(dim1=1, dim2=2).mean(-1)[:, None, None].maximum(margin)
    gram = made_semidefinite(gram) + _JITTER * size * identity(gram.shape[1], gram)
    scaled = _optimum(gram, prior, targets, margin, size) if prior.shape[2] > 1 else torch.zeros_like(prior)

    def adjoint(incoming: Array, _: bool) -> tuple[Array, Array]:
        incoming = torch.as_tensor(incoming, device="cpu") / lam
        weight, slack = hinge_pairs(gram, prior, targets, scaled)
        for_prior = -_solve_on_face(gram, weight > slack, incoming, _NOISE[dtype] * size)
        return like_kernel(for_prior), like_kernel(incoming + gram @ for_prior)

    return like_kernel(scaled / lam), adjoint


def _optimum(gram: Tensor, prior: Tensor, targets: Tensor, margin: Tensor, size: Tensor) -> Tensor:
    """B. qpth never reports a failure, so each answer is checked, and tasks that fall short are rescaled."""
    # qpth wants variables near 1. B is about margin / size if the classes are separable, and up to 1 if not.
    # In the first case its bounds of 1 are idle, and leaving them out more than halves the time.
    small = margin / size
    attempts = [(small, True)] if small.max() < _IDLE_BOUNDS_BELOW else []
    attempts += [(small**power, False) for power in (0.5, 1, 0)]
    best, least_errors = torch.zeros_like(prior), torch.full_like(margin, torch.inf)
    for unit, relax in attempts:
        scaled, unsolved = best.clone(), least_errors.flatten() > _TOLERANCE
        if not unsolved.any():
            break
        quadratic, linear, bounds = gram * (unit / margin), (prior - targets) / margin, targets / unit
        tolerance = _QP_TOLERANCE * float((small / unit).min())
        solution = _quadratic_program(quadratic[unsolved], linear[unsolved], bounds[unsolved], tolerance, relax)
        scaled[unsolved] = unit[unsolved] * solution
        errors = (hinge_residual(gram, prior, targets, scaled) / margin).amax((1, 2), keepdim=True)
        best, least_errors = scaled.where(errors < least_errors, best), errors.fmin(least_errors)
    if least_errors.max() <= _LOOSEST_TOLERANCE:
        return best
    raise SolverError(
        f"The hinge loss stopped at a residual of {least_errors.max():.3g}: kernel / lam is about {size.max():.3g}. "
        "Raise lam, or scale the features down as the cosine kernel does."
    )


def _quadratic_program(quadratic: Tensor, linear: Tensor, bounds: Tensor, tolerance: float, relax: bool) -> Tensor:
    """Minimise tr(XᵀQ X)/2 + <linear, X> over X ≤ bounds with rows that sum to 0. `relax` drops n highest bounds."""
    tasks, n, classes = linear.shape
    # In an orthonormal basis of the rows that sum to 0, no equality constraint is left.
    basis = torch.linalg.eigh(identity(classes, linear) - 1 / classes).eigenvectors[:, 1:]
    bounds, kept = bounds.flatten(1).topk(n * (classes - relax), largest=False)
    # After torch.set_num_threads, MKL hangs in a threaded batch of large LU factorisations.
    with _thread_pools().limit(limits=1, user_api="openmp"):
        coordinates = _qp_function(tolerance)(
            torch.kron(quadratic.contiguous(), identity(classes - 1, linear)[None]),
            (linear @ basis).flatten(1),
            torch.block_diag(*[basis] * n)[kept],
            bounds,
            linear.new_empty(0),
            linear.new_empty(0),
        )
    return coordinates.view(tasks, n, -1) @ basis.T


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _qp_function(tolerance: float) -> Callable[..., Tensor]:
    try:
        from qpth.qp import QPFunction
    except ImportError as error:
        raise SolverError(
            "The hinge loss needs qpth: pip install cvxpy && pip install --no-deps qpth==0.0.18"
        ) from error
    return QPFunction(eps=tolerance, verbose=-1, maxIter=100, notImprovedLim=10, check_Q_spd=False)


def _solve_on_face(gram: Tensor, free: Tensor, rhs: Tensor, noise: Tensor) -> Tensor:
    """The x with P G x = P rhs, where P projects on rows that sum to 0 and are 0 outside the mask `free`.

    This is the backward pass. qpth's own inverts G, and is inaccurate when G is singular.
    Eigenvalues below `noise` are filtered out: along them A is not unique, and no prediction changes.
    """
    mask = free.double()
    projector = mask.diag_embed() - mask[..., None] * (mask / mask.sum(-1, keepdim=True).clamp(min=1))[:, :, None]
    matrix = torch.einsum("tiac,tij,tjcb->tiajb", projector, gram, projector).reshape(len(gram), rhs[0].numel(), -1)
    factor = torch.linalg.cholesky(matrix + noise * identity(matrix.shape[1], matrix))
    once = (projector @ rhs[..., None]).reshape(len(gram), -1, 1).cholesky_solve(factor)
    filtered = once - noise * once.cholesky_solve(factor)
    return (projector @ filtered.view(*rhs.shape, 1))[..., 0]
