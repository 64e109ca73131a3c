"""Lets an iteration be written once for NumPy and torch. A NumPy call costs a fraction of a torch call."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # a NumPy array or a tensor

# Multiplications in one kernel product. Below this, the cost of a call outweighs that of its arithmetic.
_SMALL_WORK = 4_000_000


def namespace(array: Array) -> Any:
    """The module whose functions take `array`."""
    return np if isinstance(array, np.ndarray) else torch


def is_small(kernel: Tensor, outputs: int) -> bool:
    """Whether the problem is best solved by NumPy, on the host."""
    return kernel.numel() * outputs <= _SMALL_WORK


def to_float64(tensor: Tensor, on_host: bool) -> Array:
    """The values in float64, which autocast leaves alone. May share memory with `tensor`."""
    if not on_host:
        return tensor.detach().double()
    if tensor.dtype is torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy(force=True).astype(np.float64, copy=False)


def to_tensor(array: Array, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.as_tensor(array).to(device, dtype, copy=True)


def identity(size: int, like: Array) -> Array:
    return namespace(like).eye(size, dtype=like.dtype, device=like.device)


def inner(left: Array, right: Array) -> Array:
    """One inner product per task: two of (tasks, a, b) -> (tasks, 1, 1)."""
    tasks = len(left)
    if isinstance(left, np.ndarray):
        return left.reshape(tasks, 1, -1) @ right.reshape(tasks, -1, 1)
    return (left * right).reshape(tasks, 1, -1).sum(-1, keepdim=True)
