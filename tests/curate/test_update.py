"""Rounds: decisions bind them, and they follow the folder."""

import json
import shutil
from collections import defaultdict
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

from mgce import MGCE, Review, Workbench, discover, update
from mgce.bank import fill as bank
from mgce.cli import main
from mgce.runs import folder as runs
from mgce.runs.rounds import Previous

pytestmark = pytest.mark.filterwarnings("ignore:1 unreadable")
QUIET = {"verbose": False, "report": False, "workers": 1}


def where(run, round=None):
    return Review.open(run, round=round).table.set_index("path").category


def next_round(run, **settings):
    update(run, out := run.with_name(run.name + "+"), **QUIET | settings)
    return out


def contents(folder):
    files = (file for file in folder.glob("[!.]*") if file.is_file() and file.name != "next.json")
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def test_without_decisions_every_category_keeps_its_number(blobs):
    assert where(next_round(blobs, seed=5)).equals(where(blobs, 1))


def test_a_stray_stays_out_and_a_rejected_category_stays_gone(blobs):
    review, before = Review.open(blobs), where(blobs)
    review.move("c3", "")
    review.name(before["c0"], "cricket")
    review.reject(before["d0"])
    review.junk("a9")
    run = next_round(next_round(blobs))
    now = where(run)
    assert now[["c0", "c3", "a9"]].tolist() == ["cricket", "", ""]
    assert set(now["d0":"d14"]) == {""}
    assert now["e0":].equals(before["e0":])
    assert MGCE.load(run).assignments_.status[9] == "junk"


def test_unnamed_categories_stay_unnamed_and_keep_their_images(blobs):
    review, before = Review.open(blobs), where(blobs)
    c, d, e, f = before[["c0", "d0", "e0", "f0"]]
    review.move("c0", d)
    review.merge(e, f)
    model = MGCE.load(run := next_round(blobs))
    assert where(run).to_dict() == before.replace(e, f).to_dict() | {"c0": d}
    assert model.run_.names == {"known": ["ant", "bee"], "new": sorted([c, d, f])}
    assert set(model.assignments_.status[30:]) == {"new"}
    assert model.predict_vectors(model.embeddings_[[5, 65]]).category.tolist() == ["ant", f]
    assert Review.open(run).group(["c1", "c2"]) == "new-005"


def test_a_round_in_which_everything_is_decided(blobs):
    (review := Review.open(blobs)).confirm(review.categories.index)
    assert where(next_round(blobs)).equals(where(blobs, 1))


class Ledger:
    """What a person has said, kept the slow and literal way, by image and never by row."""

    def __init__(self, review):
        labelled = review.table[review.table.status == "labelled"]
        self.must, self.given = dict(zip(labelled.path, labelled.category, strict=True)), set(labelled.path)
        self.never, self.junk, self.rejected, self.apart = defaultdict(set), set(), {}, set()

    def put(self, paths, category, now, leaving=True):
        for path in paths:
            self.junk.discard(path)
            self.must.pop(path, None)
            if leaving and now[path] not in ("", category):
                self.never[path].add(now[path])
            if category:
                self.must[path] = category
                self.never[path].discard(category)
                self.rejected.pop(category, None)

    def join(self, old, new, vouched, now):
        for path in now.index:
            if old in self.never[path]:
                self.never[path] = self.never[path] - {old} | {new}
        self.put([p for p in vouched if p in self.must or new not in self.never[p]], new, now, leaving=False)
        for path in (path for path, category in self.must.items() if category == new):
            self.never[path].discard(new)
        self.apart = {frozenset(new if name == old else name for name in pair) for pair in self.apart}

    def check(self, review, after_round):
        table = review.table.set_index("path")
        assert table.category[list(self.must)].to_dict() == self.must
        assert not [path for path, names in self.never.items() if table.category[path] in names]
        assert set(table.index[table.status == "junk"]) == self.junk
        assert not table.category[list(self.junk)].any()
        assert (table.category.str.startswith("new-") == (table.status == "new")).all()
        for paths in self.rejected.values() if after_round else ():
            guesses = table.category[[path for path in paths if path not in self.must]]
            assert 2 * guesses[guesses != ""].value_counts().to_numpy().max(initial=0) <= len(paths)


