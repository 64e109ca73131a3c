"""Batched conjugate gradients."""

from collections.abc import Callable

from metaprox.solvers.arrays import Array, namespace

_STEPS_PER_DEVICE_CHECK = 8


def conjugate_gradients(
    matvec: Callable[[Array], Array], rhs: Array, steps: int, tolerance: float | Array | None = None
) -> Array:
    """Approximate x in M x = rhs from x = 0, for one symmetric positive-definite M per task. Never raises.

    Args:
        matvec: maps (tasks, p) to (tasks, p).
        rhs: (tasks, p), a tensor or a NumPy array.
        steps: the most calls of `matvec`.
        tolerance: stop early once every task's residual norm is at most this, a number or (tasks,).
            Without it, all steps run and a GPU is never waited for.

    A task that meets a direction without positive curvature keeps the iterate it had.
    """
    xp = namespace(rhs)
    check_every = 1 if str(rhs.device) == "cpu" else _STEPS_PER_DEVICE_CHECK
    tiny = xp.finfo(rhs.dtype).tiny
    solution, residual, direction = xp.zeros_like(rhs), rhs, rhs
    square = xp.linalg.vecdot(rhs, rhs)
    for step in range(steps):
        if tolerance is not None and step % check_every == 0 and (square <= tolerance**2).all():
            break
        product = matvec(direction)
        curvature = xp.linalg.vecdot(direction, product)
        moving = curvature > tiny
        length = (square / xp.where(moving, curvature, xp.inf))[:, None]
        solution = solution + length * direction
        residual = residual - length * product
        previous, square = square, xp.linalg.vecdot(residual, residual)
        direction = (residual + (square / (previous + tiny))[:, None] * direction) * moving[:, None]
    return solution
