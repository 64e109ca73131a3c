import pytest
import torch
from sklearn.metrics import pairwise

from metaprox.nn.kernels import KERNELS

REFERENCES = {
    "linear": pairwise.linear_kernel,
    "cosine": pairwise.cosine_similarity,
    "rbf": lambda a, b: pairwise.rbf_kernel(a, b, gamma=1 / (2 * a.shape[1])),
}


@pytest.mark.parametrize("name", KERNELS)
def test_matches_scikit_learn(name):
    torch.manual_seed(0)
    a, b = torch.randn(2, 5, 7), torch.randn(2, 3, 7)
    a[0, 0] = 0
    expected = torch.stack(
        [torch.from_numpy(REFERENCES[name](x.numpy(), y.numpy())) for x, y in zip(a, b, strict=True)]
    )
    torch.testing.assert_close(KERNELS[name](7)(a, b), expected)


@pytest.mark.parametrize("name", KERNELS)
def test_stays_semidefinite_with_finite_gradients_on_degenerate_points(name):
    torch.manual_seed(0)
    z = torch.randn(3, 6, 4, dtype=torch.float64)
    z[0], z[1, 1], z[2] = 0, z[1, 0], z[2] + 1e4
    gram = KERNELS[name](4)(z.requires_grad_(), z)
    assert torch.linalg.eigvalsh(gram).min() > -1e-6
    assert torch.autograd.grad(gram.sum(), z)[0].isfinite().all()
