import math

import pytest
import torch
from random_episodes import CURVES, PICTURES, build, flat_gradient, random_episode
from torch import nn
from torch.testing import assert_close

from metaprox.episode import TaskSpec
from metaprox.methods.dkt import DKT
from metaprox.nn.spectral import SpectralMixture


@pytest.fixture(scope="module")
def gpytorch():
    return pytest.importorskip("gpytorch")


def peer_process(gpytorch, method, z, y):
    class Process(gpytorch.models.ExactGP):
        def forward(self, z):
            return gpytorch.distributions.MultivariateNormal(self.mean(z), self.kernel(z))

    process = Process(z, y, gpytorch.likelihoods.GaussianLikelihood())
    process.mean = gpytorch.means.ConstantMean()
    process.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
    process.double()
    with torch.no_grad():
        process.kernel.base_kernel.lengthscale = method.kernel.log_lengthscale.exp()
        process.mean.constant = method.mean.clone()
        process.kernel.outputscale = method.log_scale.exp()
        process.likelihood.noise = method.noise
    return process


def trained_looking(spec):
    method = build(DKT, spec, noise=0.3).eval()
    nn.init.constant_(method.mean, 0.4)
    nn.init.constant_(method.log_scale, 0.5)
    return method


def test_marginal_likelihood_and_its_gradient_match_gpytorch(gpytorch):
    method, episode = trained_looking(CURVES), random_episode(CURVES)
    xs, ys = torch.cat([episode.support_x, episode.query_x], 1), torch.cat([episode.support_y, episode.query_y], 1)
    theirs = 0
    for z, y in zip(method.backbone(xs), ys, strict=True):
        process = peer_process(gpytorch, method, z, y)
        theirs -= gpytorch.mlls.ExactMarginalLogLikelihood(process.likelihood, process)(process(z), y) / len(xs)
    ours = method.loss(episode)
    assert_close(ours, theirs)
    assert_close(flat_gradient(ours, method.backbone), flat_gradient(theirs, method.backbone))


@pytest.mark.parametrize("spec", [CURVES, PICTURES])
@torch.no_grad()
def test_predictions_match_gpytorch(gpytorch, spec):
    method, episode = trained_looking(spec), random_episode(spec)
    for support_x, y, query_x, ours in zip(*episode[:3], method(*episode[:3]), strict=True):
        targets = y if spec is CURVES else 2 * (y == 0).double() - 1
        process = peer_process(gpytorch, method, method.backbone(support_x), targets).eval()
        posterior = process.likelihood(process(method.backbone(query_x)))
        normal = torch.distributions.Normal(posterior.mean, posterior.stddev)
        log_odds = normal.log_prob(torch.tensor(1)) - normal.log_prob(torch.tensor(-1))
        assert_close(ours[:, 0], posterior.mean if spec is CURVES else log_odds)


@torch.no_grad()
def test_spectral_kernel_matches_gpytorch_in_one_dimension(gpytorch):
    torch.manual_seed(0)
    ours, theirs = SpectralMixture(1).double(), gpytorch.kernels.SpectralMixtureKernel(4).double()
    ours.logits.normal_()
    theirs.mixture_weights = ours.logits.softmax(0)
    theirs.mixture_means = ours.frequencies.abs()[:, None] / (2 * math.pi)
    theirs.mixture_scales = ours.log_scales.exp()[:, None] / (2 * math.pi)
    a, b = torch.randn(5, 1).double(), torch.randn(7, 1).double()
    assert_close(ours(a[None], b[None])[0], theirs(a, b).to_dense())


@torch.no_grad()
def test_spectral_kernel_matches_its_formula():
    torch.manual_seed(0)
    kernel, a, b = SpectralMixture(9, lengthscale=3), torch.randn(2, 5, 9), torch.randn(2, 7, 9)
    kernel.log_scales.normal_(-1, 0.5)
    gaps = (a[:, :, None] - b[:, None])[..., None, :] / 3
    terms = (-(gaps * kernel.log_scales.exp()).square().sum(-1) / 2).exp() * (gaps * kernel.frequencies).sum(-1).cos()
    assert_close(kernel(a, b), terms.mean(-1))


@pytest.mark.parametrize("kernel", ["rbf", "spectral"])
def test_trains_in_thousands_of_dimensions_with_duplicate_points(kernel):
    spec = TaskSpec("regression", (2916,))
    method = build(DKT, spec, nn.Identity(), kernel=kernel).float()
    episode = random_episode(spec, dtype=torch.float32)
    episode.support_x[:, 1] = episode.support_x[:, 0]
    optimizer, losses = torch.optim.Adam(method.parameters(), lr=0.02), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(method.loss(episode))
        losses[-1].backward()
        assert all(value.grad.isfinite().all() and value.grad.any() for value in method.parameters())
        optimizer.step()
    assert losses[-1] < losses[0] - 0.1
    assert method(*episode[:3]).isfinite().all()
