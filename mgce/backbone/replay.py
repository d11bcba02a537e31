"""A function of fixed shapes, replayed as a CUDA graph: one launch in place of hundreds."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

WARM_UP = 3  # plain calls before the capture, in which the libraries set themselves up


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded. One other serves all graphs, since cuBLAS keeps memory for each."""
    return torch.cuda.Stream(device)


class Replay:
    """Call it again and again with one function. Each call runs it exactly once, and overwrites the last result.

    The captured call's arguments become the graph's inputs, and later arguments are copied into them. One
    that is the same tensor every time, as a bank on the device is, is not copied.
    """

    def __init__(self) -> None:
        self.calls = 0

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        self.calls += 1
        with torch.cuda.device(inputs[0].device):
            if self.calls <= WARM_UP:
                return self._warm_up(function, inputs)
            if self.calls == WARM_UP + 1:
                self._capture(function, inputs)
            for static, given in zip(self.inputs, inputs, strict=True):
                if static is not given:
                    static.copy_(given)
            self.graph.replay()
            return self.output

    def _warm_up(self, function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> Tensor:
        torch.cuda.synchronize()
        with torch.cuda.stream(_side_stream(inputs[0].device)):
            output = function(*inputs)
        torch.cuda.synchronize()
        return output

    def _capture(self, function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> None:
        """Records the kernels, and runs none."""
        self.inputs, self.graph = inputs, torch.cuda.CUDAGraph()
        # thread_local: the threads that read the bank go on meanwhile.
        with torch.cuda.graph(self.graph, stream=_side_stream(inputs[0].device), capture_error_mode="thread_local"):
            self.output = function(*inputs)
