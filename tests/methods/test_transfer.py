import pytest
import torch
from random_episodes import CURVES, PICTURES, build, plain_loss, plain_network, random_episode
from torch.testing import assert_close

from metaprox.errors import MetaProxError
from metaprox.methods.transfer import FeatureTransfer


def test_training_pools_all_points():
    method, episode = build(FeatureTransfer, CURVES), random_episode(CURVES)
    x, y = torch.cat([episode.support_x, episode.query_x], 1), torch.cat([episode.support_y, episode.query_y], 1)
    assert_close(method.loss(episode), plain_loss(plain_network(method)(x.flatten(0, 1)), y.flatten()))


def test_each_task_fine_tunes_a_fresh_head():
    method, episode = build(FeatureTransfer, CURVES, steps=10).eval(), random_episode(CURVES)
    with torch.no_grad():
        predictions = method(*episode[:3])
    for support_x, support_y, query_x, ours in zip(*episode[:3], predictions, strict=True):
        network = plain_network(method)
        optimizer = torch.optim.SGD(network[1].parameters(), lr=0.01)
        for _ in range(10):
            optimizer.zero_grad()
            plain_loss(network(support_x), support_y).backward()
            optimizer.step()
        assert_close(ours, network(query_x))


def test_classification_is_refused():
    with pytest.raises(MetaProxError, match="is for regression"):
        build(FeatureTransfer, PICTURES)
