"""Which device and dtype to use, found without importing torch."""

import ctypes
import os
import platform
import re
import sys
from functools import cache
from typing import NamedTuple

from egoqa.errors import EgoqaError

GPU_ROWS = 64  # the replies that are decoded at once, unless --batch-size says otherwise
CPU_ROWS = 16  # reading one prompt takes seconds there, and a reply is only saved when it ends

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # the driver's numbers for these attributes
_FIRST_WITH_BFLOAT16 = (8, 0)  # Ampere
_FIRST_WITH_FLOAT8 = (8, 9)  # Ada


class Card(NamedTuple):
    memory: int  # bytes
    capability: tuple[int, int]


def check_device(device: str | None) -> None:
    if device is not None and not re.fullmatch(r"cpu|mps|cuda(:\d+)?", device):
        raise EgoqaError(f"--device must be cuda, cuda:N, mps or cpu, not {device!r}")


def default_dtype(device: str | None) -> str:
    if device == "cpu" or (device is None and not has_gpu()):
        return "float32"
    return "bfloat16" if all(card.capability >= _FIRST_WITH_BFLOAT16 for card in cards(device)) else "float16"


def has_float8() -> bool:
    return any(card.capability >= _FIRST_WITH_FLOAT8 for card in cards("cuda:0"))  # transformers asks only the first


def has_gpu() -> bool:
    if platform.system() == "Darwin":
        return platform.machine() == "arm64"
    return bool(cards(None)) or (_driver() is None and os.path.exists("/dev/kfd"))  # ROCm


def cards(device: str | None) -> list[Card]:
    """The NVIDIA cards that `--device` stands for. The driver, unlike a look at /dev, honours CUDA_VISIBLE_DEVICES."""
    kind, _, chosen = (device or "cuda").partition(":")
    count = ctypes.c_int()
    if kind != "cuda" or not (driver := _driver()) or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for index in range(count.value):
        handle, major, minor, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
        driver.cuDeviceGet(ctypes.byref(handle), index)
        driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, handle)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, handle)
        driver.cuDeviceTotalMem_v2(ctypes.byref(memory), handle)
        found.append(Card(memory.value, (major.value, minor.value)))
    return found[int(chosen) : int(chosen) + 1] if chosen else found


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
