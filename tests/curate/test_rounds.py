"""A collection has one line of history, whichever of its paths a person gives."""

import json
import shutil

import pandas as pd
import pytest

from mgce import MGCE, Review, Workbench, evaluate, update
from mgce.cli import main
from mgce.config import DEFAULTS
from mgce.runs import rounds

QUIET = {"verbose": False, "report": False, "workers": 1}


def category_of(path, review):
    return review.table.set_index("path").category[path]


@pytest.fixture
def second(blobs):
    """A second round, far from the first, in which c has been named."""
    update(blobs, out := blobs.parent / "far/away/second", **QUIET)
    review = Review.open(out)
    review.name(category_of("c0", review), "cricket")
    return out


def test_any_path_leads_to_the_latest_round_and_says_so(blobs, second, tmp_path, capsys):
    assert category_of("c0", Review.open(blobs)) == category_of("c0", Review.open(second)) == "cricket"
    assert capsys.readouterr().out == f"{blobs} leads to its latest round: round 2, in {second}.\n"
    command = ["export", str(blobs), "--manifest", str(manifest := tmp_path / "manifest.csv")]
    assert main(command) == 0
    assert "round 2" in capsys.readouterr().out
    assert "cricket" in manifest.read_text()
    assert main([*command, "--round", "1"]) == 0
    assert "cricket" not in manifest.read_text()
    assert main([*command, "--round", "3"]) == 1
    assert "its rounds are 1, 2" in capsys.readouterr().err


def test_what_was_opened_before_the_round_says_that_it_is_behind(blobs, tmp_path, capsys):
    model, review = MGCE.load(blobs, report=False), Review.open(blobs)
    uses = [lambda: model.predict_vectors(model.embeddings_[:1]), lambda: review.save(tmp_path / "labels.csv")]
    uses += [lambda: model.save(tmp_path / "copy")]
    for use in uses:
        use()
    assert not capsys.readouterr().out
    update(blobs, second := blobs.with_name("second"), **QUIET)
    for use in uses:
        use()
        assert capsys.readouterr().out == f"This is round 1. The latest is round 2, in {second}.\n"


def test_a_trial_says_that_it_leaves_the_review_aside(blobs, capsys):
    Review(blobs).junk("c0")
    Review.open(blobs).junk("c0")
    assert not capsys.readouterr().out
    Review(blobs)
    assert "Review.open goes on" in capsys.readouterr().out


def test_a_round_is_taken_back_by_deleting_it(blobs, second):
    shutil.rmtree(second)
    (blobs / "next.json").unlink()
    Review.open(blobs).move("c0", "ant")
    update(blobs, second, **QUIET)
    assert category_of("c0", Review.open(blobs)) == "ant"


def test_update_goes_on_from_the_latest_round(blobs, second):
    update(blobs, blobs.with_name("third"), **QUIET)
    update(second, fourth := blobs.with_name("fourth"), **QUIET)
    assert list(rounds.history(second).values()) == [blobs, second, blobs.with_name("third"), fourth]
    assert category_of("c0", Review.open(blobs)) == "cricket"
    with pytest.raises(FileExistsError, match="holds another run"):
        update(fourth, blobs, **QUIET)


def test_a_round_with_a_successor_takes_no_action(blobs):
    stale = Review.open(blobs)
    stale.junk("a9")
    update(blobs, blobs.with_name("second"), **QUIET)
    for action in (lambda: stale.junk("c0"), stale.undo, lambda: Review.open(blobs, round=1).junk("c0")):
        with pytest.raises(ValueError, match="round 1 takes no action"):
            action()
    assert len((blobs / "review.jsonl").read_text().splitlines()) == 1


def test_nor_does_one_whose_successor_is_being_made(blobs, monkeypatch):
    fit_vectors = MGCE.fit_vectors

    def meddle(*arguments, **options):
        for action in (lambda: Review.open(blobs).junk("c0"), lambda: update(blobs, blobs.with_name("fork"))):
            with pytest.raises(ValueError, match="is being made"):
                action()
        return fit_vectors(*arguments, **options)

    monkeypatch.setattr(rounds, "LOCK_SECONDS", 0)
    monkeypatch.setattr(MGCE, "fit_vectors", meddle)
    update(blobs, blobs.with_name("second"), **QUIET)
    assert Review.open(blobs).round.number == 2


def test_rounds_may_be_moved_together_or_renamed(blobs, tmp_path_factory):
    update(blobs, blobs.with_name("second"), **QUIET)
    moved = shutil.copytree(blobs.parent, tmp_path_factory.mktemp("moved") / "all")
    assert Review.open(moved / "run").folder == moved / "second"
    assert Review.open(moved / "run").folder.rename(moved / "final") == Review.open(moved / "run").folder
    shutil.rmtree(moved / "final")
    with pytest.warns(UserWarning, match="has gone"):
        assert Review.open(moved / "run").folder == moved / "run"


