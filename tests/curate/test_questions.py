"""The queue finds faults that were put there, and never asks twice."""

from mgce import Review


def paths(review, question):
    return set(review.table.path[question.rows])


def chip_off(review):
    """As if the model had made a category of seven of the ants."""
    review.decisions.unnamed.add("new-009")
    review.decisions.put(range(8, 15), "new-009", "")


def test_a_mixed_category_comes_first_and_one_answer_mends_it(blobs):
    review = Review(blobs)
    review.decisions.put(range(30, 45), "ant", "")  # as if the model had guessed so
    (question,) = review.questions(1)
    assert (question.kind, question.category, paths(review, question)) == ("split", "ant", {f"c{i}" for i in range(15)})
    review.answer(question, None)
    assert sorted(review.categories) == [15] * 6


def test_a_piece_of_a_known_class_is_asked_about_with_that_class_first(blobs):
    review = Review(blobs)
    chip_off(review)
    (question,) = (q for q in review.questions(3) if len(q.rows) == 7)
    assert (question.kind, question.category, question.choices[0]) == ("known", "new-009", "ant")


def test_the_queue_ends_and_an_answer_lasts(blobs):
    review, asked = Review.open(blobs), []
    while questions := review.questions(1):
        assert questions[0].key not in asked
        asked.append(questions[0].key)
        review.answer(questions[0], questions[0].category)
    assert len(asked) > 6
    assert Review.open(blobs).questions() == []
    assert sorted(review.categories) == [15] * 6


def test_images_that_were_left_out_of_an_answer_are_asked_about_next(blobs):
    review = Review.open(blobs)
    question = next(q for q in review.questions(50) if len(q.rows) == 15)
    review.answer(question, question.category, question.rows[:2])
    assert set(review.questions(1)[0].rows) == set(question.rows[:2])
    review.answer(review.questions(1)[0], question.category)
    assert set(review.questions(1)[0].rows) != set(question.rows[:2])


def test_a_category_that_was_ruled_out_adds_no_worth(blobs):
    review = Review(blobs)
    chip_off(review)

    def worth():
        return next(q.worth for q in review.questions(500) if len(q.rows) == 7 and q.category == "new-009")

    before = worth()
    review.keep_apart("new-009", "ant")
    assert worth() < before / 2


def test_an_undone_answer_leaves_no_images_to_ask_about_first(blobs):
    review = Review.open(blobs)
    before = [question.key for question in review.questions(50)]
    question = next(q for q in review.questions(50) if len(q.rows) == 15)
    review.answer(question, question.category, question.rows[:2])
    review.undo()
    assert [question.key for question in review.questions(50)] == before
