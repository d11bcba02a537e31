"""A CUDA card made of CPU tensors, so that the code for a card is tested where there is none.

A tensor is "on the card" if its storage is in a set. As a real card does, the emulator refuses to mix devices, to
give a tensor on the card to numpy, and to wait for the host while a graph is recorded. A graph keeps the operations
that it recorded, with their tensors, and replays those without any of the Python around them.

It knows nothing of streams, kernels, rounding or speed.
"""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

WAITS_FOR_THE_HOST = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "_linalg_check_errors"}
ON_CARD = WeakSet()  # of storages


class ThreadState(threading.local):
    recording = None  # the graph
    backward_on_card = False
    honest = False  # tensors say where they really are


STATE = ThreadState()


def on_card(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() in ON_CARD


def put_on_card(tensor):
    with torch._C.DisableTorchFunction():
        ON_CARD.add(tensor.untyped_storage())
    return tensor


def tensors_in(structure):
    return [leaf for leaf in tree_leaves(structure) if isinstance(leaf, Tensor)]


def is_cuda(device):
    return str(device).startswith("cuda")


def refuse_while_recording(what):
    if STATE.recording is not None:
        raise RuntimeError(f"{what} while a graph is recorded")


def moved(tensor, to_card):
    if on_card(tensor) == to_card:
        return tensor
    refuse_while_recording("a copy between host and card")
    copy = tensor.clone()
    with torch._C.DisableTorchFunction():
        (ON_CARD.add if to_card else ON_CARD.discard)(copy.untyped_storage())
    return copy


class PythonCalls(TorchFunctionMode):
    """What Python sees: a tensor's device, and the calls that name one."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if STATE.honest:
            return function(*args, **kwargs)
        if name == "__get__":
            answers = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in answers and on_card(args[0]):
                return answers[attribute]
        if name == "backward":
            STATE.backward_on_card = on_card(args[0])
        if name in ("numpy", "__array__") and on_card(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "tolist" and on_card(args[0]):
            refuse_while_recording("tolist")
        if name == "cpu":
            return moved(args[0], to_card=False)
        if name == "to":
            return self.to(*args, **kwargs)
        if kwargs.pop("pin_memory", False) and is_cuda(kwargs.get("device")):
            raise RuntimeError("only CPU tensors can be pinned")
        if is_cuda(kwargs.get("device")) and name != "_parse_to":
            if name in ("tensor", "as_tensor"):
                refuse_while_recording("a copy between host and card")
            return put_on_card(function(*args, **kwargs | {"device": "cpu"}))
        return function(*args, **kwargs)

    def to(self, tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        to_card = on_card(tensor) if device is None else is_cuda(device)
        if args and isinstance(args[0], Tensor):
            to_card = on_card(args[0])
        return moved(tensor.to(dtype or tensor.dtype, copy=copy), to_card)


class Kernels(TorchDispatchMode):
    """What the card sees: every operation, those of the backward pass included."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operation.overloadpacket.__name__
        inputs = tensors_in((args, kwargs))
        uses_card = any(map(on_card, inputs))
        if uses_card and any(not on_card(tensor) and tensor.dim() and tensor.numel() for tensor in inputs):
            indexed_from_host = name in ("index", "index_put_") and on_card(inputs[0])
            if name not in ("copy_", "set_") and not indexed_from_host:
                raise RuntimeError(f"{operation} expected all tensors to be on the same device")
            refuse_while_recording("a copy between host and card")
        if uses_card and name in WAITS_FOR_THE_HOST:
            refuse_while_recording(f"{operation} waits for the host")

        pairs = zip(operation._schema.arguments, args, strict=False)
        written = tensors_in([value for formal, value in pairs if formal.alias_info and formal.alias_info.is_write])
        if STATE.recording is not None:
            STATE.recording.before += [(tensor, tensor.clone()) for tensor in written]
        result = operation(*args, **kwargs)

        made_by_autograd = not inputs and STATE.backward_on_card and torch._C._current_graph_task_id() != -1
        if (uses_card and name != "copy_") or made_by_autograd:
            for tensor in tensors_in(result):
                put_on_card(tensor)
        is_view = operation.is_view or name == "_unsafe_view"
        if STATE.recording is not None and operation.namespace == "aten" and not is_view:
            STATE.recording.operations.append((operation, args, kwargs, None if written else result))
        return result


@contextmanager
def plain_torch():
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        yield


class Graph:
    replays = 0  # of all graphs

    def __init__(self):
        self.operations = []  # with their arguments, and the tensors that take their results
        self.before = []  # each tensor that the recording overwrote, and its values until then

    def replay(self):
        Graph.replays += 1
        with plain_torch():
            for operation, args, kwargs, outputs in self.operations:
                result = operation(*args, **kwargs)
                for output, values in zip(tensors_in(outputs), tensors_in(result), strict=False):
                    output.data.copy_(values)


@contextmanager
def record(graph, **_):
    """A real card runs nothing while it records. Here the operations do run, and are undone afterwards."""
    STATE.recording = graph
    try:
        yield
    finally:
        STATE.recording = None
    with plain_torch():
        while graph.before:
            tensor, values = graph.before.pop()
            tensor.data.copy_(values)


class Card:
    """An H100 that has as much memory free as a test says."""

    free = 80e9

    @property
    def bytes_in_use(self):
        return sum(storage.nbytes() for storage in ON_CARD)

    @property
    def replays(self):
        return Graph.replays


@contextmanager
def emulated_card():
    card, sgd = Card(), import_module("torch.optim.sgd")
    autocast, fused_sgd, run_thread = torch.autocast, sgd._fused_sgd, threading.Thread.run
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_arch_list": lambda: ["sm_90"],
        "get_device_capability": lambda device=None: (9, 0),
        "get_device_name": lambda device=None: "an emulated card",
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=85e9, name="an emulated card"),
        "mem_get_info": lambda device=None: (card.free, 85e9),
        "max_memory_allocated": lambda device=None: card.bytes_in_use,
        "synchronize": lambda device=None: refuse_while_recording("synchronize"),
        "empty_cache": lambda: None,
        "is_initialized": lambda: True,
        "manual_seed_all": lambda seed: None,
        "is_current_stream_capturing": lambda: STATE.recording is not None,
        "device": nullcontext,
        "stream": nullcontext,
        "Stream": lambda device: None,
        "CUDAGraph": Graph,
        "graph": record,
    }

    def honest_sgd(*args, **kwargs):  # it sorts tensors by device in C++, which cannot be deceived
        with patch.object(STATE, "honest", True):
            return fused_sgd(*args, **kwargs)

    def run_emulated(thread):  # torch's modes hold in one thread each
        with PythonCalls(), Kernels():
            run_thread(thread)

    import_module("torch._dynamo")  # an optimiser imports it late, and it reads torch.cuda's real classes
    ON_CARD.clear()
    Graph.replays = 0
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(
            patch.object(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))
        )
        stack.enter_context(patch.object(sgd, "_fused_sgd", honest_sgd))
        stack.enter_context(patch.object(threading.Thread, "run", run_emulated))
        stack.enter_context(PythonCalls())
        stack.enter_context(Kernels())
        yield card