@pytest.mark.parametrize("seed", range(6))
def test_no_sequence_of_actions_reopenings_and_rounds_loses_or_contradicts_a_decision(blobs, seed):
    rng, run, review = np.random.default_rng(seed), blobs, Review.open(blobs)
    ledger, earlier, numbers = Ledger(review), [], set(review.categories.index)
    kinds = {"move": 5, "out": 3, "exclude": 2, "junk": 2, "confirm": 1, "split": 3, "group": 1, "name": 1, "merge": 2}
    kinds |= {"reject": 1, "apart": 1, "undo": 3, "reopen": 3, "round": 3}
    for kind in rng.choice(list(kinds), 60, p=np.array(list(kinds.values())) / sum(kinds.values())):
        table, names = review.table, review.categories.index.tolist()
        now, (a, b) = table.set_index("path").category, rng.permutation([*names, "ant"])[:2].tolist()
        if a == b or not {a, b} <= set(names):
            continue
        paths, members = rng.choice(now.index, rng.integers(1, 4), replace=False).tolist(), now.index[now == a].tolist()
        before, n_done = (deepcopy(ledger), table), len(review.decisions.actions)
        if kind == "move":
            review.move(paths, a), ledger.put(paths, a, now)
        elif kind == "out":
            review.move(paths, ""), ledger.put(paths, "", now)
        elif kind == "exclude":
            review.exclude(paths, a), ledger.put(set(paths) & set(members), "", now)
            for path in paths:
                ledger.never[path].add(a)
        elif kind == "junk":
            review.junk(paths), ledger.put(paths, "", now, leaving=False), ledger.junk.update(paths)
        elif kind == "confirm":
            review.confirm(a), ledger.put(members, a, now)
        elif kind in ("split", "group") and len(members) > 3:
            part = members[::3] if kind == "split" else paths
            new = review.split(a, part) if kind == "split" else review.group(part)
            assert new not in numbers
            ledger.put(part, new, now)
            ledger.put(set(members) - set(part) if kind == "split" else [], a, now)
        elif kind == "name":
            review.name(a, name := f"name {rng.integers(10**6)}"), ledger.join(a, name, members, now)
        elif kind == "merge":
            if b.startswith("new-") and not a.startswith("new-"):  # the name stays
                review.merge(a, b), ledger.join(b, a, now.index[now == b].tolist(), now)
            else:
                vouched = members + now.index[now == b].tolist() * b.startswith("new-")
                review.merge(a, b), ledger.join(a, b, vouched, now)
        elif kind == "reject":
            review.reject(a), ledger.put(gone := set(members) - ledger.given, "", now)
            if len(gone) == len(members):
                ledger.rejected[a] = {path for path, never in ledger.never.items() if a in never}
        elif kind == "apart":
            review.keep_apart(a, b), ledger.apart.add(frozenset((a, b)))
        elif kind == "undo":
            review.undo()
            ledger, table = earlier.pop() if earlier else (ledger, table)
            assert review.table.equals(table)
        elif kind == "reopen":
            review = Review.open(run)
            assert review.table.equals(table)
        elif kind == "round":  # with a k that cuts finer or coarser than the last
            run, earlier = next_round(run, k=int(rng.choice([3, 10, 40])), seed=int(rng.integers(99))), []
            review = Review.open(run)
            assert set().union(*(pair for pair in ledger.apart if len(pair) == 2)) & set(names) <= set(where(run))
            assert not (set(review.categories.index) - set(names)) & numbers
            assert [n for n in review.categories.index if not n.startswith("new-")] == sorted(
                n for n in names if not n.startswith("new-")
            )
        if len(review.decisions.actions) > n_done:
            earlier.append(before)
        numbers |= set(review.categories.index)
        ledger.check(review, kind == "round")


