"""What the machine offers a learner: precision, a GPU and threads."""

import torch
from threadpoolctl import threadpool_limits

from servoloop.core.errors import InputError


def bf16_pays(width: int) -> bool:
    """Only with bf16 in the hardware, and layers wide enough that their products outweigh the casts."""
    if not hasattr(torch.cpu, "get_capabilities"):  # An older torch has no public way to tell.
        return False
    features = torch.cpu.get_capabilities()
    return width >= 256 and bool(features.get("amx_bf16") or features.get("avx512_bf16"))


def require_device(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        cause = "it finds no GPU" if torch.version.cuda else "this build of it has no CUDA"
        raise InputError(f'torch cannot use the device "cuda": {cause}. Use "cpu".')


def limit_threads(threads: int) -> None:
    threadpool_limits(threads)
    torch.set_num_threads(threads)
