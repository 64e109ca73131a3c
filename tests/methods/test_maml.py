import pytest
import torch
from random_episodes import CURVES, PICTURES, build, flat_gradient, plain_loss, plain_network, random_episode
from torch import nn
from torch.testing import assert_close

from metaprox.methods.anil import ANIL
from metaprox.methods.maml import MAML


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("learn2learn").algorithms.MAML


def peer_loss(learner, episode, steps):
    total = 0
    for support_x, support_y, query_x, query_y in zip(*episode[:4], strict=True):
        clone = learner.clone()
        for _ in range(steps):
            clone.adapt(plain_loss(clone(support_x), support_y))
        total += plain_loss(clone(query_x), query_y)
    return total / len(episode.support_x)


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("spec", [CURVES, PICTURES])
def test_maml_matches_learn2learn(peer, spec, first_order):
    method = build(MAML, spec, steps=3, rate=0.05, first_order=first_order, transductive=True)
    learner, episode = peer(plain_network(method), lr=0.05, first_order=first_order), random_episode(spec)
    ours, theirs = method.loss(episode), peer_loss(learner, episode, steps=3)
    assert_close(ours, theirs)
    assert_close(flat_gradient(ours, method), flat_gradient(theirs, learner))


@pytest.mark.parametrize("spec", [CURVES, PICTURES])
def test_anil_matches_learn2learn(peer, spec):
    method = build(ANIL, spec, steps=3, rate=0.05).eval()
    network, episode = plain_network(method), random_episode(spec)
    support_z, query_z = (torch.stack([network[0](x) for x in xs]) for xs in (episode.support_x, episode.query_x))
    theirs = peer_loss(peer(network[1], lr=0.05), episode._replace(support_x=support_z, query_x=query_z), steps=3)
    ours = method.loss(episode)
    assert_close(ours, theirs)
    assert_close(flat_gradient(ours, method), flat_gradient(theirs, network))


def test_inductive_meta_gradient_matches_finite_differences():
    backbone = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh())
    method, episode = build(MAML, CURVES, backbone, steps=2), random_episode(CURVES)
    gradient = flat_gradient(method.loss(episode), method)
    start, direction = method.net.start().detach(), torch.randn_like(gradient)

    def loss_at(distance):
        nn.utils.vector_to_parameters(start + distance * direction, method.parameters())
        return method.loss(episode)

    assert_close((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, gradient @ direction, rtol=1e-5, atol=0)
