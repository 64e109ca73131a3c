"""How far given coefficients are from a base learner's optimum."""

import torch
from torch import Tensor

from metaprox.errors import SolverError
from metaprox.solvers.problem import check_shapes, checked_lam


@torch.no_grad()
def residual(
    loss: str, kernel: Tensor, prior: Tensor, targets: Tensor, lam: float | Tensor, coefficients: Tensor
) -> float:
    """The largest violation of the optimality condition of "square", "cross_entropy" or "hinge"; 0 at the optimum."""
    if loss not in ("square", "cross_entropy", "hinge"):
        raise SolverError(f"loss must be square, cross_entropy or hinge, not {loss!r}.")
    check_shapes(kernel, prior, targets)
    lam = checked_lam(lam)
    if not prior.numel():
        return 0.0
    gram, prior, targets, scaled = kernel.double() / lam, prior.double(), targets.double(), coefficients.double() * lam
    if loss == "hinge":
        return hinge_residual(gram, prior, targets, scaled).max().item()
    fitted = prior + gram @ scaled
    return (targets - (fitted if loss == "square" else fitted.softmax(-1)) - scaled).abs().max().item()


def hinge_pairs(gram: Tensor, prior: Tensor, targets: Tensor, scaled: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's weight Y - B and its slack below the hinge's maximum, for G = K / lam and B = lam A.

    Both are in units of the logits. At the optimum neither is negative, and one of each pair is 0.
    """
    scores = prior + gram @ scaled - targets
    reach = gram.diagonal(dim1=1, dim2=2).clamp(min=1)[..., None]  # how far a unit of B moves its own logit
    return (targets - scaled) * reach, scores.amax(-1, keepdim=True) - scores


def hinge_residual(gram: Tensor, prior: Tensor, targets: Tensor, scaled: Tensor) -> Tensor:
    """The violation of complementarity, or of a row sum of 0, at each entry of B."""
    complementarity = torch.minimum(*hinge_pairs(gram, prior, targets, scaled))
    return torch.maximum(complementarity.abs(), scaled.sum(-1, keepdim=True).abs())