def test_a_saved_copy_has_the_decisions_and_is_a_collection_of_its_own(blobs):
    Review.open(blobs).exclude("a9", "ant")
    update(blobs, second := blobs.with_name("second"), **QUIET)
    Review.open(second).junk("c0")
    model = MGCE.load(second, **QUIET)
    model.save(copy := blobs.with_name("copy"))
    assert Review.open(copy).decisions.to_carry() == Review.open(second).decisions.to_carry()
    assert Review.open(copy).table.equals(Review.open(second).table)
    assert rounds.history(copy) == {2: copy}
    Review.open(copy).junk("c1")
    Review.open(blobs).junk("c2")
    with pytest.raises(FileExistsError, match="another review"):
        model.save(copy)


def test_a_model_that_saves_a_copy_still_hears_of_the_actions_before_it(blobs):
    model = MGCE.load(blobs, **QUIET)
    before = model.predict_vectors(vector := model.embeddings_[[30]]).category[0]
    Review.open(blobs).name(before, "cricket")
    model.save(blobs.with_name("copy"))
    assert model.predict_vectors(vector).category[0] == "cricket"


@pytest.mark.parametrize("edit", [False, True])
def test_a_sorted_table_is_joined_by_path(blobs, edit):
    Review.open(blobs).move("c0", "ant")
    before, table = Review.open(blobs), pd.read_csv(file := blobs / "assignments.csv")
    expected = before.table
    if edit:
        table.loc[20, "category"] = expected.loc[20, "category"] = "ant"
    table.sort_values("novelty").to_csv(file, index=False, sep=";", decimal=",")
    pd.testing.assert_frame_equal(Review.open(blobs).table, expected)
    table.replace("c3", "c33").to_csv(file, index=False)
    with pytest.raises(ValueError, match="has lost the path 'c3'"):
        Review.open(blobs)


def test_a_backup_of_a_round_that_was_taken_back_does_not_follow(blobs):
    update(blobs, second := blobs.with_name("second"), **QUIET)
    backup = shutil.copytree(second, blobs.with_name("backup"))
    assert Review.open(blobs).folder == second
    shutil.rmtree(second)
    (blobs / "next.json").unlink()
    Review.open(blobs).junk("c0")
    assert rounds.history(blobs) == {1: blobs}
    assert Review.open(backup).round.number == 2


def test_evaluate_and_the_report_say_which_round_they_are_of(blobs, blob_vectors, tmp_path, capsys):
    truth = [{"a": "ant", "b": "bee"}.get(path[0], path[0]) for path in blob_vectors[2]]
    assert "round" not in evaluate(blobs, truth).scores
    assert not capsys.readouterr().out
    update(blobs, second := blobs.with_name("second"), **QUIET | {"report": True})
    for number, run in enumerate((blobs, second), 1):
        found = evaluate(run, truth)
        assert (found["round"], found.setting.endswith(f"round {number}")) == (number, True)
        assert f"round {number}, as the model left it. The latest is round 2, in {second}" in capsys.readouterr().out
    assert "This is round 2," in (second / "report.html").read_text()
    assert f"report is {second / 'report.html'}" in Workbench(blobs).opening["said"]


def test_a_round_does_not_follow_a_run_of_other_settings(blobs, blob_vectors):
    x, labels, paths = blob_vectors
    update(blobs, second := blobs.with_name("second"), **QUIET)
    pointer = (blobs / "next.json").read_bytes()
    shutil.rmtree(blobs)
    MGCE(recipe="plus", k=10, n_categories=4, **QUIET).fit_vectors(x, labels, out=blobs, paths=paths)
    assert MGCE.load(blobs).metrics_["n_categories"] == 4
    (blobs / "next.json").write_bytes(pointer)
    assert (rounds.history(blobs), rounds.history(second)) == ({1: blobs}, {2: second})


def test_a_link_outlasts_a_release_that_adds_a_setting_and_removes_another(blobs, monkeypatch):
    update(blobs, second := blobs.with_name("second"), **QUIET)
    before = rounds.key_of(json.loads((blobs / "config.json").read_text()))
    monkeypatch.setitem(DEFAULTS, "added_later", 1)
    monkeypatch.delitem(DEFAULTS, "lam")
    assert rounds.key_of(rounds.read_manifest(blobs)) != before
    assert rounds.history(blobs) == {1: blobs, 2: second}
