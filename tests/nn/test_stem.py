import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from metaprox.nn import stem
from metaprox.nn.backbones import Conv4


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(stem, "_CHUNK", 1000)
    torch.manual_seed(0)


def twins(shape, dtype=torch.float64):
    """A Conv4, and its layers run one by one."""
    network = Conv4(shape, width=8).to(dtype)
    nn.init.normal_(network[1].weight)  # a negative gain turns the max-pool into a min-pool
    nn.init.normal_(network[1].bias)
    return network, nn.Sequential(*copy.deepcopy(network))


@pytest.mark.parametrize("shape", [(3, 16, 20), (1, 28, 28)])
def test_values_statistics_and_two_derivatives_are_those_of_the_layers(shape):
    images = (torch.randn(7, *shape, dtype=torch.float64) + 2).requires_grad_()
    outcomes = []
    for network in (pair := twins(shape)):
        features, inputs = network(images), [images, *network.parameters()]
        first = torch.autograd.grad(features.sin().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(part.square().sum() for part in first), inputs)
        outcomes.append((features, first, second, network.state_dict()))
    assert stem.pays(images, *pair[0][:3])
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize(("is_mixed", "tolerance"), [(False, 1e-4), (True, 2e-2)])
def test_nearly_blank_images_lose_no_precision(is_mixed, tolerance):
    """Like handwriting, whose mean is far from zero beside its spread."""
    images = (torch.rand(40, 1, 28, 28) > 0.02).float()
    network, layers = twins((1, 28, 28), torch.float32)
    with torch.autocast("cpu", enabled=is_mixed):
        maps = stem.forward(images, *network[:3])
    exact = layers[:3].double()(images.double())
    assert maps.dtype == (torch.bfloat16 if is_mixed else torch.float32)
    assert (maps - exact).norm() < tolerance * exact.norm()


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network.eval(),
        lambda network: network[1].eval(),
        lambda network: setattr(network[1], "momentum", None),
        lambda network: network.__setitem__(1, nn.GroupNorm(2, 8).double()),
        lambda network: network.__setitem__(1, nn.BatchNorm2d(8, affine=False).double()),
        lambda network: network.__setitem__(1, nn.BatchNorm2d(8, track_running_stats=False).double()),
        lambda network: setattr(network[0], "padding_mode", "reflect"),
        lambda network: setattr(network[0], "bias", nn.Parameter(torch.ones(8, dtype=torch.float64))),
        lambda network: prune.custom_from_mask(network[0], "weight", network[0].weight > 0),
        lambda network: network[1].register_forward_hook(lambda layer, inputs, maps: -maps),
    ],
)
def test_changed_layers_run_as_they_are(change):
    images, (network, layers) = torch.randn(7, 3, 16, 16, dtype=torch.float64), twins((3, 16, 16))
    change(network), change(layers)
    torch.testing.assert_close((network(images), network.state_dict()), (layers(images), layers.state_dict()))


def test_a_large_batch_leaves_a_small_ones_graph_valid():
    """As when the support set is embedded, and then the queries."""
    images, pair = torch.randn(8, 3, 16, 16, dtype=torch.float64), twins((3, 16, 16))
    for network in pair:
        (network(images[:2]).sum() * network(images[2:]).sum()).backward()
    torch.testing.assert_close(*(network[0].weight.grad for network in pair))


def test_half_precision_weights_go_without_it():
    """The sums of squares would overflow."""
    images, (network, layers) = 10 * torch.randn(20, 3, 16, 16).half(), twins((3, 16, 16), torch.float16)
    torch.testing.assert_close(network(images), layers(images.contiguous(memory_format=torch.channels_last)))


def test_an_odd_side_keeps_its_last_row_in_the_statistics():
    images, (network, layers) = torch.randn(7, 3, 17, 16, dtype=torch.float64), twins((3, 17, 16))
    torch.testing.assert_close(network(images), layers(images))
