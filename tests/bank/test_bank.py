import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image

from mgce import Config
from mgce.backbone.vit import Trunk
from mgce.backbone.weights import load_vit
from mgce.bank import fill as bank
from mgce.bank.store import Store, clear_cache, store_sizes
from mgce.bank.views import Bank, FreshCrops
from mgce.data.images import digest, read_views

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def build(tiny):
    def build(files, kind=Bank, vit=None, **settings):
        config = Config(**tiny | settings)
        trunk = Trunk(vit or load_vit(config.backbone, config.image_size))
        return kind(files, [digest(file) for file in files], trunk, config)

    return build


@pytest.fixture
def encoded(monkeypatch):
    """How many crops went through the trunk, per call."""
    counts, encode = [], bank.encode
    monkeypatch.setattr(bank, "encode", lambda t, crops, c: counts.append(len(crops)) or encode(t, crops, c))
    return counts


def read(views, view=1):
    (tokens,) = views.stream([(np.arange(len(views)), np.full(len(views), view))])
    return tokens.store[tokens.rows], tokens.cls


def test_the_bank_holds_the_trunks_tokens(build, photos, tiny):
    files = photos[0][:5]
    crops = np.stack([read_views(file, digest(file), [1], 32)[0] for file in files])
    tokens, cls = Trunk(load_vit(tiny["backbone"], 32))(torch.from_numpy(crops))
    for kind in (Bank, FreshCrops):
        torch.testing.assert_close(read(build(files, kind)), (tokens.bfloat16(), cls))


def test_only_what_is_new_is_computed(build, photos, encoded, tmp_path):
    files = photos[0]
    build(files[:10])
    assert sum(encoded) == 20
    moved = [shutil.copy(file, tmp_path) for file in reversed(files[:10])]
    build(moved, seed=7)
    assert sum(encoded) == 20
    build(files[:13])
    assert sum(encoded) == 26
    build(files[:13], views=3)
    assert sum(encoded) == 39


def test_an_edit_other_weights_and_another_size_are_computed_anew(build, photos, encoded, tmp_path, tiny):
    file = shutil.copy(photos[0][0], tmp_path)
    before = read(build([file]))[1]
    Image.new("RGB", (40, 40), "blue").save(file)
    assert not torch.equal(read(build([file]))[1], before)
    vit = load_vit(tiny["backbone"], 32)
    vit.blocks[0].mlp.fc1.bias.data += 0.1
    build([file], vit=vit)
    build([file], image_size=40)
    assert encoded == [2, 2, 2, 2]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_tokens_do_not_depend_on_the_other_images(build, photos, empty_cache, precision):
    together = read(build(photos[0][:23], precision=precision))[0][20]
    shutil.rmtree(empty_cache)
    assert torch.equal(read(build(photos[0][20:21], precision=precision))[0][0], together)


def test_what_a_killed_writer_left_is_never_read(build, photos, empty_cache):
    expected = read(build(photos[0][:6], FreshCrops))
    build(photos[0][:3])
    (store,) = (folder for folder in empty_cache.glob("banks/*") if folder.is_dir())
    for name, size in (("tokens", 9000), ("cls", 700), ("keys", 7)):
        with (store / name).open("ab") as file:
            file.write(b"\xff" * size)
    torch.testing.assert_close(read(build(photos[0][:6])), expected, atol=0, rtol=0)


@pytest.mark.parametrize("rows_at_first", [0, 1])
def test_two_nodes_on_nfs_keep_each_others_rows(monkeypatch, rows_at_first):
    """A node remembers what it last learnt of a file. Opening it renews that, but only writing renews "absent"."""
    stat, open_ = os.stat, Path.open
    stores, known = [Store("shared", 1, 2), Store("shared", 1, 2)], [{}, {}]
    files = {str(stores[0].folder / name) for name in stores[0].row_bytes}
    node = 0

    def remembered_stat(path, **options):
        if str(path) not in files:
            return stat(path, **options)
        if str(path) not in known[node]:
            known[node][str(path)] = stat(path) if os.access(path, os.F_OK) else None
        if known[node][str(path)] is None:
            raise FileNotFoundError(errno.ENOENT, "No such file", path)
        return known[node][str(path)]

    def renewing_open(path, mode="r", *arguments, **options):
        if "r" in mode:
            remembered_stat(path)
        known[node].pop(str(path), None)
        return open_(path, mode, *arguments, **options)

    def add(image):
        stores[node].append([(bytes([image]) * 16, 0)], np.full((1, 1, 2), image, "i2"), np.full((1, 2), image, "f4"))

    monkeypatch.setattr(os, "stat", remembered_stat)
    monkeypatch.setattr(Path, "open", renewing_open)
    for image in range(rows_at_first):
        add(image)
    for node in (0, 1):
        stores[node].index()
    for image in range(1, 5):
        node = image % 2
        add(image)
    for node in (0, 1):
        index = stores[node].index()
        tokens = np.empty((len(index), 1, 2), "i2")
        stores[node].read("tokens", np.array(list(index.values())), tokens)
        assert tokens[:, 0, 0].tolist() == [digest[0] for digest, _ in index] == list(range(1 - rows_at_first, 5))


