import copy

import pytest
import torch
from random_episodes import CURVES, PICTURES, build, flat_gradient, random_episode
from torch import nn
from torch.testing import assert_close

from metaprox.episode import TaskSpec
from metaprox.errors import MetaProxError
from metaprox.methods.anil import ANIL
from metaprox.methods.imaml import IMAML
from metaprox.methods.maml import MAML
from metaprox.methods.reptile import Reptile
from metaprox.nn.backbones import MLP
from metaprox.nn.dropblock import DropBlock
from metaprox.solvers.descent import descend

every_method = pytest.mark.parametrize("method", [MAML, IMAML, Reptile, ANIL])


class Opaque(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


@every_method
def test_batched_tasks_match_task_by_task(method):
    backbone, episode = MLP((3,)), random_episode(CURVES)
    batched, looped = build(method, CURVES, backbone), build(method, CURVES, Opaque(backbone))
    assert method is ANIL or (batched.net.batched and not looped.net.batched)
    assert_close(flat_gradient(batched.loss(episode), batched), flat_gradient(looped.loss(episode), looped))


@every_method
@torch.no_grad()
def test_evaluation_is_inductive_and_changes_nothing(method):
    method, (support_x, support_y, query_x, *_) = build(method, PICTURES, steps=2).eval(), random_episode(PICTURES)
    state = copy.deepcopy(method.state_dict())
    together = method(support_x, support_y, query_x)
    assert_close(method(support_x[1:2], support_y[1:2], query_x[1:2, :1]), together[1:2, :1])
    assert_close(method.state_dict(), state, rtol=0, atol=0)
    assert not method.transductive


@torch.no_grad()
def test_the_two_batch_norms_agree_when_the_queries_are_the_support_set():
    inductive, transductive = (build(MAML, PICTURES, transductive=flag).eval() for flag in (False, True))
    support_x, support_y, query_x, *_ = random_episode(PICTURES)
    assert transductive.transductive
    assert_close(inductive(support_x, support_y, support_x), transductive(support_x, support_y, support_x))
    assert not torch.allclose(inductive(support_x, support_y, query_x), transductive(support_x, support_y, query_x))


@every_method
@torch.no_grad()
def test_a_rate_far_too_high_does_not_diverge(method):
    method = build(method, TaskSpec("regression", (1,)), MLP((1,)), steps=20, rate=0.5).float().eval()
    x = torch.linspace(-5, 5, 5).view(1, 5, 1)
    y = 5 * x.sin().squeeze(-1)
    assert (method(x, y, x).squeeze(-1) - y).square().mean() < 2 * y.square().mean()


def test_backtracking_finds_each_task_its_own_rate():
    curvature, start = torch.tensor([[1.0], [1000.0]]), torch.ones(2, 1)
    weights = descend(lambda w: (curvature * w.square()).sum(1) / 2, start, 30, 0.1, backtrack=True)
    assert_close(weights, torch.tensor([[0.9**30], [0.0]]))


def test_dropblock_counts_one_step_and_every_parameter_gets_a_gradient():
    layers = nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), DropBlock(0.1, size=5, ramp_steps=10), nn.Flatten()
    method = build(MAML, PICTURES, nn.Sequential(*layers))
    method.loss(random_episode(PICTURES)).backward()
    assert [value.item() for name, value in method.named_buffers() if name.endswith("steps")] == [1]
    assert all(value.grad.isfinite().all() and value.grad.any() for value in method.parameters())


def test_frozen_layers_stay_out_of_the_inner_loop():
    backbone, episode = MLP((3,)).requires_grad_(False), random_episode(CURVES)
    whole, head_only = (build(method, CURVES, backbone, steps=2, rate=0.01) for method in (MAML, ANIL))
    assert_close(whole.loss(episode), head_only.loss(episode))


@every_method
def test_another_number_of_ways_is_refused(method):
    method, episode = build(method, PICTURES), random_episode(PICTURES)._replace(outputs=4)
    for call in (lambda: method.loss(episode), lambda: method.adapt(*episode[:2], 4)):
        with pytest.raises(MetaProxError, match="head for 3 classes, and this task has 4"):
            call()


@every_method
def test_bad_options_are_refused(method):
    with pytest.raises(MetaProxError, match="--model.method.steps must be above 0"):
        build(method, CURVES, steps=0)
