import pytest
import torch
from solvers.problems import kernel_problem
from torch.testing import assert_close

from metaprox.solvers.cg import conjugate_gradients


def system():
    kernel, rhs, _ = kernel_problem(8, 1, tasks=3)
    return kernel + torch.eye(8), rhs[..., 0]


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_matches_a_direct_solve_and_stays_there(convert):
    matrix, rhs = system()
    rhs[0] = 0
    solution = conjugate_gradients(lambda v: (convert(matrix) @ v[..., None])[..., 0], convert(rhs), steps=300)
    assert_close(torch.as_tensor(solution), torch.linalg.solve(matrix, rhs))


def test_stops_at_the_budget_or_the_tolerance():
    matrix, rhs = system()
    calls = []

    def matvec(vector):
        calls.append(vector)
        return (matrix @ vector[..., None])[..., 0]

    conjugate_gradients(matvec, rhs, steps=2)
    assert len(calls) == 2
    solution = conjugate_gradients(matvec, rhs, steps=100, tolerance=1e-2)
    assert len(calls) < 10
    assert (matvec(solution) - rhs).norm(dim=-1).max() <= 1e-2


def test_negative_curvature_stops_only_its_own_task():
    rhs, diagonal = torch.ones(2, 3), torch.tensor([[-1.0], [2.0]])
    assert_close(conjugate_gradients(lambda v: diagonal * v, rhs, steps=5), torch.tensor([[0.0] * 3, [0.5] * 3]))
