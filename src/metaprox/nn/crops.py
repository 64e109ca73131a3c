"""Cutting a window from each image of a batch, and resizing it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def resized_crops(images: Tensor, sides: Tensor, places: Tensor, size: Sequence[int]) -> Tensor:
    """Windows whose width and height are the shares `sides` (batch, 2) of the image's, resized to `size`.

    `places` (batch, 2) runs from -1, against the left or top edge, to 1, against the other.
    """
    with torch.autocast(images.device.type, enabled=False):  # half precision cannot address a pixel
        maps = torch.cat([sides.diag_embed(), ((1 - sides) * places)[..., None]], dim=2)
        grid = F.affine_grid(maps, [*images.shape[:2], *size], align_corners=False)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def random_crops(images: Tensor, least_area: float, size: Sequence[int]) -> Tensor:
    """Windows of `least_area` to all of the image, anywhere in it, with an aspect from 3:4 to 4:3."""
    draws = torch.rand(len(images), 4, device=images.device, dtype=images.dtype)
    side = (least_area + (1 - least_area) * draws[:, :1]).sqrt()
    stretch = (4 / 3) ** (draws[:, 1:2] - 0.5)
    sides = torch.cat([side * stretch, side / stretch], dim=1).clamp(max=1)
    # Sampling the average window at under half its resolution would skip pixels.
    if (factor := int(min(images.shape[2:]) * ((1 + least_area) / 2) ** 0.5 / max(size))) > 1:
        images = F.avg_pool2d(images, factor)
    return resized_crops(images, sides, 2 * draws[:, 2:] - 1, size)
