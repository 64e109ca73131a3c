"""Running a frozen network quickly on a CPU."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from metaprox.nn.hubs import quiet

# Torch's own products leave AVX-512 unused on AMD's CPUs. Without it, they are quicker than oneDNN's.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively, and the user allows it. Emulated, it is slower than float32."""
    wanted = os.environ.get("METAPROX_BFLOAT16") != "0"
    native = _ONEDNN and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return bool(wanted and native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def fuse_attention(network: nn.Module) -> None:
    """In float32, torch's fused attention takes half the time of transformers' own. In bfloat16 it takes more."""
    if getattr(network, "_supports_sdpa", False):
        import transformers

        with quiet(transformers.logging):
            network.set_attn_implementation("sdpa")  # type: ignore[operator]


class _PackedLinears(TorchFunctionMode):
    """Linear layers through oneDNN, on weights that it lays out once."""

    def __init__(self, packed: dict[Tensor, Tensor], dtype: torch.dtype) -> None:
        self.packed, self.dtype = packed, dtype

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not nn.functional.linear or kwargs or len(args) != 3 or not isinstance(args[1], nn.Parameter):
            return function(*args, **kwargs or {})
        x, weight, bias = args
        if weight not in self.packed:
            self.packed[weight] = torch.ops.mkldnn._reorder_linear_weight(weight.to(self.dtype).contiguous())
        x = x.to(self.dtype).contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, self.packed[weight], bias, "none", [], "")


@contextmanager
def quickly(packed: dict[Tensor, Tensor], bfloat16: bool) -> Iterator[None]:
    """For this thread's calls of a network whose weights stay as they are. `packed` keeps them between calls."""
    if not _ONEDNN:
        yield
        return
    with (
        torch.autocast("cpu", torch.bfloat16, enabled=bfloat16),
        _PackedLinears(packed, torch.bfloat16 if bfloat16 else torch.float32),
    ):
        yield


def in_true_float32(x: Tensor) -> bool:
    """Whether matrix products with `x` run on a CPU with all of float32's digits, which users can trade for speed."""
    products = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    return (
        x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu") and products in ("none", "ieee")
    )