def test_the_command_follows_the_folder_and_leaves_the_old_run_whole(home, class_names, capsys, monkeypatch):
    run, photos, review = home / "run", home / "photos", Review.open(home / "run")
    yellow, grey = where(run)[["unlabelled/yellow2.png", "unlabelled/grey2.png"]]
    review.move("-1/red1.png", class_names["red"])
    review.name("=1+1", "green")
    review.move([f"unlabelled/grey{i}.png" for i in range(4)], "slate")
    (photos / "unlabelled/grey0.png").rename(photos / "renamed.png")
    (photos / "unlabelled/grey1.png").rename(home / "away.png")
    ImageOps.mirror(Image.open(photos / "unlabelled/grey2.png")).save(photos / "unlabelled/grey2.png")
    Image.open(photos / "unlabelled/yellow5.png").rotate(180).save(photos / "unlabelled/grey3.png")
    (photos / "violet").mkdir()
    Image.new("RGB", (40, 40), "violet").save(photos / "violet/a.png")
    Image.open(photos / "unlabelled/green2.png").rotate(180).save(photos / "=1+1/b.png")
    old, encoded, encode = contents(run), [], bank.encode
    monkeypatch.setattr(bank, "encode", lambda trunk, crops, c: (encoded.extend(crops), encode(trunk, crops, c))[1])

    command = ["update", str(run), "--out", str(home / "second"), "--no-report", "--precision", "float32"]
    assert main(command) == 0
    said = capsys.readouterr().out
    assert "2 added (=1+1/b.png, violet/a.png); 1 deleted (unlabelled/grey1.png); 1 moved or renamed" in said
    assert "1 edited, which keep their decisions (unlabelled/grey2.png); 1 replaced" in said
    assert len(encoded) <= 4 * 2 + 2  # two views of the four new files, and a look at the two that changed
    assert contents(run) == old
    now = where(home / "second")
    wanted = {
        "-1/red1.png": class_names["red"],
        "violet/a.png": "violet",
        "=1+1/b.png": "green",
        "renamed.png": "slate",
    }
    wanted |= {"unlabelled/grey2.png": "slate", "unlabelled/grey3.png": yellow, "unlabelled/grey9.png": grey}
    assert now[list(wanted)].to_dict() == wanted
    assert MGCE.load(home / "second").predict([photos / "unlabelled/green4.png"]).category[0] == "green"

    assert main(command) == 0
    assert "holds this round, finished" in capsys.readouterr().out
    assert main([*command, "--seed", "1"]) == main([*command[:3], str(run / "inside")]) == 1

    Review.open(home / "second").name("slate", "stone")
    (home / "away.png").rename(photos / "back.png")
    (photos / "-1/red1.png").rename(photos / "violet/red1.png")  # a later word than the review's
    assert main(command) == 1
    now = where(next_round(home / "second"))
    assert now[["back.png", "violet/red1.png", "=1+1/b.png"]].tolist() == ["stone", "violet", "green"]


def test_a_table_is_read_again_and_added_subfolders_still_label(home, tiny):
    photos, table = home / "photos", Review(home / "run").save(home / "labels.csv")
    discover(photos, run := home / "tabled", table, **tiny | {"epochs": 0})
    (photos / "-1/red1.png").unlink()
    (photos / "violet").mkdir()
    Image.new("RGB", (40, 40), "violet").save(photos / "violet/a.png")
    table.write_bytes(table.read_bytes() + b"unlabelled/grey0.png,slate\r\n")
    now = where(next_round(next_round(run)))
    assert now[["violet/a.png", "unlabelled/grey0.png"]].tolist() == ["violet", "slate"]


def test_subfolders_that_are_no_classes_label_nothing(home, tiny):
    (photos := home / "dated").mkdir()
    (home / "photos/unlabelled").rename(photos / "monday")
    (table := home / "labels.csv").write_text("path,label\nred2.png,red\nred4.png,red\n")
    discover(photos, home / "tabled", table, **tiny | {"epochs": 0})
    (home / "photos/-1").rename(photos / "tuesday")
    with pytest.warns(UserWarning, match="9 images added under tuesday got no label"):
        assert "tuesday" not in set(where(next_round(home / "tabled")))


def test_a_run_of_the_first_release_goes_on(home):
    """It stored neither its images' digests nor its labels."""
    with np.load(home / "run/trace.npz") as trace:
        kept = {name: trace[name] for name in trace.files if name not in ("digests", "labels")}
    np.savez(home / "run/trace.npz", **kept)
    Review.open(home / "run").move(["unlabelled/grey0.png", "unlabelled/grey1.png"], "slate")
    now = where(run := next_round(home / "run"))
    assert now[["unlabelled/grey0.png", "unlabelled/grey1.png"]].tolist() == ["slate", "slate"]
    assert json.loads((run / "round.json").read_text())["images"]["=1+1/broken.jpg"] == {"label": "=1+1"}


