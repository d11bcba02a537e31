"""What a review does, says and keeps."""

import shutil

import pandas as pd
import pytest

from mgce import MGCE, Review
from mgce.curate.source import Source


def where(review):
    return review.table.set_index("path").category


def test_a_review_reopens_where_it_stopped_with_its_undo(blobs):
    review = Review.open(blobs)
    assert not (blobs / "review.jsonl").exists()
    c, d, e = where(review)[["c0", "d0", "e0"]]
    tables = [review.table]
    for action in [
        lambda r: r.move(["c1", "c2"], ""),
        lambda r: r.name(c, "cricket"),
        lambda r: r.merge(d, e),
        lambda r: r.junk("f3"),
        lambda r: r.split(e, [f"d{i}" for i in range(15)]),
        lambda r: r.reject([e, where(r)["f0"]]),
    ]:
        action(review := Review.open(blobs))
        tables.append(review.table)
        assert not tables[-1].equals(tables[-2])
    assert Review(blobs).table.equals(tables[0])
    for table in reversed(tables):
        pd.testing.assert_frame_equal((review := Review.open(blobs)).table, table)
        review.undo()
    assert review.said == "There is nothing to undo."


def test_two_open_reviews_build_on_each_other(blobs):
    one, other = Review.open(blobs), Review.open(blobs)
    one.name(where(one)["c0"], "cricket")
    other.move("d0", "cricket")
    one.reject(where(one)["e0"])
    assert one.categories["cricket"] == 16
    assert one.table.equals(other.table)


def test_half_a_line_is_no_action_and_a_damaged_one_is_named(blobs):
    Review.open(blobs).move("c0", "ant")
    journal = blobs / "review.jsonl"
    journal.write_bytes((line := journal.read_bytes()) + line[:30])
    Review.open(blobs).move("c1", "ant")
    journal.write_bytes(journal.read_bytes().rstrip())  # as some editors save it
    Review.open(blobs).move("c2", "ant")
    assert Review.open(blobs).categories["ant"] == 18
    journal.write_bytes(line + b"{oops\n" + line)
    with pytest.raises(ValueError, match="line 2 is damaged"):
        Review.open(blobs)
    journal.write_bytes(line.replace(b"c0", b"z9"))
    with pytest.raises(ValueError, match="does not fit this run, which has no 'z9'"):
        Review.open(blobs)


def test_an_action_that_cannot_be_written_does_not_count(blobs, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    review = Review.open(blobs)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.fsync", full)
        review.move("c0", "ant")
    assert review.categories["ant"] == Review.open(blobs).categories["ant"] == 15


def test_each_action_says_what_it_did_and_none_is_kept_that_did_nothing(blobs):
    review = Review.open(blobs)
    c = where(review)["c0"]
    review.move([31, "c2"], "bee")
    assert review.said == "Moved 2 images to bee."
    review.confirm([c, "a9"])
    assert review.said == f"Confirmed 14 images in ant, {c}."
    for nothing in (lambda: review.move("c2", "bee"), lambda: review.confirm(c), lambda: review.junk([])):
        nothing()
        assert review.said.startswith("Nothing changed")
    review.undo()
    assert review.said == f"Undone: Confirmed 14 images in ant, {c}."


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda r: r.move(["c0", "nowhere"], "ant"), "no readable image 'nowhere'"),
        (lambda r: r.move("c0", " Unlabelled"), "cannot be a name"),
        (lambda r: r.move(r.table.path == "c0", "ant"), "not the mask"),
        (lambda r: r.name("ant", "two\nlines"), "more than one line"),
        (lambda r: r.merge(["ant", "bee"], "bee"), "another category"),
        (lambda r: r.merge("ant", "wasp"), "no category 'wasp'"),
        (lambda r: r.split("ant", ["a1", "b1"]), "b1 is not in ant"),
        (lambda r: r.split("ant", range(15)), "leave some"),
        (lambda r: r.confirm("wasp"), "no category or readable image 'wasp'"),
    ],
)
def test_a_bad_action_changes_nothing(blobs, action, message):
    with pytest.raises(ValueError, match=message):
        action(Review.open(blobs))
    assert not (blobs / "review.jsonl").exists()


def test_a_split_finds_the_two_halves_and_a_merge_keeps_out_what_was_ruled_out(blobs):
    review = Review(blobs)
    c, d = where(review)[["c0", "d0"]]
    review.exclude("d5", c)
    review.merge(c, d)
    assert where(review)["d5"] == ""
    assert review.said.endswith("It leaves out 1 image that you had ruled out.")
    assert review.split(d) == "new-005"  # the number of `c` is not given out again
    assert sorted(review.table.path[review.table.category == "new-005"]) == sorted(f"d{i}" for i in range(15) if i != 5)


