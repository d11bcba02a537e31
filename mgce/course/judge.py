"""Setting a student's function beside ours, and telling the student where the two part."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import numpy as np
from torch import Tensor

SIZES = np.geomspace(2, 32, 150).round().astype(int).tolist()  # they grow, so that the first failure is a small one
Mistake = tuple[Any, str]  # its answer, in which NaN matches anything, or its exception; and the advice for it
Case = tuple[Any, ...]  # a tuple of inputs, and then the mistakes that they bring out
Draw = Callable[[np.random.Generator, int], tuple | None]  # random inputs of a size, or None to pass them over


class Wrong(AssertionError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the traceback. The cell still fails, for nbgrader and papermill."""
        return [str(self)]


def judge(yours: Callable, ours: Callable, small: Iterable[Case], draw: Draw, advice: str = "") -> None:
    """First the `small` cases, which can be worked on paper, and then random ones, for which there is only `advice`."""
    for inputs, *mistakes in small:
        _compare(yours, ours(*inputs), inputs, mistakes, "")
    rng = np.random.default_rng(0)
    for inputs in filter(None, (draw(rng, size) for size in SIZES)):
        _compare(yours, ours(*inputs), inputs, [], advice)


def _compare(yours: Callable, right: Any, inputs: tuple, mistakes: list[Mistake], advice: str) -> None:
    given, right, got = deepcopy(inputs), _numbers(right), None
    names = list(inspect.signature(yours).parameters)
    try:
        with warnings.catch_warnings(action="ignore"):  # nbgrader gives no points to a cell that warns
            got = _numbers(yours(*given))
    except Exception as error:
        if repr(error) == "NotImplementedError()":  # PyTorch's own have a message
            raise Wrong(f"{yours.__name__} is not written yet. Write it, and run its cell and this one.") from None
        cell = inspect.unwrap(yours).__code__.co_filename
        lines = [frame.line for frame in traceback.extract_tb(error.__traceback__) if frame.filename == cell]
        advice = next((text for kind, text in mistakes if kind is type(error)), "")
        advice = f"It raised {type(error).__name__}: {error} {advice}" + "".join(f"\n    {line}" for line in lines)
    else:
        changed = [name for name, a, b in zip(names, inputs, given, strict=False) if not _same(a, b)]
        if changed:
            advice = f"It changed the caller's {changed[0]}. Work on a copy: .copy() in NumPy, and .clone() in PyTorch."
        elif _same(got, right):
            return
        elif np.isnan(got).any():
            advice = "It gave NaN or None. Look for -inf times 0, a mean of nothing, or a missing return."
        elif got.shape != right.shape:
            advice = f"The answer has the shape {right.shape}, and yours has {got.shape}."
        else:
            advice = next((text for answer, text in mistakes if _fits(got, answer)), advice)
    shown = [*zip(names, inputs, strict=False), ("right", right), *([] if got is None else [("yours", got)])]
    raise Wrong("\n".join([f"{yours.__name__} is not right yet. {advice}", "", *(_line(*pair) for pair in shown)]))


def _numbers(value: Any) -> np.ndarray:
    return np.asarray(value.detach() if isinstance(value, Tensor) else value, float)


def _same(a: Any, b: Any) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(_numbers(a), _numbers(b), rtol=1e-4, atol=1e-4)


def _fits(got: np.ndarray, answer: Any) -> bool:
    return not isinstance(answer, type) and _same(got, np.where(np.isnan(_numbers(answer)), got, _numbers(answer)))


def _line(name: str, value: Any) -> str:
    start = f"{name} = "
    array = np.asarray(value.detach() if isinstance(value, Tensor) else value)
    return start + np.array2string(array, 110, precision=4, suppress_small=True, separator=", ", prefix=start)
