"""3 × 3 convolutions by Winograd's algorithm (Lavin and Gray, 2016), which torch's CPU kernels lack.

Tiles and kernels are taken as polynomials and evaluated at a few points. There a convolution is one matrix product for
each point, with up to five times fewer multiplications.
"""

import math
from collections.abc import Iterator
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from metaprox.nn.quick import in_true_float32

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # with any more, float32 loses too many digits
_TILES_AT_ONCE = 384  # enough for full-speed products, and few enough to stay in the CPU's cache
_FEWEST_TILES = 48  # under this, evaluating the kernels costs more than the algorithm saves
_FEWEST_CHANNELS = 64  # under this, evaluating the tiles does
_SMALLEST_NARROW_MAP = 24  # a layer with only that many channels loses time on smaller maps


def pays(x: Tensor, kernels: Tensor) -> bool:
    if min(kernels.shape[:2]) < _FEWEST_CHANNELS:
        return False
    if len(kernels) == _FEWEST_CHANNELS and min(x.shape[2:]) < _SMALLEST_NARROW_MAP:
        return False
    # The algorithm magnifies rounding errors, which nothing coarser than true float32 can afford.
    return in_true_float32(x) and len(x) * _Tiling(x).count >= _FEWEST_TILES


def convolve(x: Tensor, kernels: Tensor, weighing: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The convolution y, and the kernels' gradient of <`weighing`, y>, which is empty without a `weighing`."""
    tiling, (outputs, inputs) = _Tiling(x), kernels.shape[:2]
    for_kernels, for_outputs, for_inputs = _transforms(tiling.side, x.dtype)
    spectra = (for_kernels @ kernels.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, outputs, inputs)
    grad, (height, width) = x.new_empty(0) if weighing is None else x.new_zeros(spectra.shape), x.shape[2:]
    channels_last = height * width * outputs, 1, width * outputs, outputs
    y = x.new_empty_strided((len(x), outputs, height, width), channels_last)
    for images in tiling.chunks(len(x)):
        tiles = _both_axes(for_inputs, tiling.cut(x[images], margin=1))
        tiling.join(_both_axes(for_outputs.T, tiles @ spectra.mT), y[images])
        if weighing is not None:
            grad.baddbmm_(_both_axes(for_outputs, tiling.cut(weighing[images], margin=0)).mT, tiles)
    if weighing is not None:
        grad = (for_kernels.T @ grad.view(len(grad), -1)).view(3, 3, outputs, inputs).permute(2, 3, 0, 1)
    return y, grad


def _both_axes(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Applies an (m, n) matrix down and across tiles (n × n, count, channels)."""
    m, n = matrix.shape
    down = (matrix @ tiles.view(n, -1)).view(m, n, -1)
    return torch.bmm(matrix.expand(m, m, n), down).view(m * m, *tiles.shape[1:])


@cache
def _transforms(side: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """For kernels (along both axes at once), for tiles of outputs, and for tiles of inputs."""
    points = torch.tensor(_POINTS[: side + 1], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        at_infinity = torch.eye(terms, dtype=points.dtype)[-1:]
        return torch.cat([points[:, None] ** torch.arange(terms), at_infinity])

    kernels, outputs, inputs = evaluation(3), evaluation(side), evaluation(side + 2).inverse().T
    return torch.kron(kernels, kernels).to(dtype), outputs.to(dtype), inputs.to(dtype)


class _Tiling:
    """The square tiles that cover a batch's maps with the fewest multiplications."""

    def __init__(self, x: Tensor) -> None:
        self.size = x.shape[2:]
        self.side = min(range(2, len(_POINTS)), key=lambda side: math.prod(self._grid(side)) * (side + 2) ** 2)
        self.grid = self._grid(self.side)
        self.count = math.prod(self.grid)

    def _grid(self, side: int) -> list[int]:
        return [math.ceil(length / side) for length in self.size]

    def chunks(self, images: int) -> Iterator[slice]:
        step = math.ceil(_TILES_AT_ONCE / self.count)
        return (slice(start, start + step) for start in range(0, images, step))

    def cut(self, maps: Tensor, margin: int) -> Tensor:
        """(images, channels, h, w) to (pixels of a tile with its margin, tiles, channels)."""
        below, right = (tiles * self.side - length + margin for tiles, length in zip(self.grid, self.size, strict=True))
        maps, span = maps.permute(0, 2, 3, 1), self.side + 2 * margin
        if below or right:
            maps = F.pad(maps, (0, 0, margin, right, margin, below))
        tiles = maps.unfold(1, span, self.side).unfold(2, span, self.side).permute(4, 5, 0, 1, 2, 3)
        return tiles.contiguous().view(span * span, -1, maps.shape[3])

    def join(self, tiles: Tensor, out: Tensor) -> None:
        """Undoes `cut` without a margin."""
        tiles = tiles.view(self.side, self.side, len(out), *self.grid, -1).permute(2, 3, 0, 4, 1, 5)
        out = out.permute(0, 2, 3, 1)
        if out.numel() == tiles.numel():
            out.view(tiles.shape).copy_(tiles)
        else:
            whole = tiles.reshape(len(out), *(count * self.side for count in self.grid), -1)
            out.copy_(whole[:, : self.size[0], : self.size[1]])
