"""DropBlock (Ghiasi et al., 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class DropBlock(nn.Module):
    """Zeroes `size`×`size` squares of each channel. The share dropped climbs linearly to `rate` over `ramp_steps`."""

    steps: Tensor

    def __init__(self, rate: float, size: int, ramp_steps: int) -> None:
        super().__init__()
        self.rate, self.size, self.ramp_steps = rate, size, ramp_steps
        self.register_buffer("steps", torch.zeros(()))  # a buffer, so that a resumed run carries on the ramp

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        self.steps += 1
        batch, channels, height, width = x.shape
        size = min(self.size, height, width)
        rows, columns = height - size + 1, width - size + 1
        rate = self.rate * (self.steps / self.ramp_steps).clamp(max=1)
        chance = rate * height * width / (size * size * rows * columns)
        corners = torch.rand(batch, rows, columns, channels, device=x.device).permute(0, 3, 1, 2) < chance
        kept = 1 - F.max_pool2d(F.pad(corners.to(x.dtype), [size - 1] * 4), size, stride=1)
        return x * (kept / kept.mean(dtype=torch.float32).clamp(min=1e-6))