def test_two_builders_share_the_work(build, photos, encoded):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(build, [photos[0], photos[0]])
    assert sum(encoded) == 160
    assert torch.equal(read(first)[0], read(second)[0])


def plain_files(folder, n):
    files = [folder / f"{i}.png" for i in range(n)]
    for i, file in enumerate(files):
        Image.new("RGB", (8, 8), (i % 256, i // 256, 0)).save(file)
    return files


def test_the_images_that_are_looked_up_do_not_grow_with_the_number_of_parts(build, monkeypatch, tmp_path):
    looked_up, lacking = [], bank._lacking
    monkeypatch.setattr(bank, "_lacking", lambda s, keys, n: looked_up.append(len(keys)) or lacking(s, keys, n))
    build(plain_files(tmp_path, 520), views=1)
    assert sum(looked_up) == 3 * 520  # at the start, and in each of the two passes


def test_the_bar_counts_what_another_run_adds_of_its_own_images(build, photos, monkeypatch):
    files, bars, bar, encode = photos[0], [], bank.bar, bank.encode

    def encode_after_another_run(*args):
        monkeypatch.setattr(bank, "encode", encode)
        build(files[5:20], views=3)
        return encode(*args)

    build(files[:2])
    monkeypatch.setattr(bank, "bar", lambda name, total, _, **__: bars.append(bar(name, total, True)) or bars[-1])
    monkeypatch.setattr(bank, "encode", encode_after_another_run)
    build(files[:10])
    assert (bars[0].n, bars[0].total) == (16, 16)


def test_two_builders_compute_different_parts_at_the_same_time(build, encoded, monkeypatch, tmp_path):
    files = plain_files(tmp_path, 300)  # two parts
    encode, both, arrived = bank.encode, threading.Barrier(2, timeout=30), set()

    def encode_once_both_are_here(*args):
        if threading.get_ident() not in arrived:
            arrived.add(threading.get_ident())
            both.wait()
        return encode(*args)

    monkeypatch.setattr(bank, "encode", encode_once_both_are_here)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(build, [files, files])
    assert sum(encoded) == 600
    assert len(first) == len(second) == 300
    assert np.array_equal(first.rows, second.rows)


def test_a_small_disk_is_refused_before_any_work(build, photos, encoded, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match=r"needs 781kB.*--views.*--image-size"):
        build(photos[0])
    assert not encoded


def test_a_cache_without_locks_is_named_before_any_work(build, photos, encoded, monkeypatch, empty_cache):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(FileLock, "_acquire", refuse)
    for action in (lambda: build(photos[0]), clear_cache):
        with pytest.raises(OSError, match=r"cannot lock the folder .*set MGCE_CACHE") as refusal:
            action()
        assert str(empty_cache) in str(refusal.value)
    assert not encoded


def test_fresh_crops_leave_no_bank(build, photos):
    crops = build(photos[0][:2], FreshCrops)
    assert not torch.equal(read(crops, 12345)[1], read(crops, 54321)[1])
    assert not store_sizes()


@pytest.mark.parametrize("kind", [Bank, FreshCrops])
def test_unreadable_images_are_left_out(build, photos, tmp_path, kind):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "cut.png").write_bytes(photos[0][0].read_bytes()[:500])
    views = build([tmp_path / "empty.jpg", photos[0][0], tmp_path / "cut.png"], kind)
    assert (views.readable.tolist(), len(views)) == ([False, True, False], 1)


def test_a_run_on_other_images_finishes_while_the_first_is_still_computing(build, photos, monkeypatch):
    encode, inner = bank.encode, []

    def encode_and_let_another_run(*args):
        monkeypatch.setattr(bank, "encode", encode)
        with ThreadPoolExecutor(1) as pool:  # five of its images are the first run's too
            inner.append(pool.submit(build, photos[0][5:15]).result(timeout=60))
        return encode(*args)

    monkeypatch.setattr(bank, "encode", encode_and_let_another_run)
    outer = build(photos[0][:10])
    assert len(outer.store) == 30
    for views, files in ((outer, photos[0][:10]), (inner[0], photos[0][5:15])):
        torch.testing.assert_close(read(views), read(build(files, FreshCrops)), atol=0, rtol=0)


def test_a_cache_that_is_cleared_halfway_is_an_error_and_no_unreadable_images(build, photos, monkeypatch):
    encode = bank.encode
    monkeypatch.setattr(bank, "encode", lambda t, crops, c: (len(crops) < 64 and clear_cache()) or encode(t, crops, c))
    with pytest.raises(OSError, match="was cleared"):
        build(photos[0][:40])


@pytest.mark.parametrize("kind", [Bank, FreshCrops])
@pytest.mark.parametrize("size", [(160, 90), (20, 400)])
def test_only_the_whole_crop_sees_the_edge_of_a_frame(build, kind, size):
    frames = [Image.new("RGB", size, "grey") for _ in range(2)]
    frames[1].paste("red", (0, 0, 20, 20))
    for crop, same in (("centre", True), ("whole", False)):  # in one cache, which must keep them apart
        assert torch.equal(*read(build(frames, kind, crop=crop), view=0)[1]) == same
