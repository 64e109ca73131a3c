"""Each contender runs in a process of its own, so that none inherits another's allocator, threads or peak memory."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _with_peak(work: Callable[..., Any], *args: Any) -> tuple[Any, str]:
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)  # the preloaded Lightning set it, and it would slow a peer
    value = work(*args)
    if torch.cuda.is_initialized() and (on_device := torch.cuda.max_memory_allocated()) > 2**20:
        return value, f"{on_device / 1e9:.1f} GB on the GPU"
    status = Path("/proc/self/status")
    if not status.exists():
        return value, "not measured"
    return value, f"{int(status.read_text().partition('VmHWM:')[2].split()[0]) * 1024 / 1e9:.1f} GB"


def isolated(work: Callable[..., Any], *args: Any) -> tuple[Any, str]:
    """What `work(*args)` returns, and its process's peak memory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torchvision", "pytorch_lightning"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_with_peak, work, *args).result()
