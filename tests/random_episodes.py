"""Small seeded episodes, and plain per-task loops to check the baselines against."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from metaprox.episode import Episode, TaskSpec
from metaprox.nn.backbones import MLP, Conv4

CURVES = TaskSpec("regression", (3,))
PICTURES = TaskSpec("classification", (1, 16, 16), outputs=3)


def random_episode(spec, tasks=3, support=6, queries=4, dtype=torch.float64):
    generator = torch.Generator().manual_seed(1)

    def points(count):
        x = torch.randn(tasks, count, *spec.input_shape, generator=generator, dtype=dtype)
        if spec.kind == "regression":
            return x, torch.randn(tasks, count, generator=generator, dtype=dtype)
        return x, (torch.arange(count) % spec.outputs).repeat(tasks, 1)

    return Episode(*points(support), *points(queries), spec.outputs)


def build(method, spec, backbone=None, **options):
    """A float64 method on a small backbone that suits `spec`."""
    torch.manual_seed(0)
    backbone = copy.deepcopy(backbone) or (MLP if len(spec.input_shape) == 1 else Conv4)(spec.input_shape, width=8)
    return method(backbone, spec, **options).double()


def plain_network(method):
    return copy.deepcopy(nn.Sequential(method.backbone, method.output))


def plain_loss(predictions, labels):
    if labels.is_floating_point():
        return F.mse_loss(predictions.squeeze(-1), labels)
    return F.cross_entropy(predictions, labels)


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def flat_gradient(loss, module):
    return flat(torch.autograd.grad(loss, list(module.parameters())))
