"""Batched conjugate gradients."""

from collections.abc import Callable

from metaprox.solvers.arrays import Array, namespace, row_dot

_STEPS_PER_DEVICE_CHECK = 8


def conjugate_gradients(
    matvec: Callable[[Array], Array], rhs: Array, steps: int, tolerance: float | Array | None = None
) -> Array:
    """Approximate x in M x = rhs from x = 0, for one symmetric positive-definite M per task. Never raises.

    Args:
        matvec: maps (tasks, p) to (tasks, p).
        rhs: (tasks, p), a tensor or a NumPy array.
        steps: the most calls of `matvec`.
        tolerance: stop early once every task's residual norm is at most this, a number or (tasks, 1).
            Without it, all steps run and a GPU is never waited for.

    A task that meets a direction without positive curvature keeps the iterate it had.
    """
    xp = namespace(rhs)
    check_every = 1 if str(rhs.device) == "cpu" else _STEPS_PER_DEVICE_CHECK
    tiny = xp.finfo(rhs.dtype).tiny
    goal = None if tolerance is None else tolerance**2
    solution, residual, direction = xp.zeros_like(rhs), rhs, rhs
    square = row_dot(rhs, rhs)
    for step in range(steps):
        if goal is not None and step % check_every == 0 and (square <= goal).all():
            break
        product = matvec(direction)
        curvature = row_dot(direction, product)
        moving = curvature > tiny
        length = square / xp.where(moving, curvature, xp.inf)
        solution = solution + length * direction
        residual = residual - length * product
        previous, square = square, row_dot(residual, residual)
        direction = (residual + square / (previous + tiny) * direction) * moving
    return solution
