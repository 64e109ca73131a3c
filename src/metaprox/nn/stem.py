"""Conv4's first convolution, batch norm and max-pool as one step, for training on a CPU.

The norm's passes over that largest map take a quarter of a training step. The map is linear in the pixels, so its
statistics follow from theirs, and the norm folds into the kernels. Autograd differentiates all of it.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaprox.nn.convolution import Conv3x3, runs_eagerly_on_cpu

_CHUNK = 2**17  # pixels whose maps fit the cache


def pays(images: Tensor, conv: Any, norm: Any, pool: Any) -> bool:
    """Whether the images fill a chunk, and nothing has changed, frozen or hooked the three layers."""
    layers = (conv, norm, pool)
    if tuple(map(type, layers)) != (Conv3x3, nn.BatchNorm2d, nn.MaxPool2d) or not runs_eagerly_on_cpu(images):
        return False
    if not (norm.training and norm.bias is not None and conv.is_plain and conv.weight.element_size() >= 4):
        return False
    is_hooked = any(layer._forward_pre_hooks or layer._forward_hooks or layer._backward_hooks for layer in layers)
    count, channels, height, width = images.shape
    return not is_hooked and channels <= 4 and height % 2 == width % 2 == 0 and count * height * width >= _CHUNK


def forward(images: Tensor, conv: Conv3x3, norm: nn.BatchNorm2d, pool: nn.MaxPool2d) -> Tensor:
    """`pool(norm(conv(images)))`, with the same change to the norm's running statistics."""
    chunks = images.split(max(1, _CHUNK // images[0, 0].numel()))
    mean, variance = _statistics(chunks, conv.weight)
    _track(norm, mean.detach(), variance.detach(), images[:, 0].numel())
    gain = norm.weight * (variance + norm.eps).rsqrt()
    kernels, bias = conv.weight * gain[:, None, None, None], norm.bias - gain * mean
    return torch.cat([pool(F.conv2d(chunk, kernels, bias, padding=1)) for chunk in chunks])


@torch.autocast("cpu", enabled=False)
def _statistics(chunks: tuple[Tensor, ...], kernels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of each channel of the convolution.

    A 4 × 4 patch of pixels holds four 3 × 3 ones, and takes half as long to copy out as they do.
    """
    channels, count, first, second = kernels.shape[1], 0, torch.tensor(0.0), torch.tensor(0.0)
    for chunk in chunks:
        rows = F.pad(chunk.to(kernels.dtype).movedim(1, 3), (0, 0, 1, 1, 1, 1)).flatten(2)
        patches = rows.unfold(1, 4, 2).unfold(2, 4 * channels, 2 * channels).reshape(-1, 16 * channels)
        count += len(patches)
        first, second = first + patches.sum(0).double(), second + (patches.T @ patches).double()
    corners = [F.pad(kernels, (left, 1 - left, top, 1 - top)) for top in (0, 1) for left in (0, 1)]
    placed = torch.stack(corners).movedim(2, 4).flatten(2).double()
    mean = (placed @ first).mean(0) / count
    variance = (placed @ second * placed).sum(2).mean(0) / count - mean.square()
    return mean.to(kernels.dtype), variance.clamp(min=0).to(kernels.dtype)


def _track(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor, count: int) -> None:
    """Shows the norm two points with these statistics. Its own update leaves earlier passes' graphs valid."""
    spread = (variance * (count / (count - 1) / 2)).sqrt()
    norm(torch.stack([mean - spread, mean + spread])[..., None, None])
