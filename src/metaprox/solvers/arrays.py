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


def suits_host(kernel: Tensor, outputs: int) -> bool:
    """Whether NumPy should solve the problem: always on a CPU, and when it is too small to keep a GPU busy."""
    return kernel.is_cpu or kernel.numel() * outputs <= _SMALL_WORK


def to_float64(tensor: Tensor, on_host: bool) -> Array:
    """The values in float64, which autocast leaves alone. May share memory with `tensor`."""
    if not on_host:
        return tensor.detach().double()
    if tensor.dtype is torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy(force=True).astype(np.float64, copy=False)


def to_tensor(array: Array, dtype: torch.dtype, device: torch.device) -> Tensor:
    tensor = array if isinstance(array, Tensor) else torch.from_numpy(np.asarray(array))
    return tensor.to(device, dtype, copy=True)


def identity(size: int, like: Array) -> Array:
    return namespace(like).eye(size, dtype=like.dtype, device=like.device)


def row_dot(left: Array, right: Array) -> Array:
    """Inner products along the last dimension, which is kept with size 1."""
    if isinstance(left, np.ndarray):
        return np.vecdot(left, right)[..., None]
    return (left * right).sum(-1, keepdim=True)


def inner(left: Array, right: Array) -> Array:
    """One inner product per task: two of (tasks, a, b) -> (tasks, 1, 1)."""
    shape = len(left), 1, -1
    return row_dot(left.reshape(shape), right.reshape(shape))
