"""Exact base learners: batched over tasks, differentiable, tensors in and tensors out."""

from metaprox.solvers.optimality import residual
from metaprox.solvers.ridge import ridge_dual, ridge_primal
from metaprox.solvers.softmax import softmax_dual
from metaprox.solvers.svm import svm_dual

__all__ = ["residual", "ridge_dual", "ridge_primal", "softmax_dual", "svm_dual"]
