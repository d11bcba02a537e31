"""Sparing a card's memory: products in 16 bits, what fits, and giving it all back after a run."""

import gc
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

BANK_SHARE = 0.7  # of a card's free memory. The rest is for the trunk and the steps


class _OutOfMemory(torch.OutOfMemoryError, MemoryError):
    pass


def fits(n_bytes: int, device: str) -> bool:
    """Whether a bank of this size may lie on the card."""
    torch.cuda.empty_cache()  # the driver counts the blocks that torch keeps for later as used
    return n_bytes < BANK_SHARE * torch.cuda.mem_get_info(device)[0]


@contextmanager
def tidy_memory() -> Iterator[None]:
    """Decorates a run. Afterwards the card is free for the next one, even while a notebook keeps the error.

    A `with` inside the run would not do: the variables of a function cannot be cleared until it has ended.
    """
    try:
        yield
    except BaseException as error:
        if torch.cuda.is_initialized():
            traceback.clear_frames(error.__traceback__)  # their variables hold the bank
        if isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error):
            raise _OutOfMemory(
                "the GPU ran out of memory: close what else uses it; lower --batch-size, --views or --image-size; "
                "or take --backbone dinov2-small or --device cpu"
            ) from error
        raise
    finally:
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()


def mixed_precision(device: str, precision: str) -> torch.autocast:
    """Matrix products in `precision`. No cache of cast weights: a CUDA graph would replay stale ones."""
    dtype = torch.float16 if precision == "float16" else torch.bfloat16
    return torch.autocast(torch.device(device).type, dtype, precision != "float32", False)


def loss_scaler(device: str, precision: str) -> torch.GradScaler:
    """Keeps float16's gradients from vanishing, and does nothing in another precision.

    Beside a fused optimiser it never waits for the host, so a CUDA graph can hold it. It skips a step that
    overflows, and starts low, since a short run has none to spare.
    """
    return torch.GradScaler(torch.device(device).type, init_scale=1024.0, enabled=precision == "float16")
