"""The 3 × 3 convolution of Conv4 and ResNet-12, which leaves torch's CPU kernels where they are slow."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight
from torch.overrides import has_torch_function

from metaprox.nn import winograd

_HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))


class Conv3x3(nn.Conv2d):
    """Keeps the map's size, and has no bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    @property
    def is_plain(self) -> bool:
        """Whether it is as it was built. Folding a batch norm in adds a bias, and users may change the rest."""
        keeps_size = self.stride == self.padding == self.dilation == (1, 1)
        return keeps_size and self.bias is None and self.padding_mode == "zeros"

    def forward(self, x: Tensor) -> Tensor:
        if runs_eagerly_on_cpu(x, self.weight) and self.is_plain:
            if winograd.pays(x, self.weight):
                return Convolution.apply(x, self.weight)
            if _weaving_pays(x, self.weight):
                return _woven(x, self.weight.to(x.dtype))
        return super().forward(x)


def runs_eagerly_on_cpu(maps: Tensor, *weights: Tensor) -> bool:
    """Whether these are a batch of maps on a CPU, and nothing records or replaces the functions that are called."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing() or has_torch_function((maps, *weights))
    return not is_traced and maps.is_cpu and maps.ndim == 4


class Convolution(torch.autograd.Function):
    """`conv2d(x, kernels, padding=1)` by Winograd. Torch's own serves `vmap`, and forward and second derivatives."""

    @staticmethod
    def forward(x: Tensor, kernels: Tensor) -> Tensor:
        return winograd.convolve(x, kernels)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, kernels = ctx.saved_tensors
        if torch.is_grad_enabled():
            return F.conv_transpose2d(grad, kernels, padding=1), conv2d_weight(x, kernels.shape, grad, padding=1)
        # The transpose is a convolution too, and <x, its result> is the same function of the kernels as <grad, y>.
        grad_x, grad_kernels = winograd.convolve(grad, kernels.transpose(0, 1).flip(2, 3), x)
        return grad_x, grad_kernels.transpose(0, 1).flip(2, 3)

    @staticmethod
    def jvp(ctx: Any, x_change: Tensor, kernels_change: Tensor) -> Tensor:
        x, kernels = ctx.saved_tensors
        return F.conv2d(x_change, kernels, padding=1) + F.conv2d(x, kernels_change, padding=1)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], x: Tensor, kernels: Tensor) -> tuple[Tensor, int]:
        return torch.vmap(F.conv2d, in_dims)(x, kernels, padding=1), 0


def _weaving_pays(x: Tensor, kernels: Tensor) -> bool:
    """On Intel's matrix units, torch takes several times too long for a wide layer's gradient on a small map."""
    is_slow = len(kernels) >= 512 and max(x.shape[2:]) <= 12 and kernels.requires_grad and torch.is_grad_enabled()
    return _HAS_AMX and x.dtype == torch.bfloat16 and is_slow


def _woven(x: Tensor, kernels: Tensor) -> Tensor:
    """Interleaves the columns of a few maps, whose rows then fill the matrix units. Dilation keeps the maps apart."""
    group = 8 if x.shape[3] <= 4 else 4
    groups = F.pad(x.movedim(1, 3), (0, 0, 0, 0, 0, 0, 0, -len(x) % group)).unflatten(0, (-1, group))
    wide = groups.movedim(1, 3).flatten(2, 3).movedim(3, 1)
    y = F.conv2d(wide, kernels, padding=(1, group), dilation=(1, group)).movedim(1, 3)
    return y.unflatten(2, (-1, group)).movedim(3, 1).flatten(0, 1)[: len(x)].movedim(3, 1)
