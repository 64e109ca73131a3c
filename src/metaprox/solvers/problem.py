"""What every base learner does to its inputs: check them, and undo the rounding that makes a kernel indefinite."""

import math

import torch
from torch import Tensor

from metaprox.errors import SolverError
from metaprox.solvers.arrays import Array, identity, namespace

# No rounding, not even bfloat16's, gives a negative eigenvalue of this share of the largest.
_MOST_NEGATIVE_SHARE = 0.05


def check_shapes(matrix: Tensor, prior: Tensor, targets: Tensor, square: bool = True) -> None:
    """`matrix` is the kernel, or the features if it need not be square."""
    shape = prior.shape
    if len(shape) != 3 or targets.shape != shape:
        raise SolverError(
            f"prior and targets must both be (tasks, n, outputs), not {tuple(shape)} and {tuple(targets.shape)}. "
            "Give class labels one-hot, and a single task a leading dimension of 1."
        )
    if matrix.ndim != 3 or matrix.shape != (shape[0], shape[1], shape[1] if square else matrix.shape[2]):
        wanted = "kernel must be (tasks, n, n)" if square else "features must be (tasks, n, d)"
        raise SolverError(f"{wanted} with tasks = {shape[0]} and n = {shape[1]}, not {tuple(matrix.shape)}.")


def checked_lam(lam: float | Tensor) -> float:
    if isinstance(lam, Tensor):
        if lam.ndim:
            raise SolverError(f"lam must be a number or a 0-dim tensor, not of shape {tuple(lam.shape)}.")
        lam = lam.item()
    if not 0 < lam < math.inf:
        raise SolverError(f"lam must be positive and finite, not {lam}. To learn it, learn its logarithm.")
    return float(lam)


def largest(name: str, values: Array) -> float:
    """The largest magnitude in the input called `name`, which must be finite."""
    magnitude = float(abs(values).max())
    if not math.isfinite(magnitude):
        raise SolverError(f"NaN or infinity in the {name}. Check the data, or lower the learning rate.")
    return magnitude


def check_distributions(targets: Array) -> None:
    if not (abs(targets.sum(-1) - 1).max() <= 1e-2 and targets.min() >= 0):
        largest("targets", targets)
        raise SolverError("targets must be one-hot: each row non-negative, with a sum of 1.")


def result_dtype(matrix: Tensor, prior: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (matrix.dtype, prior.dtype) else torch.float32


def rounding(dtype: torch.dtype) -> float:
    return torch.finfo(dtype if dtype.is_floating_point else torch.float64).eps


def made_semidefinite(kernel: Array) -> Array:
    """The kernel's symmetric part, plus the multiple of I that mirrors its lowest eigenvalue if that is negative.

    Shifting only as far as 0 would leave directions that are pure rounding noise to be divided by lam alone.
    """
    kernel = (kernel + kernel.mT) / 2
    eigenvalues = namespace(kernel).linalg.eigvalsh(kernel)
    lowest, highest = eigenvalues[:, :1, None], eigenvalues[:, -1:, None]
    if (lowest < -_MOST_NEGATIVE_SHARE * highest).any():
        raise SolverError(
            f"The kernel is not positive semi-definite: it has the eigenvalue {float(lowest.min()):.3g}. "
            "Pass inner products or similarities, not distances."
        )
    return kernel + (abs(lowest) - lowest) * identity(kernel.shape[1], kernel)