def test_more_like_this_offers_what_is_still_open(blobs):
    review = Review.open(blobs)
    c = where(review)["c0"]
    half = review.split(c, [f"c{i}" for i in range(7)])
    review.exclude("c7", half)
    review.junk("c8")
    review.confirm("c9")
    like = review.more_like(half, 20)
    assert sorted(like.path[:5]) == [f"c{i}" for i in range(10, 15)]
    assert like.likeness.is_monotonic_decreasing
    assert not like.path[5:].str.startswith("c").any()


def test_what_is_saved_reads_back_whole(home, class_names):
    review = Review(home / "run")
    yellow, grey = where(review)[["unlabelled/yellow2.png", "unlabelled/grey2.png"]]
    review.name(yellow, "黄色, 'x'; é")
    review.move("unlabelled/red2.png", "-1")
    review.move("unlabelled/red4.png", grey)  # which has no name to save
    found = Source.read(home / "photos", review.save(home / "labels.csv"))
    labels = pd.Series(found.labels, found.paths)
    assert labels["=1+1/broken.jpg"] == "=1+1"
    assert labels.value_counts().to_dict() == {"黄色, 'x'; é": 16, "-1": 10, "=1+1": 9, class_names["red"]: 7}
    with pytest.raises(FileExistsError):
        Review(home / "run").save(home / "labels.csv")

    shutil.copytree(home / "photos/=1+1", home / "photos/moss")
    with pytest.warns(UserWarning, match="no label for the 9 images under moss"):
        Source.read(home / "photos", home / "labels.csv")


def test_a_trial_answers_as_the_kept_review_does(blobs, tmp_path):
    trial, kept = Review(blobs), Review.open(blobs)
    c, d = where(trial)[["c0", "d0"]]
    trial.merge(c, d)
    assert not (blobs / "review.jsonl").exists()
    kept.merge(c, d)
    pd.testing.assert_frame_equal(trial.table, kept.table)
    assert set(trial.table.status[30:60]) == {"new"}
    assert trial.save(tmp_path / "a.csv").read_bytes() == kept.save(tmp_path / "b.csv").read_bytes()


@pytest.mark.parametrize("how", ["merge", "name"])
def test_a_name_outlasts_a_merge_into_a_number(blobs, how):
    review = Review.open(blobs)
    c, d = where(review)[["c0", "d0"]]
    getattr(review, how)("ant", c)
    assert set(where(review)[["a0", "a9", "c0"]]) == {"ant"}
    with pytest.raises(ValueError, match="whichever of ant, bee should stay"):
        review.merge(["ant", "bee"], d)


def test_accents_typed_one_way_find_a_class_stored_the_other(blobs):
    review, decomposed, composed = Review.open(blobs), "Ro\u0308tel", "R\u00f6tel"
    review.name("ant", decomposed)
    review.move("c0", composed)
    review.name(where(review)["d0"], composed)
    review.confirm(composed)
    assert review.categories[decomposed] == 31
    assert composed not in review.categories


@pytest.mark.parametrize("recipe", ["plus", "mgce"])
def test_predict_honours_the_review(blob_vectors, tmp_path, recipe):
    x, labels, paths = blob_vectors
    fitted = MGCE(recipe=recipe, k=10, workers=1, verbose=False, report=False)
    fitted.fit_vectors(x, labels, paths=paths, out=tmp_path / "run")
    review = Review.open(tmp_path / "run")
    c, d, e, f = where(review)[["c0", "d0", "e0", "f0"]]
    review.name(c, "cricket")
    review.junk(d)
    review.merge(e, f)
    typical = x.reshape(6, 15, -1).mean(1)
    for model in (fitted, MGCE.load(tmp_path / "run", verbose=False)):
        placed = model.predict_vectors(typical)
        assert placed.category.tolist() == ["ant", "bee", "cricket", "", f, f]
        assert placed.status.tolist() == ["known", "known", "known", "outlier", "new", "new"]


def test_a_path_that_is_also_a_category_is_refused(blob_vectors, tmp_path):
    x, labels, _ = blob_vectors
    numbered = [{"ant": 0, "bee": 1}.get(label) for label in labels]
    MGCE(recipe="plus", k=10, workers=1, verbose=False, report=False).fit_vectors(x, numbered, out=tmp_path / "run")
    review = Review.open(tmp_path / "run")
    with pytest.raises(ValueError, match="both a category and an image"):
        review.junk("1")
    review.junk(1)
    assert review.table.query("status == 'junk'").path.tolist() == ["1"]
