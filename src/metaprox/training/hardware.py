"""Settings that follow from the machine and the size of the inputs."""

import ctypes
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch

from metaprox.episode import TaskSpec


def is_small(spec: TaskSpec) -> bool:
    """Whether a step is so short that overheads, not arithmetic, decide its time."""
    return len(spec.input_shape) == 1


def choose_accelerator(spec: TaskSpec, devices: object = 1) -> str:
    """A list of devices can only mean GPUs."""
    return "cuda" if (isinstance(devices, list) or not is_small(spec)) and torch.cuda.is_available() else "cpu"


def choose_precision(spec: TaskSpec, accelerator: object) -> str:
    """bfloat16 for image classification where the hardware has it natively; emulated, it is slower than float32."""
    if accelerator == "cpu":
        native = torch.cpu._is_avx512_bf16_supported()
    else:
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if native and spec.kind == "classification" and not is_small(spec) else "32-true"


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Without autocast, and without the TF32 that cuDNN uses for float32 convolutions by default."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def compiling_pays(device: torch.device, steps: int) -> bool:
    """It takes about a minute, needs Triton and a C compiler, and slows a CPU down."""
    return device.type == "cuda" and steps >= 10_000 and bool(find_spec("triton") and shutil.which("gcc"))


def tune_process(spec: TaskSpec) -> None:
    if is_small(spec) and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    # Lightning sets this so that ranks can fork, which ours never do. It makes each optimiser step look for the driver.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    if platform.libc_ver()[0] == "glibc":
        # glibc hands each freed activation back to the system, and faulting it in again costs as much as the maths.
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)


def describe(device: torch.device, ranks: int = 1) -> str:
    if device.type == "cuda":
        return f"{ranks} × {torch.cuda.get_device_name(device)}"
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    name = models[0].partition(":")[2].strip() if models else platform.processor()
    return f"{name}, {ranks * torch.get_num_threads()} thread(s)"
