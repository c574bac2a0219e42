"""Which device trains. It is chosen inside the process that trains, which alone knows its GPU."""

from contextvars import ContextVar
from functools import cache

import torch

# Only a job that was given a GPU may use one.
use_gpu = ContextVar("use_gpu", default=False)


@cache
def gpu_fault() -> str | None:
    """Why torch cannot train on a GPU here; None if it can."""
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    if not torch.cuda.is_available():
        return "torch finds no GPU, or no driver for it"
    try:
        # A card that this build has no kernels for fails only when it is first used.
        (torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")).sum().item()
    except RuntimeError as error:
        return f"torch cannot compute on the GPU: {str(error).splitlines()[0]}"
    return None


def best_device() -> torch.device:
    return torch.device("cuda" if use_gpu.get() and gpu_fault() is None else "cpu")


def device_name() -> str:
    return torch.cuda.get_device_name() if best_device().type == "cuda" else "cpu"
