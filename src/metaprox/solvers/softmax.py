"""Cross-entropy, by Newton's method.

It works on B = lam A and G = K / lam, for which the optimum is the root of Y - softmax(prior + G B) - B.
"""

import numpy as np
import torch
from torch import Tensor

from metaprox.errors import SolverError
from metaprox.solvers.arrays import Array, inner, namespace
from metaprox.solvers.implicit import Adjoint, solve_implicitly
from metaprox.solvers.newton_system import NewtonSystem, softmax_jacobian
from metaprox.solvers.problem import check_distributions, largest

_TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-11}
_LOOSEST_TOLERANCE = 1e-3
_ROUNDING = 1e-15
_NEWTON_STEPS = 300
_BISECTIONS = 12


def softmax_dual(kernel: Tensor, prior: Tensor, targets: Tensor, lam: float | Tensor) -> Tensor:
    """The A with lam A = targets - softmax(prior + K A), which minimises cross-entropy + lam/2 tr(AᵀK A).

    The kernel is (tasks, n, n); prior, one-hot targets and A are (tasks, n, classes).
    """
    return solve_implicitly(_solve, kernel, prior, targets, lam)


def _solve(kernel: Array, prior: Array, targets: Array, lam: float, dtype: torch.dtype) -> tuple[Array, Adjoint]:
    check_distributions(targets)
    gram = kernel / lam
    system = NewtonSystem(gram, prior.shape[2])
    scaled, probabilities = _newton(system, prior, targets, _TOLERANCE[dtype])

    def adjoint(incoming: Array) -> tuple[Array, Array]:
        incoming = incoming / lam
        for_prior = system.solve(probabilities, softmax_jacobian(probabilities, -incoming), _TOLERANCE[dtype])
        return for_prior, incoming + gram @ for_prior

    return scaled / lam, adjoint


def _newton(system: NewtonSystem, prior: Array, targets: Array, tolerance: float) -> tuple[Array, Array]:
    """B and its probabilities."""
    xp, gram = system.xp, system.gram
    # Rounding in the logits puts a floor under the residual.
    relative = min(tolerance + _ROUNDING * gram.shape[1] * float(gram.max()), _LOOSEST_TOLERANCE) ** 2
    absolute = (_ROUNDING * (10 + largest("prior", prior))) ** 2 * gram.shape[1]

    def evaluate(scaled: Array) -> tuple[Array, Array, Array, Array]:
        logits = prior + gram @ scaled
        probabilities = _softmax(logits)
        residual = targets - probabilities - scaled
        return logits, probabilities, residual, inner(residual, residual)

    scaled = xp.zeros_like(prior)
    logits, probabilities, residual, error = evaluate(scaled)
    least_error = error
    for _ in range(_NEWTON_STEPS):
        unsolved = error > relative * inner(scaled, scaled) + absolute
        if not unsolved.any():
            return scaled, probabilities
        step = system.solve(probabilities, residual * unsolved, 1e-2)
        trial = evaluate(scaled + step)
        # A full step that halves the least residual so far is safe: it can recur only on the way to the root.
        doubtful = (trial[3] > least_error / 4) & unsolved
        if doubtful.any():
            step = step * xp.where(doubtful, _step_length(logits, gram @ step, targets - scaled, step), 1.0)
            trial = evaluate(scaled + step)
        scaled = scaled + step
        logits, probabilities, residual, error = trial
        least_error = xp.minimum(least_error, error)
    raise SolverError(
        f"Cross-entropy did not converge in {_NEWTON_STEPS} Newton steps: the kernel over lam reaches "
        f"{float(gram.max()):.3g}. Raise lam, or scale the features down as the cosine kernel does."
    )


def _step_length(logits: Array, logit_step: Array, remainder: Array, step: Array) -> Array:
    """The minimiser along `step` of the convex objective, (tasks, 1, 1), by bisection of its logarithm.

    It looks at the slope alone, which keeps its accuracy where differences of the objective would cancel.
    """
    xp = namespace(logits)
    low = 1 / (2 + 2 * inner(logit_step, logit_step) ** 0.5)  # the curvature hardly changes this far
    high = xp.ones_like(low)
    for _ in range(_BISECTIONS):
        middle = (low * high) ** 0.5
        falling = inner(logit_step, remainder - middle * step - _softmax(logits + middle * logit_step)) > 0
        low, high = xp.where(falling, middle, low), xp.where(falling, high, middle)
    return low


def _softmax(logits: Array) -> Array:
    if isinstance(logits, Tensor):
        return logits.softmax(-1)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
