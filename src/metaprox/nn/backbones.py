"""Networks that map a batch of inputs to (batch, features). Each takes the shape of one input first."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from metaprox.errors import MetaProxError
from metaprox.nn import stem
from metaprox.nn.convolution import Conv3x3
from metaprox.nn.dropblock import DropBlock
from metaprox.nn.moments import WithEarlierMoments, WithMoments


def count_features(backbone: nn.Module, input_shape: tuple[int, ...]) -> int:
    was_training = backbone.training
    with torch.no_grad():
        embedding = backbone.eval()(torch.zeros(1, *input_shape))
    backbone.train(was_training)
    if embedding.ndim != 2:
        raise MetaProxError(f"A backbone must return (batch, features), and this one gives {tuple(embedding.shape)}.")
    return embedding.shape[1]


class Identity(nn.Flatten):
    """The inputs themselves."""

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__()


class MLP(nn.Sequential):
    """`depth` layers of `width` units with ReLU between them, and after the last if `final_relu`.

    `activation` puts a smooth function in ReLU's place.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        width: int = 40,
        depth: int = 2,
        final_relu: bool = False,
        activation: Literal["silu", "gelu", "tanh"] | None = None,
    ) -> None:
        unit = {None: nn.ReLU, "silu": nn.SiLU, "gelu": nn.GELU, "tanh": nn.Tanh}[activation]
        layers: list[nn.Module] = [nn.Flatten()] if len(input_shape) > 1 else []
        for inputs in [math.prod(input_shape)] + [width] * (depth - 1):
            layers += [nn.Linear(inputs, width), unit()]
        super().__init__(*(layers if final_relu else layers[:-1]))


class _ConvNet(nn.Sequential):
    """Runs channels-last, the layout that CPU and GPU convolutions are fastest in."""

    def __init__(self, input_shape: tuple[int, ...], smallest: int, *layers: nn.Module) -> None:
        if len(input_shape) != 3 or min(input_shape[1:]) < smallest:
            raise MetaProxError(
                f"{type(self).__name__} needs images of at least {smallest} pixels a side, "
                f"and the inputs have shape {input_shape}. Choose another --model.backbone."
            )
        super().__init__(*layers, nn.Flatten())
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.contiguous(memory_format=torch.channels_last))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):  # torch would build it by this class's own constructor
            return nn.Sequential(*self)[index]
        return super().__getitem__(index)


def _conv_norm(inputs: int, outputs: int, size: int = 3) -> list[nn.Module]:
    # Batch norm cancels a convolution's bias.
    convolution = Conv3x3(inputs, outputs) if size == 3 else nn.Conv2d(inputs, outputs, 1, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def _pooling(side: int | None) -> list[nn.Module]:
    return [] if side is None else [nn.AdaptiveAvgPool2d(side)]


class _EvenPixels(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images[..., ::2, ::2].contiguous(memory_format=torch.channels_last)


class Conv3(_ConvNet):
    """Three convolutions with stride 2 and dilation 2 (Patacchiola et al., 2020): 2,916 features at 100 pixels.

    Such a layer reads only its input's even pixels. Computing no others gives the same for a quarter of the work.
    `dropout` is the share of the features that training drops.
    """

    def __init__(self, input_shape: tuple[int, ...], width: int = 36, dropout: float | None = None) -> None:
        if dropout is not None and not 0 <= dropout < 1:
            raise MetaProxError(f"--model.backbone.dropout is a share from 0 to below 1, not {dropout}.")
        layers: list[nn.Module] = [_EvenPixels()]
        for inputs, stride in ((input_shape[0], 2), (width, 2), (width, 1)):
            layers += [nn.Conv2d(inputs, width, 3, stride), nn.ReLU()]
        super().__init__(input_shape, 29, *layers, *([nn.Dropout(dropout)] if dropout else []))


class Conv4(_ConvNet):
    """Four blocks of convolution, batch norm, ReLU and max-pool (Vinyals et al., 2016): 1,600 features at 84 pixels.

    `pool` averages the last feature map down to that many cells a side. Without `final_relu`, features keep their sign.
    With `moments`, the last max-pool has stride 1, and the map's second moments follow as that share of the embedding.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        width: int = 64,
        pool: int | None = None,
        final_relu: bool = True,
        moments: float | None = None,
    ) -> None:
        layers: list[nn.Module] = []
        for inputs, stride in ((input_shape[0], 2), (width, 2), (width, 2), (width, 2 if moments is None else 1)):
            # ReLU commutes with max-pooling, and after it has a quarter of the work.
            layers += [*_conv_norm(inputs, width), nn.MaxPool2d(2, stride), nn.ReLU()]
        if moments is None:
            pooling = _pooling(pool)
        else:
            cells = pool or tuple(side // 16 for side in input_shape[1:])  # as many as stride 2 gives
            pooling = [WithMoments(width, moments, nn.AdaptiveAvgPool2d(cells))]
        super().__init__(input_shape, 16, *(layers if final_relu else layers[:-1]), *pooling)

    def forward(self, images: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        if not stem.pays(images, *layers[:3]):
            return super().forward(images)
        maps = stem.forward(images.contiguous(memory_format=torch.channels_last), *layers[:3])
        for layer in layers[3:]:
            maps = layer(maps)
        return maps


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int = 2) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_conv_norm(inputs, width),
            nn.LeakyReLU(0.1, inplace=True),
            *_conv_norm(width, width),
            nn.LeakyReLU(0.1, inplace=True),
            *_conv_norm(width, width),
        )
        self.shortcut = nn.Sequential(*_conv_norm(inputs, width, size=1))
        self.finish = nn.Sequential(nn.MaxPool2d(2, stride), nn.LeakyReLU(0.1))

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.body(x) + self.shortcut(x))


class ResNet12(_ConvNet):
    """The ResNet-12 of Lee et al. (2019): 16,000 features at 84 pixels, or 640 with `pool=1`.

    Blocks 1 and 2 end in dropout, and blocks 3 and 4 in DropBlock, whose rate climbs to `drop_rate` over `drop_steps`.
    With `moments`, the last max-pool has stride 1, and covariances from block 3 follow as that share of the embedding.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        pool: int | None = None,
        drop_rate: float = 0.1,
        drop_steps: int = 40_000,
        moments: float | None = None,
    ) -> None:
        if moments is not None and pool != 1:
            raise MetaProxError("ResNet-12's moments need --model.backbone.pool=1. Set that, or moments to null.")
        widths = (input_shape[0], 64, 160, 320, 640)
        layers: list[nn.Module] = []
        for block in range(4):
            drop = nn.Dropout(drop_rate) if block < 2 else DropBlock(drop_rate, size=5, ramp_steps=drop_steps)
            stride = 1 if block == 3 and moments is not None else 2
            layers += [_ResidualBlock(widths[block], widths[block + 1], stride), drop]
        pooling = _pooling(pool) if moments is None else [WithEarlierMoments(96, moments)]  # more channels gain nothing
        super().__init__(input_shape, 16, *layers, *pooling)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="leaky_relu")

    def forward(self, images: Tensor) -> Tensor:
        maps, inputs = images.contiguous(memory_format=torch.channels_last), images
        for layer in self:
            if isinstance(layer, _ResidualBlock):
                inputs = maps
            maps = layer(maps, inputs) if isinstance(layer, WithEarlierMoments) else layer(maps)
        return maps


def for_pretraining(options: dict[str, Any]) -> dict[str, Any]:
    """A backbone's options without the second moments: whole-class training on them loses accuracy."""
    return options | {"moments": None} if options.get("moments") else options
