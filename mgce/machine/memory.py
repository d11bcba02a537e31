"""A card's memory: how much is free, giving it back after a run, and saying what to do when it runs out."""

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
