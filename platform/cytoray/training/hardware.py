"""Getting the most out of the device at hand."""

import contextlib
import ctypes
import platform
import threading
from collections.abc import Iterator
from typing import Literal

import torch

Precision = Literal["fp32", "bf16", "fp16"]
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_USUAL = {_M_MMAP_MAX: 2**16, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}  # Where glibc settles by itself.
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_users: list[bool] = []
_turn = threading.RLock()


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


def tune_process() -> None:
    """Settings that pay when every step has the same shapes. They stay, so the process must be ours."""
    with _turn:
        _users.append(torch.backends.cudnn.benchmark)
        torch.backends.cudnn.benchmark = True
        # glibc hands large blocks back to the kernel, and each step would fault all its activations in again.
        _allocate({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1})


@contextlib.contextmanager
def tuned() -> Iterator[None]:
    """The same for a while. A caller's process then gets its settings and its memory back."""
    tune_process()
    try:
        yield
    finally:
        with _turn:
            torch.backends.cudnn.benchmark = _users.pop()
            if not _users:
                _allocate(_USUAL, trim=True)


def _allocate(settings: dict[int, int], trim: bool = False) -> None:
    if _GLIBC:
        for setting in settings.items():
            _GLIBC.mallopt(*setting)
        if trim:
            _GLIBC.malloc_trim(0)
