"""Code that does the same has one record, and any edit makes another."""

import subprocess
import sys
import threading

import pytest

from mgce.seams.files import load_code
from mgce.seams.records import record_of

CELL = """
import functools, torch
from sklearn.cluster import KMeans
WEIGHTS = {"a": 0.5}
def helper(x, power=2):
    return (lambda: x.sum() ** power * WEIGHTS["a"])()
def make(scale):
    return lambda batch: scale * helper(batch.z)
@functools.cache
def cached():
    return 11
class Base(torch.nn.Module):
    @staticmethod
    def part(batch):
        return batch.h.mean()
class Loss(Base):
    def __init__(self, tau, inner):
        super().__init__()
        self.tau, self.inner, self.w = tau, inner, torch.nn.Parameter(torch.ones(3))
        self.kmeans = KMeans(8)
    @torch.no_grad()
    def shift(self, x):
        return x + 4 + cached() * helper.weight
    def forward(self, batch):
        return self.part(batch) / self.tau + self.inner(batch)
helper.weight = 13
loss = functools.partial(Loss(0.1, make(7)))
"""


def record_in_a_notebook(cell, **others):
    scope = {"__name__": "__main__", **others}
    exec(cell, scope)
    return record_of(scope["loss"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.5", "0.6"),
        ("power=2", "power=3"),
        ("x.sum()", "x.max()"),
        ("make(7)", "make(6)"),
        ("h.mean", "z.mean"),
        ("0.1", "0.2"),
        ("ones", "zeros"),
        ("KMeans(8)", "KMeans(9)"),
        ("x + 4", "x - 4"),
        ("return 11", "return 12"),
        ("weight = 13", "weight = 14"),
    ],
)
def test_an_edit_to_anything_that_an_object_uses_shows(old, new):
    assert record_in_a_notebook(CELL.replace(old, new)) != record_in_a_notebook(CELL)


def test_the_rest_of_a_notebook_does_not_count():
    assert record_in_a_notebook("\n\n" + CELL, z=1, h=2) == record_in_a_notebook(CELL)


def test_a_program_that_starts_again_has_the_same_record():
    script = f"{CELL}\nfrom mgce.seams.records import record_of\nprint(record_of(loss), record_of(loss))"
    once, again = (subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(2))
    assert len({*once, *again}) == 1


def test_what_cannot_be_pickled_is_never_the_same():
    cell, held = "loss = lambda batch: held", threading.Lock()
    assert record_in_a_notebook(cell, held=held) != record_in_a_notebook(cell, held=held)


def test_a_module_of_yours_counts_as_it_is_in_memory_or_as_it_will_be_imported(tmp_path, monkeypatch):
    (tmp_path / "my_module.py").write_text("W = 1\ndef loss(batch):\n    from my_later import V\n    return W * V")
    (tmp_path / "my_later.py").write_text("V = 1")
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__("my_module")
    records = [record_of(module.loss)]
    module.W = 2
    records.append(record_of(module.loss))
    (tmp_path / "my_later.py").write_text("V = 2")
    assert record_of(module.loss) not in records and len(set(records)) == 2
    del sys.modules["my_module"]


def test_a_file_counts_with_the_files_that_it_imports(tmp_path):
    (tmp_path / "my.py").write_bytes(b"import numpy\nfrom my_weights import W\nloss = lambda: W\n")
    code, records = f"{tmp_path / 'my.py'}:loss", set()
    for weight in (1, 2):
        (tmp_path / "my_weights.py").write_text(f"W = {weight}")
        assert load_code(code, "extra_loss")() == weight
        records.add(record_of(code))
    assert len(records) == 2
    (tmp_path / "my.py").write_bytes((tmp_path / "my.py").read_bytes().replace(b"\n", b"\r\n"))
    assert record_of(code) in records
    (tmp_path / "my.py").write_text("\ndef loss(:")
    with pytest.raises(ValueError, match=r"my.py, line 2"):
        record_of(code)


@pytest.mark.parametrize("has_init", [True, False])
@pytest.mark.parametrize("imported", ["import mine.losses; used = mine", "from mine import losses as used"])
def test_an_object_counts_with_the_package_that_it_uses(tmp_path, monkeypatch, has_init, imported):
    package = tmp_path / "mine"
    package.mkdir()
    if has_init:
        (package / "__init__.py").touch()
    (package / "losses.py").write_text("from .weights import W")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    records = []
    for weight in (1, 2, 1):
        (package / "weights.py").write_text(f"W = {weight}")
        records.append(record_in_a_notebook(f"{imported}\nloss = lambda batch: used"))
        for name in ("mine", "mine.losses", "mine.weights"):  # as a new kernel would
            del sys.modules[name]
    assert records[0] == records[2] != records[1]
