"""Getting the most out of the device at hand."""

import ctypes
import platform
from typing import Literal

import torch

Precision = Literal["fp32", "bf16", "fp16"]
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def local_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    return torch.autocast(device.type, _DTYPES[precision], enabled=precision != "fp32")


def narrowed(features: torch.Tensor) -> torch.Tensor:
    """In the precision in which the next layer will read them anyway, so that they take less room."""
    kind = features.device.type
    return features.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else features


def tune_process(device: torch.device) -> None:
    """For processes that are ours: settings that pay when every step has the same shapes."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # glibc hands large blocks back to the kernel, and each step would fault all its activations in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
