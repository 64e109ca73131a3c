import pytest
import torch
import torch.nn.functional as F

from metaprox.errors import MetaProxError
from metaprox.nn.backbones import MLP, Conv3, Conv4, ResNet12, count_features
from metaprox.nn.dropblock import DropBlock
from metaprox.nn.moments import WithMoments


@pytest.mark.parametrize(
    "backbone, shape, options, features, parameters",
    [
        (MLP, (1,), {}, 40, 1720),
        (Conv3, (3, 100, 100), {}, 2916, 24_408),
        (Conv4, (3, 84, 84), {}, 1600, 112_832),
        (Conv4, (1, 28, 28), {}, 64, 111_680),
        (Conv4, (3, 84, 84), {"pool": 3}, 576, 112_832),
        (Conv4, (3, 84, 84), {"pool": 3, "moments": 0.4}, 576 + 2080, 112_832),
        (Conv4, (3, 84, 84), {"moments": 0.4}, 1600 + 2080, 112_832),
        (ResNet12, (3, 84, 84), {}, 16_000, 12_424_320),
        (ResNet12, (3, 84, 84), {"pool": 1}, 640, 12_424_320),
    ],
)
def test_shape_and_size_are_the_published_ones(backbone, shape, options, features, parameters):
    network = backbone(shape, **options)
    assert count_features(network, shape) == features
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(3, 21, 18), (1, 28, 28)])
def test_conv4_equals_the_textbook_network(shape, training):
    torch.manual_seed(0)
    network = Conv4(shape, width=6).double().train(training)
    convolutions = [m for m in network.modules() if isinstance(m, torch.nn.Conv2d)]
    norms = [m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    for norm in norms:
        for tensor in (norm.weight, norm.bias, norm.running_mean):
            tensor.data.normal_()  # negative scales too
    statistics = [(norm.running_mean.clone(), norm.running_var.clone()) for norm in norms]
    images = x = torch.randn(5, *shape, dtype=torch.float64) + 0.5
    for convolution, norm, running in zip(convolutions, norms, statistics, strict=True):
        x = F.batch_norm(F.conv2d(x, convolution.weight, padding=1), *running, norm.weight, norm.bias, training)
        x = F.max_pool2d(x.relu(), 2)
    embeddings = network(images)
    torch.testing.assert_close(embeddings, x.flatten(1))
    torch.testing.assert_close([(norm.running_mean, norm.running_var) for norm in norms], statistics)
    gradients = [torch.autograd.grad(z.square().sum(), list(network.parameters())) for z in (embeddings, x)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("side", [29, 37, 100])
def test_conv3_equals_three_dilated_convolutions(side):
    network = Conv3((3, side, side), width=4)
    images = x = torch.randn(2, 3, side, side)
    for layer in network:
        if isinstance(layer, torch.nn.Conv2d):
            x = F.conv2d(x, layer.weight, layer.bias, stride=2, dilation=2).relu()
    torch.testing.assert_close(network(images), x.flatten(1))


def test_an_mlp_uses_the_activation_that_it_is_given():
    network, x = MLP((3,), final_relu=True, activation="tanh"), torch.randn(5, 3)
    torch.testing.assert_close(network(x), network[2](network[0](x).tanh()).tanh())


def test_conv3_drops_features_in_training_alone():
    torch.manual_seed(0)
    network, images = Conv3((3, 60, 60), dropout=0.25), torch.randn(16, 3, 60, 60)
    whole, dropped = network.eval()(images), network.train()(images)
    assert (dropped[whole > 0] == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(dropped[dropped > 0], whole[dropped > 0] / 0.75)


def test_moments_mix_the_cosines_of_pooled_maps_and_of_whole_moment_matrices():
    maps = torch.randn(6, 5, 4, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    z = WithMoments(5, 0.3, torch.nn.AdaptiveAvgPool2d(1)).double()(maps)
    first, second = F.normalize(maps.mean((2, 3))), F.normalize(torch.einsum("nahw,nbhw->nab", maps, maps).flatten(1))
    torch.testing.assert_close(z @ z.T, 0.7 * first @ first.T + 0.3 * second @ second.T)
    with torch.autocast("cpu", torch.float16):
        large = WithMoments(5, 0.3, torch.nn.AdaptiveAvgPool2d(1))(1000 * maps.half())
    torch.testing.assert_close(large, z.float(), atol=1e-3, rtol=0)
    with pytest.raises(MetaProxError, match="between 0 and 1"):
        Conv4((3, 84, 84), moments=1.0)


def test_a_convolutional_backbone_refuses_vectors():
    with pytest.raises(MetaProxError, match="needs images"):
        Conv4((5,))


def test_dropblock_drops_whole_squares_at_a_climbing_rate():
    torch.manual_seed(0)
    layer, ones = DropBlock(0.1, size=3, ramp_steps=2), torch.ones(64, 64, 10, 10)
    outputs = [layer(ones) for _ in range(3)]
    assert [(output == 0).float().mean().item() for output in outputs] == pytest.approx([0.05, 0.1, 0.1], abs=0.012)
    assert outputs[-1].mean().item() == pytest.approx(1, abs=1e-4)
    dropped = (outputs[-1] == 0).float()
    whole_squares = -F.max_pool2d(-dropped, 3, stride=1)
    assert torch.equal(F.max_pool2d(F.pad(whole_squares, [2] * 4), 3, stride=1), dropped)
    assert torch.equal(layer.eval()(ones), ones)


def test_resnet12s_moments_are_the_third_blocks_covariances():
    torch.manual_seed(0)
    plain, x = ResNet12((3, 32, 32), pool=1).eval(), torch.randn(2, 3, 32, 32)
    network = ResNet12((3, 32, 32), pool=1, moments=0.36).eval()
    network.load_state_dict(plain.state_dict())
    pooled, moments = network(x).split([640, 96 * 97 // 2], dim=1)
    covariance = torch.cov(plain[4](plain[2](plain[0](x)))[0, :96].flatten(1))[*torch.triu_indices(96, 96)]
    roots = covariance.sign() * covariance.abs().sqrt()
    torch.testing.assert_close(moments[0], 0.6 * roots / roots.norm(), atol=1e-4, rtol=0)
    torch.testing.assert_close(pooled.norm(dim=1), torch.full((2,), 0.8))
    with pytest.raises(MetaProxError, match="pool=1"):
        ResNet12((3, 32, 32), moments=0.4)


def test_resnet12_with_moments_takes_a_head():
    network, head, images = (
        ResNet12((3, 16, 16), pool=1, moments=0.4).eval(),
        torch.nn.Tanh(),
        torch.randn(2, 3, 16, 16),
    )
    expected = head(network(images))
    torch.testing.assert_close(network.append(head)(images), expected)


def test_a_backbone_can_be_sliced():
    network, images = Conv4((3, 16, 16)).eval(), torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(network[4:](network[:4](images)), network(images))
