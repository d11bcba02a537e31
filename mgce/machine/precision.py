"""Matrix products in 16 bits."""

import torch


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
