"""Random base-learner problems."""

import random

import torch
from torch.nn.functional import one_hot

from metaprox.solvers import ridge_dual, softmax_dual, svm_dual

SOLVERS = {"square": ridge_dual, "cross_entropy": softmax_dual, "hinge": svm_dual}


def problem(n=6, classes=3, d=8, tasks=2, seed=0):
    """Float64 features of about unit length, a prior, and one-hot targets with unequal shots."""
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(tasks, n, d, generator=generator, dtype=torch.float64) / d**0.5
    prior = torch.randn(tasks, n, classes, generator=generator, dtype=torch.float64)
    return features, prior, one_hot(torch.randint(classes, (tasks, n), generator=generator), classes).double()


def kernel_problem(*args, **kwargs):
    features, prior, targets = problem(*args, **kwargs)
    return features @ features.mT, prior, targets


def hard_problem(seed, dtype):
    """Kernel, prior, targets and lam, with extreme scales and often duplicate points, zero features or a low rank."""
    pick = random.Random(seed).choice
    n = pick([1, 2, 5, 12, 24])
    features, prior, targets = problem(n, pick([2, 3, 5]), pick([1, 3, 200]), seed=seed)
    if pick([False, True]):
        features[:, n // 2 :] = features[:, : n - n // 2].clone()
    if pick([False, False, True]):
        features[:, ::2] = 0
    features = (features * pick([0, 1, 30, 1000, 1000])).to(dtype)
    return features @ features.mT, (prior * pick([0, 1, 1000])).to(dtype), targets, pick([1e-3, 1e-3, 1.0, 50.0])
