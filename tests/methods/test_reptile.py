import pytest
import torch
from random_episodes import CURVES, PICTURES, build, flat, flat_gradient, plain_loss, plain_network, random_episode
from torch.testing import assert_close

from metaprox.methods.reptile import Reptile


@pytest.mark.parametrize("options", [{}, {"adam": True}, {"lam": 0.7}, {"batch": 4}], ids=str)
@pytest.mark.parametrize("spec", [CURVES, PICTURES])
def test_meta_gradient_matches_a_plain_loop(spec, options):
    method, episode = build(Reptile, spec, steps=4, rate=0.01, **options), random_episode(spec, tasks=2)
    start = flat(method.parameters()).detach()
    xs, ys = torch.cat([episode.support_x, episode.query_x], 1), torch.cat([episode.support_y, episode.query_y], 1)
    moves, losses = [], []
    torch.manual_seed(2)
    for x, y in zip(xs, ys, strict=True):
        if method.net.batched:  # tasks that run together share their draws
            torch.manual_seed(2)
        network = plain_network(method)
        if "adam" in options:
            optimizer = torch.optim.Adam(network.parameters(), lr=0.01, betas=(0.0, 0.999))
        else:
            optimizer = torch.optim.SGD(network.parameters(), lr=0.01)
        for _ in range(4):
            drawn = torch.randperm(len(x))[: options.get("batch")]
            proximal = options.get("lam", 0) / 2 * (flat(network.parameters()) - start).square().sum()
            optimizer.zero_grad()
            (plain_loss(network(x[drawn]), y[drawn]) + proximal).backward()
            optimizer.step()
        moves.append(start - flat(network.parameters()))
        losses.append(plain_loss(network(x), y))

    torch.manual_seed(2)
    ours = method.loss(episode)
    assert_close(ours, torch.stack(losses).mean())
    assert_close(flat_gradient(ours, method), torch.stack(moves).mean(0))
