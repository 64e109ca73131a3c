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
_MOST_SINGLE_PRECISION_STIFFNESS = 1e4
_STEP_ACCURACY = 1e-2
_NEWTON_STEPS = 30
_LAST_NEWTON_STEPS = 200
_BISECTIONS = 12


def softmax_dual(kernel: Tensor, prior: Tensor, targets: Tensor, lam: float | Tensor) -> Tensor:
    """The A with lam A = targets - softmax(prior + K A), which minimises cross-entropy + lam/2 tr(AᵀK A).

    The kernel is (tasks, n, n); prior, one-hot targets and A are (tasks, n, classes).
    """
    return solve_implicitly(_solve, kernel, prior, targets, lam)


def _solve(kernel: Array, prior: Array, targets: Array, lam: float, dtype: torch.dtype) -> tuple[Array, Adjoint]:
    check_distributions(targets)
    gram, (_, n, classes) = kernel / lam, prior.shape
    stiffness, prior_size = n * float(gram.max()), largest("prior", prior)  # stiffness bounds the norm of G
    # Rounding in the logits puts a floor under the residual.
    relative = min(_TOLERANCE[dtype] + _ROUNDING * stiffness, _LOOSEST_TOLERANCE)
    absolute = _ROUNDING * (10 + prior_size) * n**0.5

    system = NewtonSystem(gram, classes, dtype is torch.float32 and stiffness <= _MOST_SINGLE_PRECISION_STIFFNESS)
    scaled, probabilities, solved = _newton(system, prior, targets, None, relative, absolute, _NEWTON_STEPS)
    if not solved:
        # Huge logits make the loss nearly piecewise linear, and Newton's method then finds one corner a step.
        # Follow the optimum instead from logits that are divided by a high temperature.
        scaled, temperature = None, stiffness + prior_size
        while (temperature := temperature / 10) > 1:
            tempered = NewtonSystem(gram / temperature, classes, single_precision=False)
            scaled, *_ = _newton(tempered, prior / temperature, targets, scaled, 1e-2, absolute, _NEWTON_STEPS)
        scaled, probabilities, solved = _newton(system, prior, targets, scaled, relative, absolute, _LAST_NEWTON_STEPS)
    if not solved:
        raise SolverError(
            f"Cross-entropy did not converge: kernel / lam reaches {stiffness / n:.3g} and the prior {prior_size:.3g}. "
            "Raise lam, or scale the features down as the cosine kernel does."
        )

    def adjoint(incoming: Array, for_targets: bool) -> tuple[Array, Array]:
        incoming = incoming / lam
        for_prior = system.solve(probabilities, softmax_jacobian(probabilities, -incoming), _TOLERANCE[dtype])
        return for_prior, incoming + gram @ for_prior if for_targets else None

    return scaled / lam, adjoint


def _newton(
    system: NewtonSystem, prior: Array, targets: Array, scaled: Array, relative: float, absolute: float, steps: int
) -> tuple[Array, Array, bool]:
    """Improve B, or 0 if it is None, until |residual|² ≤ (relative |B|)² + absolute².

    Returns B, its probabilities and whether every task got there.
    """
    xp, gram = system.xp, system.gram

    def evaluate(scaled: Array, known_logits: Array = None) -> tuple[Array, Array, Array, Array]:
        logits = prior + gram @ scaled if known_logits is None else known_logits
        probabilities = _softmax(logits)
        residual = targets - probabilities - scaled
        return logits, probabilities, residual, inner(residual, residual)

    scaled, logits = (xp.zeros_like(prior), prior) if scaled is None else (scaled, None)
    logits, probabilities, residual, error = evaluate(scaled, logits)
    least_error = error
    for _ in range(steps):
        solved = error <= relative**2 * inner(scaled, scaled) + absolute**2
        if solved.all():
            return scaled, probabilities, True
        step = system.solve(probabilities, residual * ~solved, _STEP_ACCURACY)
        trial = evaluate(scaled + step)
        # A full step that halves the least residual so far is safe: that can recur only on the way to the root.
        safe = (trial[3] <= least_error / 4) | solved
        if not safe.all():
            step = step * xp.where(safe, 1.0, _step_length(logits, gram @ step, targets - scaled, step))
            trial = evaluate(scaled + step)
        scaled = scaled + step
        logits, probabilities, residual, error = trial
        least_error = xp.minimum(least_error, error)
    return scaled, probabilities, False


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