def test_a_round_that_stops_at_any_write_goes_on(blobs, monkeypatch):
    Review.open(blobs).move("c0", "ant")
    writes, stop_at = [], None

    def fsync(_):
        writes.append(1)
        if len(writes) == stop_at:
            raise KeyboardInterrupt

    def copy():
        return shutil.copytree(blobs, blobs.parent / str(stop_at) / "run")

    monkeypatch.setattr(runs.os, "fsync", fsync)
    expected = where(whole := next_round(copy()))
    for stop_at in range(1, len(writes) + 1):  # noqa: B007
        writes.clear()
        with pytest.raises(KeyboardInterrupt):
            next_round(run := copy())
        assert Review.open(run).folder == run
        assert where(out := next_round(run)).equals(expected)
        assert {file.name for file in out.iterdir()} == {file.name for file in whole.iterdir()}


def test_a_round_runs_the_recipe_that_it_is_given(blobs):
    model = MGCE.load(next_round(blobs, recipe="paper"))
    assert (model.config.recipe, model.config.whiten, model.config.similarity) == ("paper", False, "shifted")
    assert model.config.k == 10
    assert "novelty" not in model.assignments_


def test_a_round_says_where_the_added_images_went_and_changes_little_else(blob_vectors, tmp_path, capsys):
    x, labels, paths = blob_vectors
    rng, source, table = np.random.default_rng(1), tmp_path / "x.npy", tmp_path / "labels.csv"

    def write(x, labels, paths):
        np.save(source, x)
        pd.DataFrame({"path": paths, "label": labels}).to_csv(table, index=False)

    write(x, labels, paths)
    discover(source, run := tmp_path / "run", table, k=10, **QUIET)
    Review.open(run).confirm(where(run)[["c0", "d0"]].tolist())
    before, added = where(run), 3 * rng.normal(size=16) + 0.6 * rng.normal(size=(7, 16))
    write(np.r_[x, added], labels + [None] * 7, paths + [f"g{i}" for i in range(7)])
    assert where(next_round(run, verbose=True))[:90].equals(before)
    assert "The 7 added images went to new-005 (7)." in capsys.readouterr().out
    assert Workbench(run).opening["view"]["category"] == "new-005"


def test_a_class_folder_with_its_accents_stored_otherwise_is_the_same_class(home):
    Review.open(home / "run").move("unlabelled/grey0.png", "R\u00f6tel")
    (folder := home / "photos/Ro\u0308tel").mkdir()
    (home / "photos/unlabelled/grey1.png").rename(folder / "grey1.png")
    assert [name for name in set(where(next_round(home / "run"))) if name.endswith("tel")] == ["R\u00f6tel"]


def test_an_image_that_returns_in_a_class_folder_gets_that_label(home):
    Review.open(home / "run").junk("unlabelled/red2.png")
    (home / "photos/unlabelled/red2.png").rename(home / "red2.png")
    run = next_round(home / "run")
    (home / "red2.png").rename(home / "photos/=1+1/red2.png")
    assert where(next_round(run))["=1+1/red2.png"] == "=1+1"


def test_a_round_that_raised_its_count_is_found_by_the_same_command(blobs):
    review = Review.open(blobs)
    review.move("c0", "cat")
    review.move("d0", "dog")
    first = update(blobs, blobs.with_name("next"), n_categories=3, **QUIET)
    assert first.config.n_categories == 6  # four names, and the two categories that c0 and d0 were ruled out of
    assert update(blobs, blobs.with_name("next"), n_categories=3, **QUIET).assignments_.equals(first.assignments_)
    with pytest.raises(FileExistsError, match="things have changed"):
        update(blobs, blobs.with_name("next"), n_categories=7, **QUIET)


def test_a_decision_is_a_reason_to_move_guesses_in_the_next_round_alone(blobs, monkeypatch):
    news, keep = [], Previous.keep
    monkeypatch.setattr(
        Previous, "keep", lambda self, fresh: news.append(self.newly_labelled.sum()) or keep(self, fresh)
    )
    Review.open(blobs).confirm(["c0", "c1"])
    next_round(next_round(blobs))
    assert news == [2, 0]
