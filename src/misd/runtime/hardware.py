"""Choose the device and the number format that this machine runs fastest."""

import platform
from pathlib import Path
from typing import Literal

Precision = Literal["auto", "fp32", "bf16", "fp16", "int16"]


def best_device() -> str:
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _cpu_info(field: str) -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.split(":", 1)[1].strip() for line in lines if line.startswith(field)), "")


def cpu_has_bf16() -> bool:
    """Without these instructions PyTorch emulates bf16, which is slower than fp32."""
    flags = {*_cpu_info("flags").split(), *_cpu_info("Features").split()}
    return bool(flags & {"avx512_bf16", "amx_bf16", "bf16"})


def best_precision(device: str) -> Precision:
    if device != "cpu":
        return "fp16"
    return "bf16" if cpu_has_bf16() else "fp32"


def describe(device: str) -> str:
    if device == "cuda":
        import torch

        return torch.cuda.get_device_name()
    return f"{_cpu_info('model name') or platform.machine()} ({device})"
