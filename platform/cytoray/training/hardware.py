"""Getting the most out of the device at hand."""

import contextlib
import ctypes
import platform
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Literal

import torch

from cytoray.threads import read_ahead

Precision = Literal["fp32", "bf16", "fp16"]
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MOST_LANES = 8  # Each holds a batch's activations, and takes its turns at the interpreter.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
# Where glibc settles by itself.
_USUAL = {_M_MMAP_MAX: 2**16, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26, _M_TOP_PAD: 2**17}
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


def side_by_side[Item, Result](
    infer: Callable[[Item], Result], items: Iterable[Item], device: torch.device
) -> Iterator[Result]:
    """`map` without gradients. On a CPU, cores that each have a batch of their own never wait for one another."""
    threads, items, infer = torch.get_num_threads(), iter(items), torch.no_grad()(infer)
    first = list(islice(items, threads // -(-threads // _MOST_LANES) if device.type == "cpu" else 0))
    if (lanes := len(first)) < 2:
        return map(infer, chain(first, items))
    mixed = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")

    def start_lane() -> None:
        torch.get_num_threads()  # A thread's first use of torch would undo the next line.
        torch.set_num_threads(threads // lanes)
        # That is now also the default of threads which start later, so one that ends at once sets it back.
        (other := threading.Thread(target=torch.set_num_threads, args=[threads])).start()
        other.join()
        if mixed:
            torch.autocast("cpu", mixed).__enter__()

    return read_ahead(infer, chain(first, items), lanes, start_lane)


def tune_process() -> None:
    """Settings that pay when every step has the same shapes. They stay, so the process must be ours."""
    with _turn:
        _users.append(torch.backends.cudnn.benchmark)
        torch.backends.cudnn.benchmark = True
        # glibc hands large blocks back to the kernel, and each step would fault all its activations in again.
        # Threads other than the main one keep their heaps only if the pad is as large as one.
        _allocate({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1, _M_TOP_PAD: 2**26})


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
