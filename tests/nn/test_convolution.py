from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from metaprox.nn import convolution
from metaprox.nn.convolution import Conv3x3, Convolution


def randoms(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 3), (4, 8), (5, 5), (12, 12), (21, 7), (13, 44)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 2e-5)])
def test_values_and_gradients_are_torchs(size, dtype, tolerance):
    x, kernels, weighing = randoms((19, 5, *size), (7, 5, 3, 3), (19, 7, *size), dtype=dtype)
    ys = Convolution.apply(x, kernels), F.conv2d(x, kernels, padding=1)
    for ours, torchs in zip(*((y, *torch.autograd.grad(y, (x, kernels), weighing)) for y in ys), strict=True):
        assert (ours - torchs).norm() < tolerance * torchs.norm()


def test_second_derivatives_hold():
    assert torch.autograd.gradgradcheck(Convolution.apply, randoms((2, 2, 5, 4), (3, 2, 3, 3)), fast_mode=True)


def test_each_task_may_have_its_own_kernels():
    x, kernels = randoms((3, 2, 4, 6, 6), (3, 5, 4, 3, 3))
    expected = torch.stack([F.conv2d(*task, padding=1) for task in zip(x, kernels, strict=True)])
    torch.testing.assert_close(torch.vmap(Convolution.apply)(x, kernels), expected)


def test_a_layer_takes_the_algorithm_only_for_large_batches_in_true_float32(monkeypatch):
    layer, x = Conv3x3(64, 80), torch.randn(64, 64, 12, 12)

    def takes_it(y):
        return isinstance(y.grad_fn, Convolution._backward_cls)

    assert takes_it(layer(x)) and not takes_it(layer(x[:1]))
    with torch.autocast("cpu"):
        assert not takes_it(layer(x))
    monkeypatch.setattr(type(torch.backends.mkldnn), "matmul", SimpleNamespace(fp32_precision="bf16"), raising=False)
    assert not takes_it(layer(x))


@pytest.mark.parametrize("shape", [(1, 8, 1, 1), (16, 8, 4, 4), (11, 8, 3, 2), (6, 8, 5, 10)])
def test_a_wide_layer_trains_on_interleaved_maps_on_intels_matrix_units(monkeypatch, shape):
    layer, (x, weighing) = Conv3x3(8, 640), randoms(shape, (shape[0], 640, *shape[2:]), dtype=torch.bfloat16)
    results = []
    for has_amx in (False, True):
        monkeypatch.setattr(convolution, "_HAS_AMX", has_amx)
        with torch.autocast("cpu"):
            y = layer(x)
        assert y.grad_fn.name().startswith("Convolution") != has_amx
        results.append((y, *torch.autograd.grad(y.mul_(2), (x, layer.weight), weighing)))
    assert y.is_contiguous(memory_format=torch.channels_last)
    for torchs, ours in zip(*results, strict=True):
        assert (ours - torchs).norm() < 1e-2 * torchs.norm()


def test_a_layer_takes_what_torchs_own_takes():
    layer, x = Conv3x3(64, 80).eval(), torch.randn(48, 64, 4, 4, requires_grad=True)
    plain, close = torch.nn.Conv2d(64, 80, 3, padding=1, bias=False), partial(assert_close, atol=1e-3, rtol=1e-3)
    plain.weight, norm = layer.weight, torch.nn.BatchNorm2d(80).eval()
    norm.running_mean += 1
    for use in (
        lambda conv: conv(x).relu_(),
        lambda conv: torch.func.jvp(conv, (x,), (x,)),
        lambda conv: torch.autograd.functional.jacobian(lambda x: conv(x)[0, :2, 0, 0], x, vectorize=True),
        lambda conv: torch.nn.utils.fuse_conv_bn_eval(conv.eval(), norm)(x),
        lambda conv: torch.fx.symbolic_trace(torch.nn.Sequential(conv))(x),
    ):
        close(use(layer), use(plain))


@pytest.mark.parametrize("change", [{"stride": (2, 2)}, {"dilation": (2, 2)}, {"padding_mode": "reflect"}])
def test_a_changed_layer_keeps_its_change_in_a_large_batch(change):
    layer, x = Conv3x3(64, 80), torch.randn(64, 64, 12, 12)
    vars(layer).update(change)
    assert_close(layer(x)[:1], layer(x[:1]), atol=1e-4, rtol=1e-4)
