"""The cross-entropy solver, forward and backward, against cvxpylayers."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import cvxpy as cp
import torch
from cvxpylayers.torch import CvxpyLayer
from timing import Row, seconds_per_call
from torch import Tensor
from torch.nn.functional import normalize

from metaprox.solvers import residual, softmax_dual

# cvxpylayers runs on Moreau by default, and before that ran on diffcp, which is too slow for the larger shapes.
SHAPES = {None: [(5, 1), (5, 5), (10, 1), (10, 5), (20, 1), (20, 5)], "DIFFCP": [(5, 1), (5, 5), (10, 1)]}
FEATURES = 1600

Problem = tuple[Tensor, Tensor, Tensor]
Solver = Callable[[Tensor, Tensor, Tensor], Tensor]
ours = partial(softmax_dual, lam=1.0)


def problem(tasks: int, ways: int, shots: int) -> Problem:
    """A cosine kernel, the similarities to class centroids as the prior, and one-hot targets."""
    generator = torch.Generator().manual_seed(0)
    targets = torch.eye(ways).repeat(shots, 1).expand(tasks, -1, -1)
    centres, noise = (torch.randn(tasks, rows, FEATURES, generator=generator) for rows in (ways, ways * shots))
    features = normalize(0.7 * targets @ centres + noise, dim=-1)
    prior = features @ normalize(targets.mT @ features, dim=-1).mT
    return (features @ features.mT).requires_grad_(), prior.requires_grad_(), targets


def cvxpy_solver(one_hot: Tensor, backend: str | None) -> Solver:
    """The primal problem in a layer that is built once. It is as fast there as the dual, or faster."""
    n, ways = one_hot.shape
    root, offset, weights = cp.Parameter((n, n)), cp.Parameter((n, ways)), cp.Variable((n, ways))
    logits = offset + root @ weights
    loss = cp.sum(cp.log_sum_exp(logits, axis=1)) - cp.sum(cp.multiply(one_hot.numpy(), logits))
    objective = cp.Minimize(loss + cp.sum_squares(weights) / 2)
    layer = CvxpyLayer(cp.Problem(objective), [root, offset], [weights], solver=backend)

    def solve(kernel: Tensor, prior: Tensor, targets: Tensor) -> Tensor:
        factor = torch.linalg.cholesky(kernel.double())
        return (targets - (prior + factor @ layer(factor, prior.double())[0]).softmax(-1)).float()

    return solve


def forward_backward(solve: Solver, inputs: Problem, incoming: Tensor) -> tuple[Tensor, ...]:
    coefficients = solve(*inputs)
    return coefficients, *torch.autograd.grad(coefficients, inputs[:2], incoming)


def side_by_side(ways: int, shots: int, backend: str | None) -> Row:
    inputs = problem(4, ways, shots)
    incoming = torch.randn(inputs[1].shape, generator=torch.Generator().manual_seed(1))
    results: dict[Solver, tuple[Tensor, ...]] = {}

    def run(solve: Solver) -> None:
        results[solve] = forward_backward(solve, inputs, incoming)

    peer = cvxpy_solver(inputs[2][0], backend)
    ours_s, peer_s = (seconds_per_call(partial(run, solve), least_calls=1) for solve in (ours, peer))
    # Only the symmetric part of a kernel's gradient is defined.
    mine, theirs = ((a, for_kernel + for_kernel.mT, for_prior) for a, for_kernel, for_prior in results.values())
    gap = max((left - right).abs().max().item() for left, right in zip(mine, theirs, strict=True))
    assert gap < 1e-2, f"{ways}-way {shots}-shot: the solvers differ by {gap}"
    work = f"cross-entropy solve, 4 tasks, {ways}-way {shots}-shot"
    return Row(work, f"cvxpylayers ({backend or 'default solver'})", ours_s, peer_s, f"agree to {gap:.0e}")


def large_task() -> Row:
    inputs = problem(1, 100, 10)
    run = partial(forward_backward, ours, inputs, torch.randn_like(inputs[1]))
    tracemalloc.start()  # sees the solver's NumPy arrays, but not the tensors that it returns
    results = run()
    peak = tracemalloc.get_traced_memory()[1] + sum(tensor.nbytes for tensor in results)
    tracemalloc.stop()
    assert residual("cross_entropy", *inputs, 1.0, results[0]) < 1e-4
    note = f"peak memory {peak / 1e6:.0f} MB"
    return Row("cross-entropy solve, 1 task, 100-way 10-shot", "", seconds_per_call(run), None, note)


def compare() -> Iterator[Row]:
    for backend, shapes in SHAPES.items():
        for ways, shots in shapes:
            yield side_by_side(ways, shots, backend)
    yield large_task()


if __name__ == "__main__":
    for row in compare():
        print(row)
